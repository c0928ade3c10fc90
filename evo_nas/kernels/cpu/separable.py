"""Half of a separable convolution in one pass over memory: ReLU, depthwise, then pointwise.

The rows under the depthwise filter wait in a ring, so that each is read from memory once. A band
here never spans two blocks. The backward pass works the depthwise result out again, which is
quicker than keeping it in memory.
"""

import numpy as np

from evo_nas.kernels.cpu.norm import MEAN, add_gradient_sums
from evo_nas.kernels.cpu.parallel import Kernel
from evo_nas.kernels.cpu.pointwise import lines_in_band, new_band
from evo_nas.kernels.cpu.simd import (
    GROUP,
    WIDE,
    Array,
    add_products,
    address,
    helper,
    if_less,
    inlined,
    load,
    load_float,
    load_group,
    prefetch,
    round_up,
    scratch,
    share,
    store,
    sum_lanes,
    zero_group,
)
from evo_nas.kernels.cpu.terms import (
    EXTRA,
    KEEP,
    VALUES,
    Shape,
    clear_line,
    read_line,
    read_or_clear_line,
)
from evo_nas.kernels.cpu.tiles import (
    add_outer_products,
    grid,
    interleaved,
    move_moments,
    multiply,
    new_moments,
    new_totals,
    pitch_of,
    spaced,
    write_totals,
)

# A buffer, the pixels between its channels, and where each row from -size on begins.
type Ring = tuple[Array, int, Array]
# A tuple's length is part of its type, so loops over a filter of that size unroll.
type Span = tuple[int, ...]
_THREE, _FIVE = (0,) * 3, (0,) * 5


