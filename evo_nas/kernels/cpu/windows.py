"""Pooling, one channel's plane at a time.

Each copies its plane into a bordered buffer that stays in the cache, so that the inner loops have
no edge cases. Results are written as `addend + keep * result`, where `keep` is one pixel a block
and an empty `addend` means zero.
"""

import numpy as np
from numba import prange

from evo_nas.kernels.cpu.simd import (
    Array,
    helper,
    if_less,
    inlined,
    kernel,
    load,
    prefetch,
    round_up,
    scratch,
    share,
    store,
    zero_pixel,
)


@helper
def bordered_plane(maps: Array, size: int, fill: float) -> tuple[Array, int]:
    """A buffer for one plane under windows of `size`, and the length of its rows."""
    stride = round_up(maps.shape[3]) + size - 1
    return scratch((maps.shape[2] + size - 1) * stride, fill), stride


@helper
def copy_plane(maps: Array, plane: int, to: Array, stride: int, size: int) -> None:
    height, width = maps.shape[2:4]
    for y in range(height):
        source, target = (plane * height + y) * width, (y + size // 2) * stride + size // 2
        for x in range(width):
            store(to, target + x, load(maps, source + x))


@inlined
def _column_sum(bordered: Array, at: int, stride: int) -> Array:
    return load(bordered, at) + load(bordered, at + stride) + load(bordered, at + 2 * stride)


@kernel
def average_pool(maps: Array, keep: Array, addend: Array, out: Array, workers: int) -> None:
    """It counts the padding, and so is its own transpose."""
    for worker in prange(workers):
        blocks, channels, height, width, _ = maps.shape
        bordered, stride = bordered_plane(maps, 3, 0.0)
        for plane in share(worker, workers, blocks * channels):
            copy_plane(maps, plane, bordered, stride, 3)
            factor = load(keep, plane // channels) * (1 / 9)
            for y in range(height):
                start, at = (plane * height + y) * width, y * stride
                left, middle = (
                    _column_sum(bordered, at, stride),
                    _column_sum(bordered, at + 1, stride),
                )
                for x in range(width):
                    prefetch(maps, start + height * width + x)
                    right = _column_sum(bordered, at + x + 2, stride)
                    value = (left + middle + right) * factor
                    store(out, start + x, value + load(addend, start + x) if addend.size else value)
                    left, middle = middle, right


@inlined
def _larger(best: Array, value: Array) -> Array:
    return if_less(value, best, best, value)


@inlined
def _column_maximum(bordered: Array, at: int, stride: int) -> Array:
    upper = _larger(load(bordered, at), load(bordered, at + stride))
    return _larger(upper, load(bordered, at + 2 * stride))


@kernel
def max_pool(maps: Array, keep: Array, addend: Array, out: Array, workers: int) -> None:
    for worker in prange(workers):
        blocks, channels, height, width, _ = maps.shape
        bordered, stride = bordered_plane(maps, 3, -np.inf)
        for plane in share(worker, workers, blocks * channels):
            copy_plane(maps, plane, bordered, stride, 3)
            factor = load(keep, plane // channels)
            for y in range(height):
                start = (plane * height + y) * width
                left = _column_maximum(bordered, y * stride, stride)
                middle = _column_maximum(bordered, y * stride + 1, stride)
                for x in range(width):
                    prefetch(maps, start + height * width + x)
                    right = _column_maximum(bordered, y * stride + x + 2, stride)
                    best = _larger(_larger(left, middle), right)
                    left, middle = middle, right
                    value = best * factor
                    store(out, start + x, value + load(addend, start + x) if addend.size else value)


@kernel
def max_pool_backward(
    maps: Array, keep: Array, grad: Array, grad_maps: Array, workers: int
) -> None:
    """As in torch, the first of several equal maxima takes the whole gradient."""
    for worker in prange(workers):
        blocks, channels, height, width, _ = maps.shape
        bordered, stride = bordered_plane(maps, 3, -np.inf)
        totals, _ = bordered_plane(maps, 3, 0.0)
        for plane in share(worker, workers, blocks * channels):
            copy_plane(maps, plane, bordered, stride, 3)
            factor = load(keep, plane // channels)
            for y in range(height):
                start = (plane * height + y) * width
                left = _column_maximum(bordered, y * stride, stride)
                middle = _column_maximum(bordered, y * stride + 1, stride)
                for x in range(width):
                    prefetch(maps, start + height * width + x)
                    right = _column_maximum(bordered, y * stride + x + 2, stride)
                    best = _larger(_larger(left, middle), right)
                    left, middle = middle, right
                    unspent = load(grad, start + x) * factor
                    for tap in range(9):
                        at = (y + tap // 3) * stride + x + tap % 3
                        value, total = load(bordered, at), load(totals, at)
                        store(totals, at, if_less(value, best, total, total + unspent))
                        unspent = if_less(value, best, unspent, 0.0)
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
