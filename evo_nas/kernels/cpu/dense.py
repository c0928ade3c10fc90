"""The 3 x 3 convolution, at stride 1 or 2, with BatchNorm's sums. It mirrors `pointwise.py`.

A block's input is copied into a bordered buffer. At stride 2 each row is split into its even and
odd columns, so that neighbouring outputs still read neighbouring pixels.
"""

import numpy as np
from numba import prange

from evo_nas.kernels.cpu.simd import (
    GROUP,
    Array,
    helper,
    if_less,
    kernel,
    load,
    load_group,
    round_up,
    scratch,
    share,
    store,
    zero_pixel,
)
from evo_nas.kernels.cpu.tiles import (
    add_moments,
    add_outer_products,
    four_rows,
    padded,
    spaced,
    sum_totals,
    write_row,
)

# Output pixels whose gradients are multiplied together: enough to repay loading the totals.
_BAND = 32


@helper
def _layout(maps: Array, out: Array, stride: int) -> tuple[int, int, Array]:
    """The lengths of a part of a row and of a plane, and where each (channel, tap) begins."""
    part = round_up(out.shape[3]) + 2
    plane = (maps.shape[2] + 2) * stride * part + 1
    offsets = np.zeros(round_up(9 * maps.shape[1]), np.uint32)
    for column in range(9 * maps.shape[1]):
        i, j = divmod(column % 9, 3)
        offsets[column] = column // 9 * plane + _spot(i, j, stride, part)
    return part, plane, offsets


@helper
def _spot(y: int, x: int, stride: int, part: int) -> int:
    return (y * stride + (x & (stride - 1))) * part + (x >> (stride - 1))


@helper
def _copy_block(
    maps: Array, block: int, floor: float, to: Array, stride: int, part: int, plane: int
) -> None:
    _, channels, height, width, _ = maps.shape
    for channel in range(channels):
        for y in range(height):
            start = ((block * channels + channel) * height + y) * width
            for x in range(width):
                value = load(maps, start + x)
                at = channel * plane + _spot(y + 1, x + 1, stride, part)
                store(to, at, if_less(value, floor, floor, value))


@kernel
def dense(maps: Array, weight: Array, floor: float, stride: int, out: Array, sums: Array) -> None:
    """`weight` is (out, in * 9), and `sums` is as in `pointwise`."""
    for worker in prange(len(sums)):
        channels, height = out.shape[1:3]
        part, plane, offsets = _layout(maps, out, stride)
        weights, bordered = padded(weight), scratch(maps.shape[1] * plane, 0.0)
        rows, moments = scratch(4 * part, 0.0), scratch(2 * channels, 0.0)
        items = share(worker, len(sums), len(maps) * height)
        for item in items:
            block, y = divmod(item, height)
            if y == 0 or item == items.start:
                _copy_block(maps, block, floor, bordered, stride, part, plane)
            start = _spot(y * stride, 0, stride, part)
            write_row(weights, bordered, offsets, start, out, block, y, rows, moments)
            if y == height - 1 or item + 1 == items.stop:
                add_moments(moments, sums[worker])


@helper
def _add_group(buffer: Array, at: int, group: Array) -> None:
    store(buffer, at, load_group(buffer, at) + group)


@kernel
def dense_backward(
    maps: Array,
    weight: Array,
    floor: float,
    stride: int,
    out: Array,
    grad: Array,
    keep: Array,
    terms: Array,
    grad_maps: Array,
    grad_weight: Array,
) -> None:
    """As `pointwise_backward`. An empty `grad_maps` is left out, as images need none."""
    workers = len(grad_weight)
    for worker in prange(workers):
        _, channels, height, width, _ = out.shape
        part, plane, offsets = _layout(maps, out, stride)
        wide = round_up(width)
        band = min(height, max(1, _BAND // wide))
        transposed, rows = padded(weight.T), spaced(round_up(channels), band * wide + GROUP)
        bordered = scratch(maps.shape[1] * plane, 0.0)
        spread = scratch(maps.shape[1] * plane if grad_maps.size else 0, 0.0)
        grad_out = scratch(len(rows) * (band * wide + GROUP), 0.0)
        totals, spots = scratch(len(rows) * len(offsets), 0.0), spaced(band * wide, 1)
        for block in share(worker, workers, len(maps)):
            _copy_block(maps, block, floor, bordered, stride, part, plane)
            for top in range(0, height, band):
                length = min(band, height - top) * wide
                for pixel in range(length):
                    spots[pixel] = _spot((top + pixel // wide) * stride, 0, stride, part)
                    spots[pixel] += pixel % wide
                for channel in range(channels):
                    factor = load(keep, block) * terms[channel, 0]
                    slope, offset = terms[channel, 1], terms[channel, 2]
                    for y in range(length // wide):
                        start = ((block * channels + channel) * height + top + y) * width
                        for x in range(width):
                            value = load(out, start + x) * slope + offset
                            value = value + load(grad, start + x) * factor
                            store(grad_out, rows[channel] + y * wide + x, value)
                add_outer_products(grad_out, rows, bordered, offsets, spots[:length], totals)
                for pixel in range(0, length if grad_maps.size else 0, GROUP):
                    spot = np.int64(spots[pixel])
                    for first in range(0, len(offsets), 4):
                        a, b, c, d = four_rows(transposed, first, grad_out, rows, pixel)
                        _add_group(spread, offsets[first] + spot, a)
                        _add_group(spread, offsets[first + 1] + spot, b)
                        _add_group(spread, offsets[first + 2] + spot, c)
                        _add_group(spread, offsets[first + 3] + spot, d)
            for channel in range(maps.shape[1] if grad_maps.size else 0):
                for y in range(maps.shape[2]):
                    start = ((block * maps.shape[1] + channel) * maps.shape[2] + y) * maps.shape[3]
                    for x in range(maps.shape[3]):
                        at = channel * plane + _spot(y + 1, x + 1, stride, part)
                        passed = if_less(floor, load(bordered, at), load(spread, at), 0.0)
                        store(grad_maps, start + x, passed)
                        store(spread, at, zero_pixel())
        sum_totals(totals, grad_weight[worker])
