"""Maps as sums of terms, which a kernel works out as it reads them.

BatchNorm, pooling, drop-path and a block's sum then need no pass over memory of their own, and nor
do their gradients. A table has a row for each term, and each term is `keep * kind(values)`.
"""

import numpy as np

from evo_nas.kernels.cpu.cache import cached
from evo_nas.kernels.cpu.parallel import Kernel
from evo_nas.kernels.cpu.simd import (
    Array,
    address,
    gather,
    helper,
    if_less,
    inlined,
    larger,
    load,
    load_float,
    share,
    split,
    store,
    zero_pixel,
)

# A table's columns. INPUT tells apart the maps that a convolution joins, and the last three are
# addresses. KEEP has a pixel a block.
INPUT, KIND, VALUES, KEEP, EXTRA = range(5)
# SCALED's extra is each channel's slope, and then each one's offset. AVERAGE counts the padding,
# and EDGES turns that into an average which does not: each of the two is its own transpose.
# MAXIMUM_GRADIENT's extra is the maps that were pooled.
SCALED, AVERAGE, EDGES, MAXIMUM, MAXIMUM_GRADIENT = range(5)

type Shape = tuple[int, int, int]
# A buffer and an index, whether to add to what is there, and the least value to store.
type Target = tuple[Array, int, bool, float]


@cached
def table_row(kind: int, values: Array, keep: Array, extra: Array) -> tuple[int, int, int, int]:
    """All but its INPUT. Numba finds addresses several times as fast as NumPy does."""
    return kind, address(values, 0), address(keep, 0), address(extra, 0)


@inlined
def _put(target: Target, x: int, value: Array) -> None:
    to, at, adding, floor = target
    store(to, at + x, larger(floor, value + load(to, at + x) if adding else value))


@inlined
def affine(extra: int, channel: int, channels: int, keep: Array) -> tuple[Array, Array]:
    return keep * load_float(extra, channel), keep * load_float(extra, channels + channel)


@inlined
def _average(
    values: int, at: int, up: int, down: int, width: int, keep: Array, target: Target
) -> None:
    """`up` and `down` lead to the rows around this one, and are zero at an edge."""
    above, below = np.float32(up != 0), np.float32(down != 0)
    left = middle = zero_pixel()
    factor = keep * (1 / 9)
    for x in range(width):
        right = load(values, at + x) + load(values, at + up + x) * above
        right = right + load(values, at + down + x) * below
        if x:
            _put(target, x - 1, (left + middle + right) * factor)
        left, middle = middle, right
    _put(target, width - 1, (left + middle) * factor)


@inlined
def _maximum(
    values: int, at: int, up: int, down: int, width: int, keep: Array, target: Target
) -> None:
    left = middle = zero_pixel() - np.inf
    for x in range(width):
        right = larger(load(values, at + up + x), load(values, at + x))
        right = larger(load(values, at + down + x), right)
        if x:
            _put(target, x - 1, larger(right, larger(left, middle)) * keep)
        left, middle = middle, right
    _put(target, width - 1, larger(left, middle) * keep)


@inlined
def _maximum_gradient(
    grad: int,
    maps: int,
    at: int,
    rows: tuple[int, int, int, int],
    width: int,
    keep: Array,
    target: Target,
) -> None:
    """As in torch, the first of several equal maxima takes the whole gradient.

    A window's gradient goes to the first row that holds its maximum, and then along that row.
    `rows` lead to the two rows above and the two below, and stop at an edge.
    """
    up, down, lowest = rows[1], rows[2], zero_pixel() - np.inf
    keep_above, keep_below = keep * np.float32(up != 0), keep * np.float32(down != 0)
    left, middle = lowest, load(maps, at)
    around = address(maps, rows[0]), address(maps, up), address(maps, down), address(maps, rows[3])
    lefts = middles = gather(around, at)
    for_left = for_middle = zero_pixel()
    for x in range(width):
        ahead = at + min(x + 1, width - 1)
        right, rights = load(maps, ahead), gather(around, ahead)
        best = larger(right, larger(left, middle))
        top, above, below, bottom = split(larger(rights, larger(lefts, middles)))
        above = above if up else lowest
        total = if_less(best, below, 0.0, if_less(above, best, load(grad, at + x) * keep, 0.0))
        from_above = total + load(grad, at + up + x) * keep_above
        total = if_less(larger(top, above), best, from_above, total)
        from_below = total + load(grad, at + down + x) * keep_below
        total = if_less(best, larger(below, bottom), total, from_below)
        if x:
            _put(target, x - 1, if_less(left, best, for_left, for_left + total))
        total = if_less(left, best, total, 0.0)
        for_left = if_less(middle, best, for_middle, for_middle + total)
        for_middle = if_less(middle, best, total, 0.0)
        left, middle, lefts, middles = middle, right, middles, rights
    _put(target, width - 1, for_left)


