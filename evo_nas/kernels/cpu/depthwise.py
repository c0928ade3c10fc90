"""A depthwise convolution on its own, of any odd size and of stride 1 or 2, with BatchNorm's sums.

Each channel of a block is one small plane, which is read once into a padded buffer.
"""

import numpy as np

from evo_nas.kernels.cpu.norm import MEAN, add_gradient_sums
from evo_nas.kernels.cpu.parallel import Kernel
from evo_nas.kernels.cpu.simd import (
    GROUP,
    Array,
    add_products,
    address,
    helper,
    if_less,
    inlined,
    larger,
    load,
    load_float,
    load_group,
    round_up,
    scratch,
    share,
    store,
    sum_lanes,
    zero_group,
    zero_pixel,
)
from evo_nas.kernels.cpu.terms import EXTRA, KEEP, VALUES, Shape, affine
from evo_nas.kernels.cpu.tiles import move_moments, new_moments

# A buffer, the pixels of one phase of a row, the stride and the border. A row's columns are sorted
# by their remainder of the stride, so that those under a tap lie side by side.
type Plane = tuple[Array, int, int, int]


@helper
def _new_plane(shape: Shape, size: int, stride: int) -> Plane:
    pitch = round_up(-(-shape[2] // stride), GROUP) + size
    return scratch((shape[0] + size) * stride * pitch), pitch, stride, size // 2


@inlined
def _spot(plane: Plane, y: int, x: int) -> int:
    """`y` and `x` count from the padding's corner, and the stride is 1 or 2."""
    _, pitch, stride, _ = plane
    return (y * stride + (x & (stride - 1))) * pitch + (x >> (stride - 1))


@helper
def _read_plane(
    terms: Array, shape: Shape, block: int, channel: int, floor: float, plane: Plane
) -> None:
    """The sum of one or two SCALED terms."""
    (height, channels, width), border, last = shape, plane[3], len(terms) - 1
    slope, offset = affine(terms[0, EXTRA], channel, channels, load(terms[0, KEEP], block))
    keep = load(terms[last, KEEP], block) * last
    other_slope, more = affine(terms[last, EXTRA], channel, channels, keep)
    values, others, offset = terms[0, VALUES], terms[last, VALUES], offset + more
    for y in range(height):
        at = ((block * height + y) * channels + channel) * width
        for x in range(width):
            value = load(values, at + x) * slope + load(others, at + x) * other_slope + offset
            store(plane[0], _spot(plane, y + border, x + border), larger(floor, value))


@Kernel
def depthwise(
    worker: int,
    workers: int,
    terms: Array,
    filters: Array,
    floor: float,
    sides: tuple[int, int, int],
    out: Array,
    sums: Array,
) -> None:
    """`sides` are the input's height and width, and the stride. `sums` is as in `pointwise`."""
    (blocks, rows, channels, columns, _), size = out.shape, filters.shape[2]
    shape, stride = (sides[0], channels, sides[1]), sides[2]
    plane, row = _new_plane(shape, size, stride), scratch(columns + GROUP)
    for item in share(worker, workers, blocks * channels):
        block, channel = divmod(item, channels)
        _read_plane(terms, shape, block, channel, floor, plane)
        total = squares = zero_pixel()
        for y in range(rows):
            for x in range(0, columns, GROUP):
                a = b = zero_group()
                for i in range(size):
                    for j in range(size):
                        window = load_group(plane[0], _spot(plane, y * stride + i, j) + x)
                        a, b = b, a + window * load_float(filters, (channel * size + i) * size + j)
                store(row, x, a + b)
            at = ((block * rows + y) * channels + channel) * columns
            for x in range(columns):
                value = load(row, x)
                store(out, at + x, value)
                total, squares = total + value, squares + value * value
        sums[worker, channel, 0] += sum_lanes(total)
        sums[worker, channel, 1] += sum_lanes(squares)


@Kernel
def depthwise_backward(
    worker: int,
    workers: int,
    terms: Array,
    filters: Array,
    floor: float,
    stride: int,
    grad: Array,
    grad_maps: Array,
    grad_filters: Array,
    sums: Array,
) -> None:
    """`grad_filters` is zeros for each worker, and `sums` is as in `separable_backward`."""
    (blocks, height, channels, width, _), size = grad_maps.shape, filters.shape[2]
    shape, small = (height, channels, width), (-(-height // stride), channels, -(-width // stride))
    plane, back = _new_plane(shape, size, stride), _new_plane(shape, size, stride)
    given, moments, border = _new_plane(small, 1, 1), new_moments(sums.shape[1]), size // 2
    for item in share(worker, workers, blocks * channels):
        block, channel = divmod(item, channels)
        _read_plane(terms, shape, block, channel, floor, plane)
        _read_plane(grad, small, block, channel, -np.inf, given)
        back[0][:] = 0
        for i in range(size):
            for j in range(size):
                tap = load_float(filters, (channel * size + i) * size + j)
                a = b = zero_pixel()
                for y in range(small[0]):
                    source, at = address(given[0], y * given[1]), _spot(plane, y * stride + i, j)
                    for x in range(0, small[2], GROUP):
                        passed = load_group(source, x)
                        a, b = b, add_products(a, load_group(plane[0], at + x), passed)
                        store(back[0], at + x, load_group(back[0], at + x) + passed * tap)
                grad_filters[worker, channel, 0, i, j] += sum_lanes(a + b)
        keep = load(terms[0, KEEP], block)
        for y in range(height):
            at = ((block * height + y) * channels + channel) * width
            for x in range(width):
                spot = _spot(plane, y + border, x + border)
                passed = if_less(floor, load(plane[0], spot), load(back[0], spot), 0.0)
                store(grad_maps, at + x, passed)
            if len(moments):
                mean = load_float(terms[0, EXTRA], MEAN * channels + channel)
                add_gradient_sums(
                    terms[0, VALUES], grad_maps, at, width, mean, keep, moments, channel
                )
        if channel == channels - 1:
            move_moments(moments, sums[worker])
    move_moments(moments, sums[worker])
