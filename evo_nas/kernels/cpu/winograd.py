"""The 3 x 3 convolution at stride 1, in a quarter of the multiplications of `dense.py`.

This is F(4 x 4, 3 x 3) from Lavin and Gray, "Fast algorithms for convolutional neural networks",
2016. A 6 x 6 patch of input becomes 36 *points*, each point is multiplied by a matrix of its own,
and the products become 4 x 4 outputs. A *strip* is one row of patches, and a band is a few strips.
"""

import numpy as np
import torch

from evo_nas.kernels.cpu.buffers import new_maps
from evo_nas.kernels.cpu.norm import add_gradient_sums
from evo_nas.kernels.cpu.parallel import Kernel
from evo_nas.kernels.cpu.simd import (
    LANES,
    Array,
    address,
    helper,
    inlined,
    keep_in_order,
    load,
    round_up,
    scratch,
    share,
    store,
    zero_pixel,
)
from evo_nas.kernels.cpu.terms import mask_line, read_line, read_or_clear_line
from evo_nas.kernels.cpu.tiles import (
    add_outer_products,
    interleaved,
    move_moments,
    multiply,
    new_moments,
    spaced,
    totals_pixels,
    write_totals,
)

_POINTS, _TAPS = 36, 9
_FILTER = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
# From a filter's taps to its points.
_TO_POINTS = np.kron(_FILTER, _FILTER).astype(np.float32)
_FROM_POINTS = _TO_POINTS.T.copy()
# On fewer the transforms cost more than they save. On more, each worker needs too much room.
_CHANNELS = range(8, 257)
_BAND_PATCHES = 8


def pays(height: int, width: int, inputs: int, outputs: int) -> bool:
    covered = round_up(height, 4) * round_up(width, 4)
    return inputs in _CHANNELS and outputs in _CHANNELS and 2 * height * width > covered