@helper
def _new_ring(height: int, channels: int, width: int, size: int) -> Ring:
    slots, stride = lines_in_band(width) + size - 1, round_up(width, GROUP) + size - 1
    pitch = slots * stride | 1
    return scratch(channels * pitch), pitch, grid(height // slots + 4, 0, slots, stride)


@inlined
def _corner(ring: Ring, channel: int, y: int, size: int) -> int:
    """The address of a row's left border."""
    buffer, pitch, rows = ring
    return address(buffer, channel * pitch + rows[np.uintp(y + size)])


@inlined
def _convolve_row(
    ring: Ring, y: int, filters: Array, channel: int, span: Span, width: int, to: int, upcoming: int
) -> None:
    """As many sums as there are registers for take turns, as one would wait for itself."""
    size = len(span)
    for x in range(0, width, GROUP):
        prefetch(upcoming, x, GROUP)
        a = b = c = zero_group()
        for i in range(size):
            row = _corner(ring, channel, y + i - size // 2, size)
            for j in range(size):
                tap = load_float(filters, (channel * size + i) * size + j)
                a = a + load_group(row, x + j) * tap
                a, b, c = (b, c, a) if WIDE else (b, a, c)
        store(to, x, a + b + c if WIDE else a + b)


@helper
def _depthwise(
    terms: Array,
    shape: Shape,
    filters: Array,
    ring: Ring,
    block: int,
    rows: range,
    fresh: bool,
    tile: Array,
) -> None:
    """A band into `tile`. Unless the ring is `fresh`, it holds the rows of the band above."""
    (height, channels, width), size = shape, filters.shape[2]
    border, pitch = size // 2, pitch_of(width)
    for y in range(rows.start + (-border if fresh else border), rows.stop + border):
        read_or_clear_line(
            terms, shape, block, y, 0.0, ring[0], ring[2][y + size] + border, ring[1]
        )
    next_line = block * height + rows.stop + border
    for channel in range(channels):
        for y in range(len(rows)):
            to = address(tile, (y * channels + channel) * pitch)
            upcoming = address(
                terms[0, VALUES], (next_line * channels + channel * len(rows) + y) * width
            )
            if size == 3:
                _convolve_row(ring, rows.start + y, filters, channel, _THREE, width, to, upcoming)
            else:
                _convolve_row(ring, rows.start + y, filters, channel, _FIVE, width, to, upcoming)


@Kernel
def separable(
    worker: int, workers: int, terms: Array, filters: Array, weight: Array, out: Array, sums: Array
) -> None:
    """`filters` are 3 or 5 wide, and `sums` is as in `pointwise`."""
    blocks, height, channels, width, _ = out.shape
    shape, band = (height, channels, width), lines_in_band(width)
    weights = interleaved(weight, spaced(channels, channels), spaced(channels, 1))
    (tile, columns, spots), moments = new_band(channels, width), new_moments(channels)
    target = out, spaced(channels, width), grid(band, channels * width, width, 1)
    ring, bands = _new_ring(height, channels, width, filters.shape[2]), -(-height // band)
    items = share(worker, workers, blocks * bands)
    for item in items:
        block, top = item // bands, item % bands * band
        rows, fresh = range(top, min(top + band, height)), top == 0 or item == items.start
        _depthwise(terms, shape, filters, ring, block, rows, fresh, tile)
        source = tile, columns, spots[: len(rows) * width]
        start = (block * height + top) * channels * width
        upcoming = address(out, start + len(spots) * channels)
        multiply(weights, source, target, start, moments, upcoming)
        move_moments(moments, sums[worker])


@inlined
def _convolve_row_backward(
    ring: Ring,
    y: int,
    filters: Array,
    channel: int,
    span: Span,
    width: int,
    addresses: tuple[int, int, int, int, int],
) -> None:
    inputs, taps, to, first_upcoming, second_upcoming = addresses
    size = len(span)
    for x in range(0, width, GROUP):
        prefetch(first_upcoming, x, GROUP)
        prefetch(second_upcoming, x, GROUP)
        active = load_group(inputs, x + size // 2)
        a = b = zero_group()
        for i in range(size):
            row = _corner(ring, channel, y - i + size // 2, size)
            for j in range(size):
                window, tap = load_group(row, x + size - 1 - j), (channel * size + i) * size + j
                a = a + window * load_float(filters, tap)
                a, b = (b, a) if WIDE else (a, b)
                store(taps, tap, add_products(load(taps, tap), window, active))
        store(to, x, if_less(0.0, active, a + b if WIDE else a, 0.0))


@helper
def _depthwise_backward(
    terms: Array,
    filters: Array,
    rings: tuple[Ring, Ring],
    grad: Array,
    block: int,
    y: int,
    grad_maps: Array,
    gathered: tuple[Array, Array, Array],
) -> None:
    """One line of `grad_maps`. It adds to the filters' gradient and to BatchNorm's sums."""
    (_, height, channels, width, _), size = grad_maps.shape, filters.shape[2]
    (input_ring, ring), (taps, moments, row) = rings, gathered
    keep, lead = (
        load(terms[0, KEEP], block),
        (lines_in_band(width) + size // 2) * channels * width,
    )
    for channel in range(channels):
        at = ((block * height + y) * channels + channel) * width
        addresses = (
            _corner(input_ring, channel, y, size),
            address(taps, 0),
            address(row, 0),
            address(grad[0, VALUES], at + lead),
            address(grad[-1, VALUES], at + lead),
        )
        if size == 3:
            _convolve_row_backward(ring, y, filters, channel, _THREE, width, addresses)
        else:
            _convolve_row_backward(ring, y, filters, channel, _FIVE, width, addresses)
        for x in range(width):
            store(grad_maps, at + x, load(row, x))
        if len(moments):
            mean = load_float(terms[0, EXTRA], MEAN * channels + channel)
            add_gradient_sums(terms[0, VALUES], grad_maps, at, width, mean, keep, moments, channel)


@Kernel
def separable_backward(
    worker: int,
    workers: int,
    terms: Array,
    filters: Array,
    weight: Array,
    grad: Array,
    grad_maps: Array,
    grad_filters: Array,
    grad_weight: Array,
    sums: Array,
) -> None:
    """`terms` is one SCALED term. `sums`, unless empty, receives its `norm.gradient_sums`.

    The last three have a part for each worker.
    """
    (blocks, height, channels, width, _), size = grad_maps.shape, filters.shape[2]
    shape, border = (height, channels, width), size // 2
    band, pitch = lines_in_band(width), pitch_of(width)
    weights = interleaved(weight, spaced(channels, 1), spaced(channels, channels))
    (tile, columns, spots), middle = (
        new_band(channels, width),
        new_band(channels, width),
    )
    rings = _new_ring(height, channels, width, size), _new_ring(height, channels, width, size)
    buffer, ring_pitch, starts = rings[1]
    target = buffer, spaced(channels, ring_pitch), spaced(band * width, 1)
    totals, taps, moments = (
        new_totals(weight),
        scratch(filters.size),
        new_moments(sums.shape[1]),
    )
    gathered, bands = (taps, moments, scratch(pitch)), -(-height // band)
    items = share(worker, workers, blocks * bands)
    # Rows wait for those below them, so a worker first makes those that its neighbour left.
    lead_in = min(items.start % bands, -(-2 * border // band)) if len(items) else 0
    for item in range(items.start - lead_in, items.stop):
        block, top = item // bands, item % bands * band
        rows, line = range(top, min(top + band, height)), block * height + top
        for y in range(-border, 0 if top == 0 else -border):
            clear_line(channels, width, buffer, starts[y + size] + border, ring_pitch)
        for y in range(len(rows)):
            read_line(grad, shape, line + y, -np.inf, tile, y * channels * pitch, pitch)
            for x in range(width):
                target[2][y * width + x] = starts[top + y + size] + border + x
        grad_out = tile, columns, spots[: len(rows) * width]
        upcoming = address(grad_maps, (line - border) * channels * width)
        multiply(weights, grad_out, target, 0, tile[:0], upcoming)
        if item < items.start:
            continue
        fresh = top == 0 or item == items.start
        _depthwise(terms, shape, filters, rings[0], block, rows, fresh, middle[0])
        add_outer_products(grad_out, middle, totals)
        for y in range(top - border, rows.stop - border if rows.stop < height else height):
            if y + border >= height:
                clear_line(channels, width, buffer, starts[y + border + size] + border, ring_pitch)
            if y >= 0:
                _depthwise_backward(terms, filters, rings, grad, block, y, grad_maps, gathered)
        move_moments(moments, sums[worker])
    write_totals(totals, grad_weight[worker])
    flat = grad_filters[worker].ravel()
    for tap in range(filters.size):
        flat[tap] = sum_lanes(load(taps, tap))
