"""Matrix products on pixels, with a stack for each of four pixels in registers.

A `Tile` is a matrix of pixels in a buffer: an entry lies at its row's offset plus its column's
spot. Rows may overlap, as a window's taps do. Where too few rows or columns are left, the last one
is repeated.
"""

import numpy as np

from evo_nas.kernels.cpu.simd import (
    GROUP,
    LANES,
    LINE_BYTES,
    PIXEL_BYTES,
    ROWS,
    Array,
    address,
    gather,
    helper,
    inlined,
    keep_in_order,
    load,
    load_float,
    load_floats_as_stack,
    load_stack,
    prefetch,
    round_up,
    scatter,
    scratch,
    split,
    store,
    sum_each_pixel,
    sum_lanes,
    zero_pixel,
    zero_stack,
)

_TILE_PIXELS = ROWS * GROUP
# The pixels that the sums of a tile take.
_TILE_SUMS = -(-_TILE_PIXELS // LANES)

type Tile = tuple[Array, Array, Array]
type Four = tuple[int, int, int, int]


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
    """An odd number of cache lines, as rows a power of two apart compete for the same sets."""
    return round_up(width, GROUP) + LINE_BYTES // PIXEL_BYTES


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


@helper
def interleaved(weight: Array, rows: Array, columns: Array) -> Array:
    """The matrix of weight.flat[row + column], in the order in which `multiply` reads it."""
    result, at = np.empty(round_up(len(rows), ROWS) * len(columns), np.float32), np.uintp(0)
    for first in range(0, len(rows), ROWS):
        stack = _four(rows, first)
        for column in range(len(columns)):
            for row in range(ROWS):
                result[at] = load_float(weight, stack[row] + columns[column])
                at += np.uintp(1)
    return result


@helper
def multiply(
    weights: Array, source: Tile, target: Tile, start: int, moments: Array, upcoming: int
) -> None:
    """Write weights @ source from `start` in `target`, for as many pixels as `source` has spots.

    `moments`, unless empty, gathers each row's sum and its sum of squares. Meanwhile as many pixels
    as are written come from memory at the address `upcoming`, unless that is zero.
    """
    (inputs, columns, spots), (out, rows, out_spots) = source, target
    count, squares = len(spots), len(moments) // (2 * LANES)
    out_spots = out_spots[:count]
    for pixel in range(0, count, GROUP):
        p, q, r, s = _addresses(inputs, 0, spots, pixel)
        i, j, k, m = _four(out_spots, pixel)
        for row in range(0, len(rows), ROWS):
            if upcoming:
                prefetch(upcoming, 0, _TILE_PIXELS)
                upcoming = address(upcoming, _TILE_PIXELS)
            a = b = c = d = zero_stack()
            for column in range(len(columns)):
                factors = load_floats_as_stack(weights, row * len(columns) + ROWS * column)
                at = columns[column]
                a = a + factors * load(p, at)
                b = b + factors * load(q, at)
                c = c + factors * load(r, at)
                d = d + factors * load(s, at)
                keep_in_order()
            stack = _addresses(out, start, rows, row)[:ROWS]
            scatter(stack, i, a)
            scatter(stack, j, b)
            scatter(stack, k, c)
            scatter(stack, m, d)
            if squares:
                left = count - pixel
                if left < GROUP:
                    b, c, d = b * (left > 1), c * (left > 2), zero_stack()
                store(moments, row, load_stack(moments, row) + ((a + b) + (c + d)))
                at = squares + row
                store(moments, at, load_stack(moments, at) + a * a + b * b + c * c + d * d)


@helper
def new_moments(rows: int) -> Array:
    """A pixel for each row's first moment, and in the other half one for each row's second."""
    return scratch(2 * round_up(rows, ROWS))


@helper
def move_moments(moments: Array, sums: Array) -> None:
    """Into (channels, 2) doubles, before float32 grows coarse."""
    for moment in range(2):
        for row in range(len(sums)):
            at = moment * len(moments) // (2 * LANES) + row
            sums[row, moment] += sum_lanes(load(moments, at))
            store(moments, at, zero_pixel())


@helper
def totals_pixels(rows: int, columns: int) -> int:
    return -(-rows // ROWS) * -(-columns // GROUP) * _TILE_SUMS


@helper
def new_totals(weight: Array) -> Array:
    """Room for the weight's gradient, a tile at a time."""
    return scratch(totals_pixels(weight.shape[0], weight.shape[1]))


@helper
def add_outer_products(left: Tile, right: Tile, totals: Array) -> None:
    """totals += left @ right.T, over as many pixels as `left` has spots."""
    (grad, rows, spots), (inputs, columns, input_spots), at = left, right, 0
    for column in range(0, len(columns), GROUP):
        p, q, r, s = _addresses(inputs, 0, columns, column)
        for row in range(0, len(rows), ROWS):
            stack = _addresses(grad, 0, rows, row)[:ROWS]
            a = b = c = d = zero_stack()
            for pixel in range(len(spots)):
                factors, spot = gather(stack, spots[pixel]), input_spots[pixel]
                a = a + factors * load(p, spot)
                b = b + factors * load(q, spot)
                c = c + factors * load(r, spot)
                d = d + factors * load(s, spot)
                keep_in_order()
            for each in split(sum_each_pixel((a, b, c, d))):
                store(totals, at, load(totals, at) + each)
                at += 1


@helper
def write_totals(totals: Array, grad_weight: Array) -> None:
    (rows, columns), at = grad_weight.shape, 0
    for left in range(0, columns, GROUP):
        for top in range(0, rows, ROWS):
            for column in range(min(GROUP, columns - left)):
                for row in range(min(ROWS, rows - top)):
                    total = load_float(totals, at + column * ROWS + row)
                    grad_weight[top + row, left + column] = total
            at += _TILE_SUMS * LANES
