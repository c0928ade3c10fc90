"""The averages that shrink a map: to half its size, and to one pixel."""

from evo_nas.kernels.cpu.parallel import Kernel
from evo_nas.kernels.cpu.simd import (
    Array,
    if_less,
    load,
    scratch,
    share,
    store,
    zero_pixel,
)
from evo_nas.kernels.cpu.terms import read_line


@Kernel
def halve(worker: int, workers: int, large: Array, small: Array, backward: bool) -> None:
    """Average the windows of `large` into `small`, or spread `small`'s gradient over `large`."""
    blocks, height, channels, width, _ = large.shape
    for line in share(worker, workers, blocks * small.shape[1]):
        block, y = divmod(line, small.shape[1])
        for channel in range(channels):
            # At an odd edge both rows, or both columns, are the same one.
            upper = ((block * height + 2 * y) * channels + channel) * width
            lower = upper + channels * width if 2 * y + 1 < height else upper
            for x in range(small.shape[3]):
                left, right = 2 * x, min(2 * x + 1, width - 1)
                at = (line * channels + channel) * small.shape[3] + x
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


@Kernel
def relu_average(
    worker: int, workers: int, terms: Array, height: int, width: int, out: Array
) -> None:
    """`out` is (workers, blocks, channels, LANES) zeros, and the sum of its parts is the result."""
    blocks, channels = out.shape[1:3]
    row, part = scratch(channels * width), 1 / (height * width)
    for line in share(worker, workers, blocks * height):
        read_line(terms, (height, channels, width), line, 0.0, row, 0, width)
        for channel in range(channels):
            total = zero_pixel()
            for x in range(width):
                total = total + load(row, channel * width + x)
            at = (worker * blocks + line // height) * channels + channel
            store(out, at, load(out, at) + total * part)


@Kernel
def relu_average_backward(
    worker: int, workers: int, terms: Array, grad: Array, grad_maps: Array
) -> None:
    blocks, height, channels, width, _ = grad_maps.shape
    for line in share(worker, workers, blocks * height):
        start = line * channels * width
        read_line(terms, (height, channels, width), line, 0.0, grad_maps, start, width)
        for channel in range(channels):
            part = load(grad, line // height * channels + channel) * (1 / (height * width))
            for at in range(start + channel * width, start + (channel + 1) * width):
                store(grad_maps, at, if_less(0.0, load(grad_maps, at), part, 0.0))
