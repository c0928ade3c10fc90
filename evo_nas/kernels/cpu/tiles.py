"""Matrix products on pixels, with four rows of a group in registers.

A `Tile` is a matrix of pixels in a buffer: an entry lies at its row's offset plus its column's
spot. Rows may overlap, as a window's taps do. Where fewer than four rows or columns are left, the
last one is repeated.
"""

import numpy as np

from evo_nas.kernels.cpu.simd import (
    GROUP,
    LANES,
    Array,
    add_products,
    address,
    helper,
    inlined,
    join,
    load,
    load_float,
    prefetch,
    round_up,
    scratch,
    split,
    store,
    sum_each_pixel,
    sum_lanes,
    zero_group,
    zero_pixel,
)

Tile = tuple[Array, Array, Array]
Four = tuple[int, int, int, int]


@helper
def grid(rows: int, row_step: int, columns: int, column_step: int) -> Array:
    """Offsets or spots, row by row."""
    offsets = np.empty(rows * columns, np.int64)
    for row in range(rows):
        for column in range(columns):
            offsets[row * columns + column] = row * row_step + column * column_step
    return offsets


@helper
def spaced(count: int, step: int) -> Array:
    return grid(1, 0, count, step)


@helper
def pitch_of(width: int) -> int:
    """Rows a power of two apart would all compete for the same few cache sets."""
    return round_up(width) + 1


@inlined
def _four(offsets: Array, first: int) -> Four:
    last = len(offsets) - 1
    a, b = offsets[first], offsets[min(first + 1, last)]
    return a, b, offsets[min(first + 2, last)], offsets[min(first + 3, last)]


@inlined
def _addresses(buffer: Array, start: int, offsets: Array, first: int) -> Four:
    """With these in registers, an inner loop has one index to work out and not four."""
    (a, b, c, d), base = _four(offsets, first), address(buffer, start)
    return address(base, a), address(base, b), address(base, c), address(base, d)


@inlined
def _gather(places: Four, at: int) -> Array:
    a, b, c, d = places
    return join(load(a, at), load(b, at), load(c, at), load(d, at))


@inlined
def _scatter(places: Four, at: int, group: Array) -> None:
    a, b, c, d = split(group)
    store(places[0], at, a)
    store(places[1], at, b)
    store(places[2], at, c)
    store(places[3], at, d)


@helper
def interleaved(weight: Array, rows: Array, columns: Array) -> Array:
    """The matrix of weight.flat[row + column], in the order in which `multiply` reads it."""
    flat, result = weight.ravel(), np.empty(round_up(len(rows)) * len(columns), np.float32)
    for first in range(0, len(rows), 4):
        four = _four(rows, first)
        for column in range(len(columns)):
            for row in range(4):
                at = np.uintp(first * len(columns) + 4 * column + row)
                result[at] = flat[np.uintp(four[row] + columns[column])]
    return result


@inlined
def _add_moments(moments: Array, row: int, group: Array) -> None:
    a, b, c, d = split(group)
    store(moments, 2 * row, load(moments, 2 * row) + ((a + b) + (c + d)))
    store(moments, 2 * row + 1, add_products(load(moments, 2 * row + 1), group, group))


@helper
def multiply(
    weights: Array, source: Tile, target: Tile, start: int, moments: Array, upcoming: int
) -> None:
    """Write weights @ source from `start` in `target`, for as many pixels as `source` has spots.

    `moments`, unless empty, gathers each row's sum and its sum of squares. Meanwhile as many pixels
    as are written come from memory at the address `upcoming`, unless that is zero.
    """
    (inputs, columns, spots), (out, rows, out_spots) = source, target
    count = len(spots)
    out_spots = out_spots[:count]
    for pixel in range(0, count, GROUP):
        reads = _addresses(inputs, 0, spots, pixel)
        writes = _addresses(out, start, out_spots, pixel)
        for row in range(0, len(rows), 4):
            if upcoming:
                for at in range(4 * GROUP):
                    prefetch(upcoming, at)
                upcoming = address(upcoming, 4 * GROUP)
            a = b = c = d = zero_group()
            for column in range(len(columns)):
                values = _gather(reads, columns[column])
                at = row * len(columns) + 4 * column
                a = a + values * load_float(weights, at)
                b = b + values * load_float(weights, at + 1)
                c = c + values * load_float(weights, at + 2)
                d = d + values * load_float(weights, at + 3)
            i, j, k, m = _four(rows, row)
            _scatter(writes, i, a)
            _scatter(writes, j, b)
            _scatter(writes, k, c)
            _scatter(writes, m, d)
            if len(moments):
                if pixel + GROUP > count:
                    one, left = zero_pixel() + 1.0, count - pixel
                    once = join(one, one * (left > 1), one * (left > 2), zero_pixel())
                    a, b, c, d = a * once, b * once, c * once, d * once
                _add_moments(moments, row, a)
                _add_moments(moments, row + 1, b)
                _add_moments(moments, row + 2, c)
                _add_moments(moments, row + 3, d)


@helper
def new_moments(rows: int) -> Array:
    return scratch(2 * round_up(rows))


@helper
def move_moments(moments: Array, sums: Array) -> None:
    """Into (channels, 2) doubles, before float32 grows coarse."""
    for at in range(2 * len(sums)):
        sums[at // 2, at % 2] += sum_lanes(load(moments, at))
        store(moments, at, zero_pixel())


@helper
def new_totals(weight: Array) -> Array:
    """A pixel for each 4 x 4 entries of the weight's gradient."""
    return scratch(round_up(weight.shape[0]) * round_up(weight.shape[1]) // LANES)


@helper
def add_outer_products(left: Tile, right: Tile, totals: Array) -> None:
    """totals += left @ right.T, over as many pixels as `left` has spots."""
    (grad, rows, spots), (inputs, columns, input_spots), at = left, right, 0
    for column in range(0, len(columns), 4):
        reads = _addresses(inputs, 0, columns, column)
        for row in range(0, len(rows), 4):
            i, j, k, m = _addresses(grad, 0, rows, row)
            a = b = c = d = zero_group()
            for pixel in range(len(spots)):
                values, spot = _gather(reads, input_spots[pixel]), spots[pixel]
                a = a + values * load(i, spot)
                b = b + values * load(j, spot)
                c = c + values * load(k, spot)
                d = d + values * load(m, spot)
            store(totals, at, load(totals, at) + sum_each_pixel(join(a, b, c, d)))
            at += 1


@helper
def write_totals(totals: Array, grad_weight: Array) -> None:
    rows, columns = grad_weight.shape
    for row in range(rows):
        for column in range(columns):
            at = (column >> 2) * 4 * round_up(rows) + 4 * row + (column & 3)
            grad_weight[row, column] = load_float(totals, at)
