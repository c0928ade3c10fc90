"""Sliding-window kernels: depthwise convolution and pooling, one channel's plane at a time.

Each copies its plane into a bordered buffer that stays in the cache, so that the inner loops have
no edge cases. `floor` is 0 for a leading ReLU and -inf for none. Results are written as
`addend + keep * result`, where `keep` is one pixel a block and an empty `addend` means zero.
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


@helper
def _bordered(maps: Array, size: int, fill: float) -> tuple[Array, int]:
    """A buffer for one plane under windows of `size`, and the length of its rows."""
    stride = round_up(maps.shape[3]) + size - 1
    return scratch((maps.shape[2] + size - 1) * stride, fill), stride


@helper
def _copy_plane(maps: Array, plane: int, floor: float, to: Array, stride: int, size: int) -> None:
    height, width = maps.shape[2:4]
    for y in range(height):
        source, target = (plane * height + y) * width, (y + size // 2) * stride + size // 2
        for x in range(width):
            value = load(maps, source + x)
            store(to, target + x, if_less(value, floor, floor, value))


@kernel
def depthwise(
    maps: Array, weight: Array, floor: float, keep: Array, addend: Array, out: Array, workers: int
) -> None:
    """Convolve each channel with its own filter; `weight` is (channels, 1, size, size)."""
    for worker in prange(workers):
        blocks, channels, height, width, _ = maps.shape
        size = weight.shape[2]
        bordered, stride = _bordered(maps, size, 0.0)
        row = scratch(round_up(width), 0.0)
        for plane in share(worker, workers, blocks * channels):
            _copy_plane(maps, plane, floor, bordered, stride, size)
            channel, factor = plane % channels, load(keep, plane // channels)
            for y in range(height):
                start = (plane * height + y) * width
                for x in range(0, width, GROUP):
                    for ahead in range(GROUP):
                        prefetch(maps, start + height * width + x + ahead)
                    total = zero_group()
                    for i in range(size):
                        for j in range(size):
                            window = load_group(bordered, (y + i) * stride + x + j)
                            total = total + window * weight[channel, 0, i, j]
                    store(row, x, total)
                for x in range(width):
                    value = load(row, x) * factor
                    store(out, start + x, value + load(addend, start + x) if addend.size else value)


@kernel
def relu_depthwise_backward(
    maps: Array, weight: Array, grad: Array, grad_maps: Array, grad_weight: Array, workers: int
) -> None:
    """Both gradients from one read of `grad`. `grad_weight` is (blocks, *weight.shape)."""
    for worker in prange(workers):
        blocks, channels, height, width, _ = maps.shape
        size = weight.shape[2]
        bordered, stride = _bordered(maps, size, 0.0)
        inputs, row = scratch(round_up(width), 0.0), scratch(round_up(width), 0.0)
        taps = scratch(size * size, 0.0)
        for plane in share(worker, workers, blocks * channels):
            _copy_plane(grad, plane, -np.inf, bordered, stride, size)
            channel = plane % channels
            for y in range(height):
                start = (plane * height + y) * width
                for x in range(width):
                    value = load(maps, start + x)
                    store(inputs, x, if_less(value, 0.0, 0.0, value))
                for x in range(0, width, GROUP):
                    for ahead in range(GROUP):
                        prefetch(grad, start + height * width + x + ahead)
                        prefetch(maps, start + 2 * width + x + ahead)
                    active, total = load_group(inputs, x), zero_group()
                    corner = (y + size - 1) * stride + x + size - 1
                    for i in range(size):
                        for j in range(size):
                            window, tap = (
                                load_group(bordered, corner - i * stride - j),
                                i * size + j,
                            )
                            total = total + window * weight[channel, 0, i, j]
                            store(taps, tap, load(taps, tap) + sum_pixels(window * active))
                    store(row, x, if_less(0.0, active, total, 0.0))
                for x in range(width):
                    store(grad_maps, start + x, load(row, x))
            for tap in range(size * size):
                i, j = divmod(tap, size)
                grad_weight[plane // channels, channel, 0, i, j] = sum_lanes(load(taps, tap))
                store(taps, tap, zero_pixel())


@helper
def _window_maximum(bordered: Array, corner: int, stride: int) -> Array:
    best = load(bordered, corner)
    for tap in range(1, 9):
        value = load(bordered, corner + tap // 3 * stride + tap % 3)
        best = if_less(value, best, best, value)
    return best


@kernel
def max_pool(maps: Array, keep: Array, addend: Array, out: Array, workers: int) -> None:
    for worker in prange(workers):
        blocks, channels, height, width, _ = maps.shape
        bordered, stride = _bordered(maps, 3, -np.inf)
        for plane in share(worker, workers, blocks * channels):
            _copy_plane(maps, plane, -np.inf, bordered, stride, 3)
            factor = load(keep, plane // channels)
            for y in range(height):
                start = (plane * height + y) * width
                for x in range(width):
                    prefetch(maps, start + height * width + x)
                    value = _window_maximum(bordered, y * stride + x, stride) * factor
                    store(out, start + x, value + load(addend, start + x) if addend.size else value)


@kernel
def max_pool_backward(
    maps: Array, keep: Array, grad: Array, grad_maps: Array, workers: int
) -> None:
    """As in torch, the first of several equal maxima takes the whole gradient."""
    for worker in prange(workers):
        blocks, channels, height, width, _ = maps.shape
        bordered, stride = _bordered(maps, 3, -np.inf)
        totals, _ = _bordered(maps, 3, 0.0)
        for plane in share(worker, workers, blocks * channels):
            _copy_plane(maps, plane, -np.inf, bordered, stride, 3)
            factor = load(keep, plane // channels)
            for y in range(height):
                start = (plane * height + y) * width
                for x in range(width):
                    prefetch(maps, start + height * width + x)
                    best = _window_maximum(bordered, y * stride + x, stride)
                    left = load(grad, start + x) * factor
                    for tap in range(9):
                        at = (y + tap // 3) * stride + x + tap % 3
                        value, total = load(bordered, at), load(totals, at)
                        store(totals, at, if_less(value, best, total, total + left))
                        left = if_less(value, best, left, 0.0)
            for y in range(height):
                for x in range(width):
                    at = (y + 1) * stride + x + 1
                    store(grad_maps, (plane * height + y) * width + x, load(totals, at))
                    store(totals, at, zero_pixel())


@kernel
def halve(large: Array, small: Array, backward: bool, workers: int) -> None:
    """Average 2 x 2 windows of `large` into `small`, or spread `small`'s gradient over `large`."""
    for worker in prange(workers):
        blocks, channels, height, width, _ = large.shape
        for plane in share(worker, workers, blocks * channels):
            for y in range(small.shape[2]):
                # At an odd edge both rows, or both columns, are the same one.
                upper = (plane * height + 2 * y) * width
                lower = upper + width if 2 * y + 1 < height else upper
                for x in range(small.shape[3]):
                    left, right = 2 * x, min(2 * x + 1, width - 1)
                    at = (plane * small.shape[2] + y) * small.shape[3] + x
                    corners = (upper + left, upper + right, lower + left, lower + right)
                    if backward:
                        part = (0.5 if lower > upper else 1.0) * (0.5 if right > left else 1.0)
                        for corner in corners:
                            store(large, corner, load(small, at) * part)
                    else:
                        total = zero_pixel()
                        for corner in corners:
                            total = total + load(large, corner)
                        store(small, at, total * 0.25)
