"""The 2 x 2 average that halves a map."""

from numba import prange

from evo_nas.kernels.cpu.simd import Array, kernel, load, share, store, zero_pixel


@kernel
def halve(large: Array, small: Array, backward: bool, workers: int) -> None:
    """Average the windows of `large` into `small`, or spread `small`'s gradient over `large`."""
    for worker in prange(workers):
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
