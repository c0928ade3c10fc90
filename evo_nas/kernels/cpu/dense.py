"""The 3 x 3 convolution, at stride 1 or 2, with BatchNorm's sums. It mirrors `pointwise.py`.

A band is read into a bordered buffer, where each (channel, tap) is a row of the matrix.
"""

import numpy as np

from evo_nas.kernels.cpu.parallel import Kernel
from evo_nas.kernels.cpu.simd import Array, helper, scratch, share
from evo_nas.kernels.cpu.terms import Shape, mask_line, read_or_clear_line
from evo_nas.kernels.cpu.tiles import (
    Tile,
    add_outer_products,
    grid,
    interleaved,
    move_moments,
    multiply,
    new_moments,
    new_totals,
    spaced,
    write_totals,
)

_BAND_PIXELS = 96


@helper
def _new_window(shape: Shape, stride: int, band: int) -> tuple[Tile, int, int]:
    """A tile for a band of outputs, and the pixels between its rows and between its channels."""
    _, channels, width = shape
    step = width + 2
    pitch = ((band - 1) * stride + 3) * step | 1
    columns = grid(channels, pitch, 9, 0)
    for column in range(len(columns)):
        columns[column] += column % 9 // 3 * step + column % 3
    spots = grid(band, stride * step, -(-width // stride), stride)
    return (scratch(channels * pitch), columns, spots), step, pitch


@helper
def _read_window(
    terms: Array,
    shape: Shape,
    floor: float,
    window: tuple[Tile, int, int],
    block: int,
    first: int,
    last: int,
) -> None:
    """Rows `first` to `last`, and one more on either side."""
    (buffer, _, _), step, pitch = window
    for y in range(first - 1, last + 2):
        read_or_clear_line(terms, shape, block, y, floor, buffer, (y - first + 1) * step + 1, pitch)


@Kernel
def dense(
    worker: int,
    workers: int,
    terms: Array,
    weight: Array,
    floor: float,
    size: tuple[int, int, int],
    stride: int,
    out: Array,
    sums: Array,
) -> None:
    """`weight` is (out, in * 9), and `size` is the input's (blocks, height, width)."""
    (blocks, height, outputs, width, _), depth, sides = out.shape, weight.shape[1], size[1:]
    shape, band = (sides[0], depth // 9, sides[1]), min(height, -(-_BAND_PIXELS // width))
    weights = interleaved(weight, spaced(outputs, depth), spaced(depth, 1))
    window, moments = _new_window(shape, stride, band), new_moments(outputs)
    buffer, columns, spots = window[0]
    target = out, spaced(outputs, width), grid(band, outputs * width, width, 1)
    bands = -(-height // band)
    for item in share(worker, workers, blocks * bands):
        block, top = item // bands, item % bands * band
        count, line = min(band, height - top), block * height + top
        _read_window(terms, shape, floor, window, block, top * stride, (top + count - 1) * stride)
        source, start = (buffer, columns, spots[: count * width]), line * outputs * width
        multiply(weights, source, target, start, moments, 0)
        move_moments(moments, sums[worker])


@helper
def _transposed(
    weight: Array, stride: int, phase: int, step: int, pitch: int
) -> tuple[Array, Array]:
    """The weights that reach the inputs of one phase, and the offsets of their gradients.

    An input's phase is (y % stride, x % stride), as one number. At stride 2 each has its own taps.
    """
    outputs, depth = weight.shape
    taps, offsets, count = spaced(9 * outputs, 0), spaced(9 * outputs, 0), 0
    for column in range(9 * outputs):
        channel, tap = divmod(column, 9)
        down, right = phase // stride + 1 - tap // 3, phase % stride + 1 - tap % 3
        if down % stride == 0 and right % stride == 0:
            taps[count] = channel * depth + tap
            offsets[count] = channel * pitch + (down // stride + 1) * step + right // stride + 1
            count += 1
    return interleaved(weight, spaced(depth // 9, 9), taps[:count]), offsets[:count]


@Kernel
def dense_backward(
    worker: int,
    workers: int,
    terms: Array,
    weight: Array,
    floor: float,
    size: tuple[int, int, int],
    stride: int,
    grad: Array,
    grad_maps: Array,
    grad_weight: Array,
) -> None:
    """As `pointwise_backward`. An empty `grad_maps` is left out, as images need none."""
    outputs, channels, blocks, sides = len(weight), weight.shape[1] // 9, size[0], size[1:]
    height, width = -(-sides[0] // stride), -(-sides[1] // stride)
    shape, out_shape = (sides[0], channels, sides[1]), (height, outputs, width)
    band, line_pixels = min(height, -(-_BAND_PIXELS // width)), channels * sides[1]
    window, grad_window = _new_window(shape, stride, band), _new_window(out_shape, 1, band)
    (buffer, _, spots), step, pitch = grad_window
    centres, rows = grid(outputs, pitch, 1, 0), spaced(channels, sides[1])
    for channel in range(outputs):
        centres[channel] += step + 1
    phases = [_transposed(weight, stride, phase, step, pitch) for phase in range(stride**2)]
    totals, bands = new_totals(weight), -(-height // band)
    for item in share(worker, workers, blocks * bands):
        block, top = item // bands, item % bands * band
        count, first = min(band, height - top), top * stride
        _read_window(terms, shape, floor, window, block, first, (top + count - 1) * stride)
        _read_window(grad, out_shape, -np.inf, grad_window, block, top, top + count - 1)
        add_outer_products((buffer, centres, spots[: count * width]), window[0], totals)
        if not grad_maps.size:
            continue
        lines = min(count * stride, sides[0] - first)
        start = (block * sides[0] + first) * line_pixels
        for phase in range(stride**2):
            (weights, offsets), (y, x) = phases[phase], divmod(phase, stride)
            down, across = -((y - lines) // stride), -((x - sides[1]) // stride)
            source = buffer, offsets, grid(down, step, across, 1)
            target = grad_maps, rows, grid(down, stride * line_pixels, across, stride)
            multiply(weights, source, target, start + y * line_pixels + x, buffer[:0], 0)
        for y in range(lines):
            at, read = start + y * line_pixels, (y + 1) * window[1] + 1
            mask_line(window[0][0], read, window[2], floor, grad_maps, rows, at, sides[1])
    write_totals(totals, grad_weight[worker])
