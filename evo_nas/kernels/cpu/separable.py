"""Half of a separable convolution in one pass over memory: ReLU, depthwise, then pointwise.

The rows under the depthwise filter wait in a ring, so that each is read from memory once. A band
here never spans two blocks.
"""

import numpy as np
from numba import prange

from evo_nas.kernels.cpu.pointwise import lines_in_band, new_band
from evo_nas.kernels.cpu.simd import (
    GROUP,
    Array,
    add_products,
    address,
    helper,
    if_less,
    inlined,
    kernel,
    load,
    load_float,
    load_group,
    round_up,
    scratch,
    share,
    store,
    sum_lanes,
    zero_group,
)
from evo_nas.kernels.cpu.norm import add_gradient_sums
from evo_nas.kernels.cpu.terms import EXTRA, KEEP, VALUES, clear_line, read_line, read_or_clear_line
from evo_nas.kernels.cpu.tiles import (
    add_outer_products,
    grid,
    interleaved,
    move_moments,
    multiply,
    new_moments,
    new_streams,
    new_totals,
    pitch_of,
    spaced,
    with_maps,
    with_terms,
    write_totals,
)

# A buffer, the pixels between its channels, and where each row from -size on begins.
Ring = tuple[Array, int, Array]


@helper
def _new_ring(height: int, channels: int, width: int, size: int) -> Ring:
    slots, stride = lines_in_band(width) + size - 1, round_up(width) + size - 1
    pitch = slots * stride | 1
    return scratch(channels * pitch), pitch, grid(height // slots + 4, 0, slots, stride)


@inlined
def _convolve_row(
    ring: Ring, y: int, filters: Array, channel: int, size: int, to: Array, at: int, width: int
) -> None:
    """Three sums take turns, as one would wait for itself."""
    buffer, pitch, rows = ring
    for x in range(0, width, GROUP):
        a = b = c = zero_group()
        for i in range(size):
            corner = channel * pitch + rows[np.uintp(y + i + size - size // 2)] + x
            for j in range(size):
                tap = load_float(filters, (channel * size + i) * size + j)
                a, b, c = b, c, a + load_group(buffer, corner + j) * tap
        store(to, at + x, a + b + c)


@helper
def _convolve(
    ring: Ring, top: int, count: int, filters: Array, to: Array, start: int, width: int
) -> None:
    channels, size, pitch = len(filters), filters.shape[2], pitch_of(width)
    for channel in range(channels):
        for y in range(count):
            at = start + (y * channels + channel) * pitch
            # With a constant size the loops unroll, and neighbouring taps share their loads.
            if size == 3:
                _convolve_row(ring, top + y, filters, channel, 3, to, at, width)
            else:
                _convolve_row(ring, top + y, filters, channel, 5, to, at, width)


@kernel
def separable(
    terms: Array, filters: Array, weight: Array, middle: Array, out: Array, sums: Array
) -> None:
    """`filters` are 3 or 5 wide, and `sums` is as in `pointwise`.

    `middle`, unless empty, receives the depthwise result, in rows of `pitch_of(width)`.
    """
    for worker in prange(len(sums)):
        (blocks, height, channels, width, _), size = out.shape, filters.shape[2]
        shape, border = (height, channels, width), size // 2
        band, line_pixels = lines_in_band(width), channels * pitch_of(width)
        weights = interleaved(weight, spaced(channels, channels), spaced(channels, 1))
        (tile, columns, spots), moments = new_band(channels, width), new_moments(channels)
        target = out, spaced(channels, width), grid(band, channels * width, width, 1)
        buffer, pitch, rows = ring = _new_ring(height, channels, width, size)
        streams = with_terms(new_streams(), terms, channels * width, band + border)
        streams = with_maps(streams, address(out, 0), channels * width, band)
        if middle.size:
            tile = middle.ravel()
            streams = with_maps(streams, address(middle, 0), line_pixels, band)
        bands = -(-height // band)
        items = share(worker, len(sums), blocks * bands)
        for item in items:
            block, top = item // bands, item % bands * band
            count, line = min(band, height - top), block * height + top
            first = top + border if top and item > items.start else top - border
            for y in range(first, top + count + border):
                at = rows[y + size] + border
                read_or_clear_line(terms, shape, block, y, 0.0, buffer, at, pitch)
            start = line * line_pixels if middle.size else 0
            _convolve(ring, top, count, filters, tile, start, width)
            source, at = (tile, columns, spots[: count * width]), line * channels * width
            multiply(weights, source, start, target, at, moments, (streams, line, count))
            move_moments(moments, sums[worker])


@inlined
def _convolve_row_backward(
    ring: Ring,
    y: int,
    filters: Array,
    channel: int,
    size: int,
    taps: Array,
    inputs: Array,
    width: int,
) -> None:
    buffer, pitch, rows = ring
    start = channel * pitch_of(width)
    for x in range(0, width, GROUP):
        active = load_group(inputs, start + x)
        a = b = zero_group()
        for i in range(size):
            corner = channel * pitch + rows[np.uintp(y - i + size + size // 2)] + x + size - 1
            for j in range(size):
                window, tap = load_group(buffer, corner - j), (channel * size + i) * size + j
                a, b = b, a + window * load_float(filters, tap)
                store(taps, tap, add_products(load(taps, tap), window, active))
        store(inputs, start + x, if_less(0.0, active, a + b, 0.0))


@helper
def _convolve_backward(
    ring: Ring, y: int, filters: Array, taps: Array, inputs: Array, width: int
) -> None:
    """Turn one line of `inputs` into its gradient, and add to that of the filters in `taps`."""
    for channel in range(len(filters)):
        if filters.shape[2] == 3:
            _convolve_row_backward(ring, y, filters, channel, 3, taps, inputs, width)
        else:
            _convolve_row_backward(ring, y, filters, channel, 5, taps, inputs, width)


@kernel
def separable_backward(
    terms: Array,
    filters: Array,
    weight: Array,
    middle: Array,
    grad: Array,
    grad_maps: Array,
    grad_filters: Array,
    grad_weight: Array,
    sums: Array,
) -> None:
    """`terms` is one SCALED term, and `sums` receives its BatchNorm's `norm.gradient_sums`.

    The last three have a part for each worker.
    """
    for worker in prange(len(sums)):
        (blocks, height, channels, width, _), size = grad_maps.shape, filters.shape[2]
        shape, border = (height, channels, width), size // 2
        band, pitch = lines_in_band(width), pitch_of(width)
        weights = interleaved(weight, spaced(channels, 1), spaced(channels, channels))
        (tile, columns, spots), totals = new_band(channels, width), new_totals(weight)
        buffer, ring_pitch, rows = ring = _new_ring(height, channels, width, size)
        target = buffer, spaced(channels, ring_pitch), spaced(band * width, 1)
        inputs, taps = scratch(channels * pitch), scratch(filters.size)
        moments = new_moments(channels)
        streams = with_terms(new_streams(), terms, channels * width, -border)
        streams = with_maps(streams, address(grad_maps, 0), channels * width, -border)
        streams = with_terms(streams, grad, channels * width, band)
        streams = with_maps(streams, address(middle, 0), channels * pitch, band)
        bands = -(-height // band)
        items = share(worker, len(sums), blocks * bands)
        # Rows wait for those below them, so a worker first makes those that its neighbour left.
        lead_in = min(items.start % bands, -(-2 * border // band)) if len(items) else 0
        for item in range(items.start - lead_in, items.stop):
            block, top = item // bands, item % bands * band
            count, line = min(band, height - top), block * height + top
            for y in range(-border, 0 if top == 0 else -border):
                clear_line(channels, width, buffer, rows[y + size] + border, ring_pitch)
            for y in range(count):
                read_line(grad, shape, line + y, -np.inf, tile, y * channels * pitch, pitch)
                for x in range(width):
                    target[2][y * width + x] = rows[top + y + size] + border + x
            grad_out = tile, columns, spots[: count * width]
            multiply(weights, grad_out, 0, target, 0, tile[:0], (streams, line, count))
            if item < items.start:
                continue
            source = middle.ravel(), columns, spots
            add_outer_products(grad_out, source, line * channels * pitch, totals)
            end = top + count - border if top + count < height else height
            for y in range(top - border, end):
                if y + border >= height:
                    clear_line(channels, width, buffer, rows[y + border + size] + border, ring_pitch)
                if y < 0:
                    continue
                read_line(terms, shape, block * height + y, 0.0, inputs, 0, pitch)
                _convolve_backward(ring, y, filters, taps, inputs, width)
                keep = load(terms[0, KEEP], block)
                for channel in range(channels):
                    at = ((block * height + y) * channels + channel) * width
                    for x in range(width):
                        store(grad_maps, at + x, load(inputs, channel * pitch + x))
                    mean = load_float(terms[0, EXTRA], 2 * channels + channel)
                    add_gradient_sums(
                        terms[0, VALUES], grad_maps, at, width, mean, keep, moments, channel
                    )
            move_moments(moments, sums[worker])
        write_totals(totals, grad_weight[worker])
        flat = grad_filters[worker].ravel()
        for tap in range(filters.size):
            flat[tap] = sum_lanes(load(taps, tap))