@helper
def _strips_in_band(width: int) -> int:
    return -(-_BAND_PATCHES // -(-width // 4))


@helper
def _pitch(width: int) -> int:
    """The pixels from each channel of a point to the next."""
    return _strips_in_band(width) * -(-width // 4)


def new_room(channels: int, width: int) -> Array:
    """For each worker, five *sheets* with a row for each point of a band or of the weight.

    A band starts in the second row, so that each product can replace the point before it.
    """
    pixels = max(channels * _pitch(width), totals_pixels(channels, channels))
    return new_maps(torch.get_num_threads(), 5, _POINTS + 1, (round_up(pixels, 4) + 2) * LANES)


@helper
def _mix_rows(matrix: Array, source: Array, target: Array, floats: int) -> None:
    """target = matrix @ source, for two sheets."""
    (outputs, inputs), step = matrix.shape, source.shape[1] // LANES
    weights = interleaved(matrix, spaced(outputs, inputs), spaced(inputs, 1))
    spots, source, target = spaced(-(-floats // LANES), 1), source.ravel(), target.ravel()
    columns, rows = spaced(inputs, step), spaced(outputs, step)
    multiply(weights, (source, columns, spots), (target, rows, spots), 0, source[:0], 0)


@helper
def _weight_points(weight: Array, backward: bool, spare: Array, sheet: Array) -> None:
    """For the backward pass, the matrices are transposed and the filters turned by half."""
    rows, columns = spaced(len(weight), weight.shape[1]), spaced(weight.shape[1] // _TAPS, _TAPS)
    if backward:
        rows, columns = columns, rows
    for tap in range(_TAPS):
        values = interleaved(weight.ravel()[_TAPS - 1 - tap if backward else tap :], rows, columns)
        for at in range(round_up(len(values), LANES)):
            spare[tap, at] = values[at] if at < len(values) else 0
    _mix_rows(_TO_POINTS, spare, sheet, len(values))


@inlined
def _six(start: int, step: int) -> tuple[Array, ...]:
    a, b, c = load(start, 0), load(start, step), load(start, 2 * step)
    return a, b, c, load(start, 3 * step), load(start, 4 * step), load(start, 5 * step)


@inlined
def _spread(source: int, step: int, to: int, to_step: int, of_outputs: bool) -> None:
    """Six pixels to six points. For outputs it is the transpose of `_fold`, on the middle four."""
    a, b, c, d, e, f = _six(source, step)
    if of_outputs:
        first, last = b, e
        even, odd, far_even, far_odd = b + d, c + e, b + d * 4, c + e * 4
    else:
        first, last = e + a * 4 - c * 5, f + b * 4 - d * 5
        even, odd, far_even, far_odd = e - c * 4, d - b * 4, e - c, d - b
    store(to, 0, first)
    store(to, to_step, even + odd)
    store(to, 2 * to_step, even - odd)
    store(to, 3 * to_step, far_even + far_odd * 2)
    store(to, 4 * to_step, far_even - far_odd * 2)
    store(to, 5 * to_step, last)
    keep_in_order()


@inlined
def _fold(source: int, step: int, to: int, to_step: int) -> None:
    """Six points to four pixels."""
    a, b, c, d, e, f = _six(source, step)
    even, odd, far_even, far_odd = b + c, b - c, d + e, d - e
    store(to, 0, a + even + far_even)
    store(to, to_step, odd + far_odd * 2)
    store(to, 2 * to_step, even + far_even * 4)
    store(to, 3 * to_step, f + odd + far_odd * 8)
    keep_in_order()


@helper
def _new_window(channels: int, width: int) -> Array:
    """Six bordered rows a channel, and six more to work in."""
    return scratch((channels + 1) * 6 * (round_up(width, 4) + 2))


@helper
def _read_strip(
    terms: Array, shape: tuple[int, int, int], floor: float, strip: int, window: Array
) -> None:
    (block, row), step = divmod(strip, -(-shape[0] // 4)), round_up(shape[2], 4) + 2
    for y in range(6):
        at = (6 + y) * step + 1
        read_or_clear_line(terms, shape, block, 4 * row + y - 1, floor, window, at, 6 * step)


@helper
def _spread_strip(
    window: Array, channels: int, width: int, sheet: Array, place: int, of_outputs: bool
) -> None:
    """Into the strip at `place` in a band. Neighbouring patches share the work on columns."""
    across, point_step, pitch = -(-width // 4), sheet.shape[1] // LANES, _pitch(width)
    step = 4 * across + 2
    for channel in range(channels):
        for x in range(step):
            source = address(window, (channel + 1) * 6 * step + x)
            _spread(source, step, address(window, x), step, of_outputs)
        for y in range(6):
            to = address(sheet, (6 * y + 1) * point_step + channel * pitch + place * across)
            for x in range(across):
                source = address(window, y * step + 4 * x)
                _spread(source, 1, address(to, x), point_step, of_outputs)


@helper
def _multiply_points(
    weights: Array, sheet: Array, columns: Array, rows: Array, spots: Array
) -> None:
    for point in range(_POINTS):
        source, target = (sheet[point + 1], columns, spots), (sheet[point], rows, spots)
        multiply(weights[point], source, target, 0, sheet[0, :0], 0)


@helper
def _fold_strip(sheet: Array, place: int, strip: int, window: Array, out: Array) -> range:
    """It returns the lines of `out` that it wrote."""
    _, height, channels, width, _ = out.shape
    point_step, pitch = sheet.shape[1] // LANES, _pitch(width)
    (block, row), across = divmod(strip, -(-height // 4)), -(-width // 4)
    first, step = block * height + 4 * row, 4 * across + 2
    lines = range(first, first + min(4, height - 4 * row))
    for channel in range(channels):
        for y in range(6):
            source = address(sheet, 6 * y * point_step + channel * pitch + place * across)
            for x in range(across):
                _fold(address(source, x), point_step, address(window, y * step + 4 * x), 1)
        to = address(out, (first * channels + channel) * width)
        for x in range(width):
            if len(lines) == 4:
                _fold(address(window, x), step, address(to, x), channels * width)
            else:
                _fold(address(window, x), step, address(window, x), step)
                for y in range(len(lines)):
                    store(to, y * channels * width + x, load(window, y * step + x))
    return lines


@Kernel
def winograd(
    worker: int,
    workers: int,
    terms: Array,
    weight: Array,
    floor: float,
    room: Array,
    out: Array,
    sums: Array,
) -> None:
    """As `dense`, with `new_room` to work in."""
    (blocks, height, outputs, width, _), inputs = out.shape, weight.shape[1] // _TAPS
    weights, sheet = room[worker, 0], room[worker, 1]
    _weight_points(weight, False, sheet, weights)
    columns, rows = spaced(inputs, _pitch(width)), spaced(outputs, _pitch(width))
    band, window, moments = _strips_in_band(width), _new_window(inputs, width), new_moments(outputs)
    strips, one = share(worker, workers, blocks * -(-height // 4)), zero_pixel() + 1
    for first in range(strips.start, strips.stop, band):
        count = min(band, strips.stop - first)
        for place in range(count):
            _read_strip(terms, (height, inputs, width), floor, first + place, window)
            _spread_strip(window, inputs, width, sheet, place, False)
        _multiply_points(weights, sheet, columns, rows, spaced(count * -(-width // 4), 1))
        for place in range(count):
            for line in _fold_strip(sheet, place, first + place, window, out):
                for channel in range(outputs):
                    at = (line * outputs + channel) * width
                    add_gradient_sums(out, out, at, width, 0.0, one, moments, channel)
        move_moments(moments, sums[worker])


@Kernel
def winograd_backward(
    worker: int,
    workers: int,
    terms: Array,
    weight: Array,
    floor: float,
    room: Array,
    grad: Array,
    grad_maps: Array,
    grad_weight: Array,
) -> None:
    """As `pointwise_backward`."""
    (blocks, height, inputs, width, _), outputs = grad_maps.shape, len(weight)
    weights, totals, of_maps = room[worker, 0], room[worker, 1], room[worker, 2]
    of_outputs, of_grad = room[worker, 3], room[worker, 4]
    _weight_points(weight, True, of_grad, weights)
    floats = totals_pixels(outputs, inputs) * LANES
    totals[:, :floats] = 0
    grad_rows, map_rows = spaced(outputs, _pitch(width)), spaced(inputs, _pitch(width))
    shape, band = (height, inputs, width), _strips_in_band(width)
    window, active = _new_window(max(inputs, outputs), width), scratch(inputs * width)
    strips, starts = share(worker, workers, blocks * -(-height // 4)), spaced(inputs, width)
    for first in range(strips.start, strips.stop, band):
        count = min(band, strips.stop - first)
        for place in range(count):
            _read_strip(terms, shape, floor, first + place, window)
            _spread_strip(window, inputs, width, of_maps, place, False)
            _read_strip(grad, (height, outputs, width), -np.inf, first + place, window)
            _spread_strip(window, outputs, width, of_outputs, place, True)
            _spread_strip(window, outputs, width, of_grad, place, False)
        spots = spaced(count * -(-width // 4), 1)
        for point in range(_POINTS):
            left, right = of_outputs[point + 1], of_maps[point + 1]
            add_outer_products((left, grad_rows, spots), (right, map_rows, spots), totals[point])
        _multiply_points(weights, of_grad, grad_rows, map_rows, spots)
        for place in range(count):
            for line in _fold_strip(of_grad, place, first + place, window, grad_maps):
                read_line(terms, shape, line, floor, active, 0, width)
                mask_line(active, 0, width, floor, grad_maps, starts, line * inputs * width, width)
    _mix_rows(_FROM_POINTS, totals, weights, floats)
    for tap in range(_TAPS):
        write_totals(weights[tap], grad_weight[worker, :, tap::_TAPS])
