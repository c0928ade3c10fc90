"""BatchNorm, from the sums that the convolution before it has already taken.

`statistics` is (4, channels) float32: the slope and the offset that normalise the maps, and the
mean and the inverse deviation that those come from.
"""

import numpy as np

from evo_nas.kernels.cpu.cache import cached
from evo_nas.kernels.cpu.parallel import Kernel
from evo_nas.kernels.cpu.simd import (
    LANES,
    Array,
    inlined,
    load,
    share,
    store,
    zero_pixel,
)
from evo_nas.kernels.cpu.tiles import move_moments, new_moments

SLOPE, OFFSET, MEAN, INVERSE_STD = range(4)


@cached
def statistics_of(
    sums: Array,
    count: int,
    eps: float,
    weight: Array,
    bias: Array,
    momentum: float,
    means: Array,
    variances: Array,
) -> Array:
    """With a `count` of zero it uses the running `means` and `variances`.

    Otherwise it updates them, unless they are empty.
    """
    statistics = np.empty((4, len(weight)), np.float32)
    for channel in range(len(weight)):
        if count:
            mean = sums[:, channel, 0].sum() / count
            variance = max(sums[:, channel, 1].sum() / count - mean * mean, 0.0)
            if len(means):
                means[channel] += momentum * (mean - means[channel])
                unbiased = variance * count / (count - 1)
                variances[channel] += momentum * (unbiased - variances[channel])
        else:
            mean, variance = means[channel], variances[channel]
        statistics[INVERSE_STD, channel] = inverse_std = 1 / np.sqrt(variance + eps)
        statistics[SLOPE, channel] = slope = weight[channel] * inverse_std
        statistics[OFFSET, channel], statistics[MEAN, channel] = bias[channel] - mean * slope, mean
    return statistics


@inlined
def add_gradient_sums(
    maps: Array, grad: Array, at: int, width: int, mean: float, keep: Array, to: Array, channel: int
) -> None:
    total = products = zero_pixel()
    for x in range(at, at + width):
        value = load(grad, x)
        total, products = total + value, products + value * (load(maps, x) - mean)
    second = len(to) // (2 * LANES) + channel
    store(to, channel, load(to, channel) + total * keep)
    store(to, second, load(to, second) + products * keep)


@Kernel
def gradient_sums(
    worker: int, workers: int, maps: Array, statistics: Array, keep: Array, grad: Array, sums: Array
) -> None:
    """Add the sums of keep * grad, and of that times maps - mean, to (workers, channels, 2)."""
    blocks, height, channels, width, _ = maps.shape
    moments, lines = new_moments(channels), share(worker, workers, blocks * height)
    for line in lines:
        factor = load(keep, line // height)
        for channel in range(channels):
            at, mean = (line * channels + channel) * width, statistics[MEAN, channel]
            add_gradient_sums(maps, grad, at, width, mean, factor, moments, channel)
        if (line + 1) % height == 0 or line + 1 == lines.stop:
            move_moments(moments, sums[worker])


@cached
def gradients(sums: Array, statistics: Array, count: int) -> tuple[Array, Array, Array, Array]:
    """The input's gradient is a sum of two SCALED terms: of the output's, and of the input itself.

    This returns the slopes and offsets of each, and the gradients of the weight and the bias.
    """
    channels, value_share = statistics.shape[1], 1 / count if count else 0.0
    of_grad, of_maps = np.zeros((2, channels), np.float32), np.empty((2, channels), np.float32)
    grad_weight, grad_bias = np.empty(channels, np.float32), np.empty(channels, np.float32)
    for channel in range(channels):
        total, products = sums[:, channel, 0].sum(), sums[:, channel, 1].sum()
        scale, inverse_std = statistics[SLOPE, channel], statistics[INVERSE_STD, channel]
        slope = -scale * inverse_std * inverse_std * products * value_share
        of_grad[SLOPE, channel], of_maps[SLOPE, channel] = scale, slope
        of_maps[OFFSET, channel] = -scale * total * value_share - slope * statistics[MEAN, channel]
        grad_weight[channel], grad_bias[channel] = products * inverse_std, total
    return of_grad, of_maps, grad_weight, grad_bias