@helper
def read_line(
    terms: Array, shape: Shape, line: int, floor: float, to: Array, start: int, pitch: int
) -> None:
    """Write one line, no lower than `floor`, with `pitch` pixels from each channel to the next.

    `shape` is one input's (height, channels, width). The inputs' channels follow each other.
    """
    height, channels, width = shape
    block, y = divmod(line, height)
    step, last = channels * width, len(terms) - 1
    up, down = -min(1, y) * step, min(1, height - 1 - y) * step
    rows = -min(2, y) * step, up, down, min(2, height - 1 - y) * step
    term = 0
    while term <= last:
        index, kind = terms[term, INPUT], terms[term, KIND]
        values, extra = terms[term, VALUES], terms[term, EXTRA]
        keep, adding = load(terms[term, KEEP], block), term > 0 and terms[term - 1, INPUT] == index
        # Two scaled terms, the commonest sum, share one pass.
        other = min(term + 1, last)
        paired = (
            other > term and terms[other, INPUT] == index and kind == terms[other, KIND] == SCALED
        )
        others, other_extra = terms[other, VALUES], terms[other, EXTRA]
        other_keep = load(terms[other, KEEP], block)
        term += 1 + paired
        least = np.float32(-np.inf if term <= last and terms[term, INPUT] == index else floor)
        for channel in range(channels):
            at = line * step + channel * width
            target = to, start + (index * channels + channel) * pitch, adding, least
            if kind == SCALED:
                slope, offset = affine(extra, channel, channels, keep)
                if paired:
                    other_slope, more = affine(other_extra, channel, channels, other_keep)
                    for x in range(width):
                        value = load(values, at + x) * slope + (offset + more)
                        _put(target, x, load(others, at + x) * other_slope + value)
                else:
                    for x in range(width):
                        _put(target, x, load(values, at + x) * slope + offset)
            elif kind == AVERAGE:
                _average(values, at, up, down, width, keep, target)
            elif kind == MAXIMUM:
                _maximum(values, at, up, down, width, keep, target)
            elif kind == MAXIMUM_GRADIENT:
                _maximum_gradient(values, extra, at, rows, width, keep, target)
            else:
                for x in range(width):
                    inside = (1 + (up != 0) + (down != 0)) * (1 + (x > 0) + (x + 1 < width))
                    _put(target, x, load(values, at + x) * keep * (9 / inside))


@helper
def clear_line(channels: int, width: int, to: Array, start: int, pitch: int) -> None:
    for channel in range(channels):
        for x in range(width):
            store(to, start + channel * pitch + x, zero_pixel())


@helper
def read_or_clear_line(
    terms: Array, shape: Shape, block: int, y: int, floor: float, to: Array, start: int, pitch: int
) -> None:
    """Past an edge it writes a convolution's padding."""
    if 0 <= y < shape[0]:
        read_line(terms, shape, block * shape[0] + y, floor, to, start, pitch)
    else:
        clear_line(shape[1], shape[2], to, start, pitch)


@helper
def mask_line(
    inputs: Array,
    start: int,
    pitch: int,
    floor: float,
    grad: Array,
    rows: Array,
    at: int,
    width: int,
) -> None:
    """ReLU's gradient: clear `grad` where the line that was read into `inputs` is at its floor."""
    for channel in range(len(rows) if floor > -np.inf else 0):
        source, target = start + channel * pitch, at + rows[channel]
        for x in range(width):
            passed = if_less(floor, load(inputs, source + x), load(grad, target + x), 0.0)
            store(grad, target + x, passed)


@Kernel
def evaluate(worker: int, workers: int, terms: Array, out: Array) -> None:
    blocks, height, channels, width, _ = out.shape
    for line in share(worker, workers, blocks * height):
        start = line * channels * width
        read_line(terms, (height, channels, width), line, -np.inf, out, start, width)
