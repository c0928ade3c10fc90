"""The 1 x 1 convolution, with BatchNorm's sums taken while each tile is in the cache.

A tile is up to TILE neighbouring pixels of every channel, a row a channel. `floor` is 0 for a
leading ReLU and -inf for none.
"""

from numba import prange

from evo_nas.kernels.cpu.simd import (
    GROUP,
    Array,
    helper,
    if_less,
    kernel,
    load,
    prefetch,
    round_up,
    scratch,
    share,
    store,
    sum_lanes,
    zero_pixel,
)
from evo_nas.kernels.cpu.tiles import add_outer_products, four_rows, padded, spaced, sum_totals

TILE = 32
# Rows a power of two apart would all compete for the same few cache sets.
ROW = TILE + GROUP


@helper
def _tiles_per_block(maps: Array) -> int:
    return (maps.shape[2] * maps.shape[3] + TILE - 1) // TILE


@helper
def _locate(maps: Array, tile: int) -> tuple[int, int, int]:
    """A tile's block, its first pixel within a plane, and its length."""
    block, index = divmod(tile, _tiles_per_block(maps))
    return block, index * TILE, min(TILE, maps.shape[2] * maps.shape[3] - index * TILE)


@helper
def _row_start(maps: Array, block: int, channel: int, first: int) -> int:
    return (block * maps.shape[1] + channel) * maps.shape[2] * maps.shape[3] + first


@helper
def _copy_tile(maps: Array, tile: int, floor: float, to: Array) -> None:
    block, first, length = _locate(maps, tile)
    for channel in range(maps.shape[1]):
        start = _row_start(maps, block, channel, first)
        for pixel in range(length):
            value = load(maps, start + pixel)
            store(to, channel * ROW + pixel, if_less(value, floor, floor, value))


@helper
def _prefetch_patch(maps: Array, block: int, row: int, first: int) -> None:
    """Four channels of a group. A tile has more rows than the hardware can follow."""
    for channel in range(row, row + 4):
        for pixel in range(GROUP):
            prefetch(maps, _row_start(maps, block, channel, first + pixel))


@helper
def _multiply(
    weight: Array,
    tile: Array,
    offsets: Array,
    length: int,
    out: Array,
    upcoming: tuple[Array, ...],
    block: int,
    first: int,
) -> None:
    """out = weight @ tile.

    Meanwhile, the tile at (block, first) of each of `upcoming` is fetched from memory.
    """
    for pixel in range(0, length, GROUP):
        for row in range(0, weight.shape[0], 4):
            for maps in upcoming:
                _prefetch_patch(maps, block, row, first + pixel)
            a, b, c, d = four_rows(weight, row, tile, offsets, pixel)
            store(out, row * ROW + pixel, a)
            store(out, (row + 1) * ROW + pixel, b)
            store(out, (row + 2) * ROW + pixel, c)
            store(out, (row + 3) * ROW + pixel, d)


@kernel
def pointwise(
    maps: Array, weight: Array, floor: float, accumulate: bool, out: Array, sums: Array
) -> None:
    """Write or add weight @ maps to `out`.

    `sums`, (workers, channels, 2) zeros, receives the sums of `out` and of its squares.
    """
    for worker in prange(len(sums)):
        weights, offsets = padded(weight), spaced(weight.shape[1], ROW)
        inputs, outputs = scratch(weight.shape[1] * ROW, 0.0), scratch(len(weights) * ROW, 0.0)
        for tile in share(worker, len(sums), len(maps) * _tiles_per_block(maps)):
            block, first, length = _locate(maps, tile)
            _copy_tile(maps, tile, floor, inputs)
            ahead = _locate(maps, tile + 1)[:2]
            _multiply(weights, inputs, offsets, length, outputs, (maps, out), *ahead)
            for channel in range(out.shape[1]):
                start = _row_start(out, block, channel, first)
                total = squares = zero_pixel()
                for pixel in range(length):
                    value = load(outputs, channel * ROW + pixel)
                    if accumulate:
                        value = value + load(out, start + pixel)
                    store(out, start + pixel, value)
                    total, squares = total + value, squares + value * value
                sums[worker, channel, 0] += sum_lanes(total)
                sums[worker, channel, 1] += sum_lanes(squares)


@kernel
def pointwise_backward(
    maps: Array,
    weight: Array,
    floor: float,
    out: Array,
    grad: Array,
    keep: Array,
    terms: Array,
    grad_maps: Array,
    grad_weight: Array,
) -> None:
    """Both gradients of `pointwise`, given the gradient `grad` of its normalised output.

    `terms` comes from `norm.gradient_terms`. `grad_weight` is (workers, *weight.shape).
    """
    workers = len(grad_weight)
    for worker in prange(workers):
        rows, columns = round_up(weight.shape[0]), round_up(weight.shape[1])
        transposed, spots = padded(weight.T), spaced(TILE, 1)
        row_offsets, column_offsets = spaced(rows, ROW), spaced(columns, ROW)
        inputs, grad_inputs = scratch(columns * ROW, 0.0), scratch(columns * ROW, 0.0)
        grad_out, totals = scratch(rows * ROW, 0.0), scratch(rows * columns, 0.0)
        for tile in share(worker, workers, len(maps) * _tiles_per_block(maps)):
            block, first, length = _locate(maps, tile)
            _copy_tile(maps, tile, floor, inputs)
            for channel in range(out.shape[1]):
                start = _row_start(out, block, channel, first)
                factor = load(keep, block) * terms[channel, 0]
                slope, offset = terms[channel, 1], terms[channel, 2]
                for pixel in range(length):
                    value = load(out, start + pixel) * slope + offset
                    store(
                        grad_out, channel * ROW + pixel, value + load(grad, start + pixel) * factor
                    )
            add_outer_products(
                grad_out, row_offsets, inputs, column_offsets, spots[:length], totals
            )
            upcoming, ahead = (maps, out, grad, grad_maps), _locate(maps, tile + 1)[:2]
            _multiply(transposed, grad_out, row_offsets, length, grad_inputs, upcoming, *ahead)
            for channel in range(maps.shape[1]):
                start = _row_start(maps, block, channel, first)
                for pixel in range(length):
                    at = channel * ROW + pixel
                    passed = if_less(floor, load(inputs, at), load(grad_inputs, at), 0.0)
                    store(grad_maps, start + pixel, passed)
        sum_totals(totals, grad_weight[worker])
