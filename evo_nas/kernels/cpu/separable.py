"""Half of a separable convolution in one pass over memory: ReLU, depthwise, then pointwise.

The BatchNorm before it is applied as the input is read, as `affine`, (2, channels): a slope and an
offset. `present` keeps the lanes past the end of the batch at zero.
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
    prefetch,
    round_up,
    scratch,
    share,
    store,
    sum_lanes,
    sum_pixels,
    zero_group,
    zero_pixel,
)
from evo_nas.kernels.cpu.tiles import add_moments, padded, spaced, write_row
from evo_nas.kernels.cpu.windows import bordered_plane, copy_plane

# A band's depthwise results, for all channels, stay within a core's L2 cache.
_BAND_PIXELS = 6144


@helper
def _depthwise_band(
    bordered: Array, stride: int, filters: Array, rows: int, tile: Array, start: int, wide: int
) -> None:
    """Two rows at a time, as four sums alone would wait on each other."""
    size = len(filters)
    for y in range(0, rows, 2):
        for x in range(0, wide, GROUP):
            upper = lower = zero_group()
            for i in range(size):
                for j in range(size):
                    at = (y + i) * stride + x + j
                    upper = upper + load_group(bordered, at) * filters[i, j]
                    lower = lower + load_group(bordered, at + stride) * filters[i, j]
            store(tile, start + y * wide + x, upper)
            store(tile, start + (y + 1) * wide + x, lower)


@kernel
def separable(
    maps: Array,
    affine: Array,
    present: Array,
    filters: Array,
    weight: Array,
    middle: Array,
    out: Array,
    sums: Array,
) -> None:
    """`middle`, unless empty, receives the depthwise result. `sums` is as in `pointwise`."""
    for worker in prange(len(sums)):
        blocks, channels, height, width, _ = maps.shape
        wide, border = round_up(width), filters.shape[2] // 2
        bands = min(-(-channels * wide * height // _BAND_PIXELS), (height + 1) // 2)
        band = (-(-height // bands) + 1) // 2 * 2
        bands, stride = -(-height // band), wide + 2 * border
        weights, offsets = padded(weight), spaced(channels, band * wide + GROUP)
        bordered = scratch((band + 2 * border) * stride, 0.0)
        tile = scratch(channels * (band * wide + GROUP), 0.0)
        rows, moments = scratch(4 * wide, 0.0), scratch(2 * channels, 0.0)
        for item in share(worker, len(sums), blocks * bands):
            block, top = item // bands, item % bands * band
            count = min(band, height - top)
            for channel in range(channels):
                plane = (block * channels + channel) * height
                slope, offset = affine[0, channel], load(present, block) * affine[1, channel]
                for y in range(top - border, top + band + border):
                    source, target = (plane + y) * width, (y - top + border) * stride + border
                    if 0 <= y < height:
                        for x in range(width):
                            prefetch(maps, source + height * width + x)
                            value = load(maps, source + x) * slope + offset
                            store(bordered, target + x, if_less(value, 0.0, 0.0, value))
                    else:
                        for x in range(width):
                            store(bordered, target + x, zero_pixel())
                start = np.int64(offsets[channel])
                _depthwise_band(bordered, stride, filters[channel, 0], count, tile, start, wide)
                for y in range(count if middle.size else 0):
                    for x in range(width):
                        store(
                            middle, (plane + top + y) * width + x, load(tile, start + y * wide + x)
                        )
            for y in range(count):
                write_row(weights, tile, offsets, y * wide, out, block, top + y, rows, moments)
            add_moments(moments, sums[worker])


@kernel
def depthwise_backward(
    maps: Array,
    affine: Array,
    present: Array,
    mean: Array,
    filters: Array,
    grad: Array,
    grad_maps: Array,
    grad_filters: Array,
    sums: Array,
) -> None:
    """Both gradients from one read of `grad`. `grad_maps` is for the maps after `affine`.

    `grad_filters` is (blocks, *filters.shape), and `sums` is as in `norm.gradient_sums`.
    """
    for worker in prange(len(sums)):
        blocks, channels, height, width, _ = maps.shape
        size = filters.shape[2]
        bordered, stride = bordered_plane(maps, size, 0.0)
        inputs, row = scratch(round_up(width), 0.0), scratch(round_up(width), 0.0)
        taps = scratch(size * size, 0.0)
        for plane in share(worker, len(sums), blocks * channels):
            copy_plane(grad, plane, bordered, stride, size)
            channel = plane % channels
            slope, centre = affine[0, channel], mean[channel]
            offset = load(present, plane // channels) * affine[1, channel]
            grad_total = products = zero_pixel()
            for y in range(height):
                start = (plane * height + y) * width
                for x in range(width):
                    value = load(maps, start + x) * slope + offset
                    store(inputs, x, if_less(value, 0.0, 0.0, value))
                for x in range(0, width, GROUP):
                    for ahead in range(GROUP):
                        prefetch(grad, start + height * width + x + ahead)
                        prefetch(maps, start + 2 * width + x + ahead)
                    active, total = load_group(inputs, x), zero_group()
                    corner = (y + size - 1) * stride + x + size - 1
                    for i in range(size):
                        for j in range(size):
                            window = load_group(bordered, corner - i * stride - j)
                            total = total + window * filters[channel, 0, i, j]
                            tap = i * size + j
                            store(taps, tap, load(taps, tap) + sum_pixels(window * active))
                    store(row, x, if_less(0.0, active, total, 0.0))
                for x in range(width):
                    value = load(row, x)
                    store(grad_maps, start + x, value)
                    grad_total = grad_total + value
                    products = products + value * (load(maps, start + x) - centre)
            sums[worker, channel, 0] += sum_lanes(grad_total)
            sums[worker, channel, 1] += sum_lanes(products)
            for tap in range(size * size):
                i, j = divmod(tap, size)
                grad_filters[plane // channels, channel, 0, i, j] = sum_lanes(load(taps, tap))
                store(taps, tap, zero_pixel())
