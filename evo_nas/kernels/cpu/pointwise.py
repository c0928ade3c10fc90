"""The 1 x 1 convolution of one or more inputs, with BatchNorm's sums.

`floor` is 0 for a leading ReLU and -inf for none.
"""

import numpy as np

from evo_nas.kernels.cpu.parallel import Kernel
from evo_nas.kernels.cpu.simd import LANES, PIXEL_BYTES, Array, address, helper, scratch, share
from evo_nas.kernels.cpu.terms import INPUT, mask_line, read_line
from evo_nas.kernels.cpu.tiles import (
    add_outer_products,
    grid,
    interleaved,
    move_moments,
    multiply,
    new_moments,
    new_totals,
    pitch_of,
    spaced,
    write_totals,
)

# The backward pass slows once a band outgrows the nearest cache.
_BAND_PIXELS = 256 // LANES


@helper
def lines_in_band(width: int) -> int:
    return -(-_BAND_PIXELS // width)


@helper
def new_band(channels: int, width: int) -> tuple[Array, Array, Array]:
    """A tile with a row for each channel, and its lines one after another."""
    band, pitch = lines_in_band(width), pitch_of(width)
    spots = grid(band, channels * pitch, width, 1)
    return scratch(band * channels * pitch), spaced(channels, pitch), spots


@Kernel
def pointwise(
    worker: int, workers: int, terms: Array, weight: Array, floor: float, out: Array, sums: Array
) -> None:
    """`sums`, (workers, channels, 2) zeros, receives the sums of `out` and of its squares."""
    (blocks, height, outputs, width, _), inputs = out.shape, weight.shape[1]
    channels, band, pitch = (
        inputs // (terms[-1, INPUT] + 1),
        lines_in_band(width),
        pitch_of(width),
    )
    weights = interleaved(weight, spaced(outputs, inputs), spaced(inputs, 1))
    (tile, columns, spots), moments = new_band(inputs, width), new_moments(outputs)
    target = out, spaced(outputs, width), grid(band, outputs * width, width, 1)
    lines = share(worker, workers, blocks * height)
    for line in range(lines.start, lines.stop, band):
        count = min(band, lines.stop - line)
        for y in range(count):
            start = y * inputs * pitch
            read_line(terms, (height, channels, width), line + y, floor, tile, start, pitch)
        source, start = (tile, columns, spots[: count * width]), line * outputs * width
        multiply(
            weights, source, target, start, moments, address(out, start + len(spots) * outputs)
        )
        move_moments(moments, sums[worker])


@Kernel
def pointwise_backward(
    worker: int,
    workers: int,
    terms: Array,
    weight: Array,
    floor: float,
    grad: Array,
    grad_maps: Array,
    addresses: Array,
    grad_weight: Array,
) -> None:
    """`grad` is the terms of the output's gradient, and `grad_weight` is (workers, *weight.shape).

    Each input's gradient is written at one of `addresses`, the first of which is `grad_maps`.
    """
    (blocks, height, channels, width, _), (outputs, inputs) = grad_maps.shape, weight.shape
    band, pitch = lines_in_band(width), pitch_of(width)
    weights = interleaved(weight, spaced(inputs, 1), spaced(outputs, inputs))
    source, (tile, rows, spots) = new_band(inputs, width), new_band(outputs, width)
    offsets, totals = grid(len(addresses), 0, channels, width), new_totals(weight)
    for row in range(inputs):
        offsets[row] += (addresses[row // channels] - addresses[0]) // PIXEL_BYTES
    target = grad_maps, offsets, grid(band, channels * width, width, 1)
    lines = share(worker, workers, blocks * height)
    for line in range(lines.start, lines.stop, band):
        count, step = min(band, lines.stop - line), inputs * pitch
        for y in range(count):
            start = y * outputs * pitch
            read_line(grad, (height, outputs, width), line + y, -np.inf, tile, start, pitch)
            shape = height, channels, width
            read_line(terms, shape, line + y, floor, source[0], y * step, pitch)
        grad_out, start = (tile, rows, spots[: count * width]), line * channels * width
        add_outer_products(grad_out, source, totals)
        multiply(weights, grad_out, target, start, tile[:0], 0)
        for y in range(count):
            at = start + y * channels * width
            mask_line(source[0], y * step, pitch, floor, grad_maps, offsets, at, width)
    write_totals(totals, grad_weight[worker])
