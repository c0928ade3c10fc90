"""Matrix products on pixels, with four rows of a group in registers.

An operand's rows lie in one buffer at `offsets`. They may overlap, as a window's taps do.
"""

import numpy as np

from evo_nas.kernels.cpu.simd import (
    GROUP,
    Array,
    helper,
    inlined,
    join,
    load,
    load_group,
    prefetch,
    round_up,
    store,
    sum_lanes,
    zero_group,
    zero_pixel,
)


@helper
def padded(weight: Array) -> Array:
    """Add zero rows up to a multiple of four."""
    result = np.zeros((round_up(weight.shape[0]), weight.shape[1]), np.float32)
    for i in range(weight.shape[0]):
        for j in range(weight.shape[1]):
            result[i, j] = weight[i, j]
    return result


@helper
def spaced(count: int, step: int) -> Array:
    offsets = np.empty(count, np.uint32)
    for index in range(count):
        offsets[index] = index * step
    return offsets


@inlined
def four_rows(
    weight: Array, row: int, buffer: Array, offsets: Array, start: int
) -> tuple[Array, Array, Array, Array]:
    """Rows `row` to `row + 3` of weight @ buffer, for the group of pixels at `start`."""
    a = b = c = d = zero_group()
    for column in range(weight.shape[1]):
        values = load_group(buffer, offsets[column] + start)
        a = a + values * weight[row, column]
        b = b + values * weight[row + 1, column]
        c = c + values * weight[row + 2, column]
        d = d + values * weight[row + 3, column]
    return a, b, c, d


@helper
def add_outer_products(
    left: Array, left_offsets: Array, right: Array, offsets: Array, spots: Array, totals: Array
) -> None:
    """totals += left @ right.T, lane by lane. Pixel i of `left` meets pixel spots[i] of `right`."""
    columns = len(offsets)
    for column in range(0, columns, 4):
        p, q, r, s = offsets[column], offsets[column + 1], offsets[column + 2], offsets[column + 3]
        for row in range(0, len(left_offsets), 4):
            i, j = left_offsets[row], left_offsets[row + 1]
            k, m = left_offsets[row + 2], left_offsets[row + 3]
            at = row * columns + column
            a, b = load_group(totals, at), load_group(totals, at + columns)
            c, d = load_group(totals, at + 2 * columns), load_group(totals, at + 3 * columns)
            for pixel in range(len(spots)):
                spot = np.int64(spots[pixel])
                values = join(
                    join(load(right, p + spot), load(right, q + spot)),
                    join(load(right, r + spot), load(right, s + spot)),
                )
                a = a + values * load(left, i + pixel)
                b = b + values * load(left, j + pixel)
                c = c + values * load(left, k + pixel)
                d = d + values * load(left, m + pixel)
            store(totals, at, a)
            store(totals, at + columns, b)
            store(totals, at + 2 * columns, c)
            store(totals, at + 3 * columns, d)


@helper
def sum_totals(totals: Array, grad_weight: Array) -> None:
    columns = round_up(grad_weight.shape[1])
    for row in range(grad_weight.shape[0]):
        for column in range(grad_weight.shape[1]):
            grad_weight[row, column] = sum_lanes(load(totals, row * columns + column))


@inlined
def write_row(
    weight: Array,
    buffer: Array,
    offsets: Array,
    start: int,
    out: Array,
    block: int,
    y: int,
    rows: Array,
    moments: Array,
) -> None:
    """Row `y` of every channel of `out`, from the pixels at `start`. `rows` is room for four.

    `moments` gathers each channel's sum, and its sum of squares.
    """
    _, channels, height, width, _ = out.shape
    wide = round_up(width)
    for first in range(0, channels, 4):
        target = ((block * channels + first) * height + y) * width
        for x in range(0, width, GROUP):
            for ahead in range(4 * GROUP):
                prefetch(out, target + ahead // GROUP * height * width + width + x + ahead % GROUP)
            a, b, c, d = four_rows(weight, first, buffer, offsets, start + x)
            store(rows, x, a)
            store(rows, wide + x, b)
            store(rows, 2 * wide + x, c)
            store(rows, 3 * wide + x, d)
        for row in range(min(4, channels - first)):
            at = 2 * (first + row)
            total, squares = load(moments, at), load(moments, at + 1)
            for x in range(width):
                value = load(rows, row * wide + x)
                store(out, target + row * height * width + x, value)
                total, squares = total + value, squares + value * value
            store(moments, at, total)
            store(moments, at + 1, squares)


@helper
def add_moments(moments: Array, sums: Array) -> None:
    """Move them into (channels, 2) doubles, before float32 grows coarse."""
    for at in range(2 * len(sums)):
        sums[at // 2, at % 2] += sum_lanes(load(moments, at))
        store(moments, at, zero_pixel())
