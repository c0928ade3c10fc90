"""BatchNorm, from the sums that the convolution before it has already taken.

`moments` is (2, channels) float32: the mean and the biased variance that normalise the maps.
"""

import numpy as np
from numba import prange

from evo_nas.kernels.cpu.simd import (
    Array,
    kernel,
    load,
    serial_kernel,
    share,
    store,
    sum_lanes,
    zero_pixel,
)


@serial_kernel
def batch_moments(sums: Array, count: int) -> Array:
    moments = np.empty((2, sums.shape[1]), np.float32)
    for channel in range(sums.shape[1]):
        mean = sums[:, channel, 0].sum() / count
        moments[0, channel] = mean
        moments[1, channel] = max(sums[:, channel, 1].sum() / count - mean * mean, 0.0)
    return moments


@serial_kernel
def track_moments(moments: Array, count: int, momentum: float, mean: Array, var: Array) -> None:
    for channel in range(len(mean)):
        mean[channel] += momentum * (moments[0, channel] - mean[channel])
        var[channel] += momentum * (moments[1, channel] * count / (count - 1) - var[channel])


@serial_kernel
def as_affine(moments: Array, eps: float, weight: Array, bias: Array) -> Array:
    """BatchNorm as (2, channels): a slope and an offset."""
    affine = np.empty_like(moments)
    for channel in range(len(weight)):
        affine[0, channel] = slope = weight[channel] / np.sqrt(moments[1, channel] + eps)
        affine[1, channel] = bias[channel] - moments[0, channel] * slope
    return affine


@kernel
def normalise(
    maps: Array, affine: Array, keep: Array, addend: Array, out: Array, workers: int
) -> None:
    """out = addend + keep * BatchNorm(maps). `out` may be `maps`; an empty `addend` means zero."""
    for worker in prange(workers):
        blocks, channels, height, width, _ = maps.shape
        for plane in share(worker, workers, blocks * channels):
            channel, factor = plane % channels, load(keep, plane // channels)
            slope, offset = factor * affine[0, channel], factor * affine[1, channel]
            for at in range(plane * height * width, (plane + 1) * height * width):
                value = load(maps, at) * slope + offset
                store(out, at, value + load(addend, at) if addend.size else value)


@kernel
def gradient_sums(maps: Array, moments: Array, keep: Array, grad: Array, sums: Array) -> None:
    """Add the sums of keep * grad, and of that times maps - mean, to (workers, channels, 2)."""
    for worker in prange(len(sums)):
        blocks, channels, height, width, _ = maps.shape
        for plane in share(worker, len(sums), blocks * channels):
            channel, factor = plane % channels, load(keep, plane // channels)
            mean = moments[0, channel]
            total = products = zero_pixel()
            for at in range(plane * height * width, (plane + 1) * height * width):
                value = load(grad, at)
                total, products = total + value, products + value * (load(maps, at) - mean)
            sums[worker, channel, 0] += sum_lanes(total * factor)
            sums[worker, channel, 1] += sum_lanes(products * factor)


@serial_kernel
def gradient_terms(
    sums: Array, moments: Array, eps: float, weight: Array, value_share: float
) -> tuple[Array, Array, Array]:
    """The terms (a, b, c) of each channel, and the gradients of the weight and the bias.

    The input's gradient is a * keep * grad + b * input + c. `value_share` is what one value counts
    for in the moments: zero where they are running ones.
    """
    terms = np.empty((len(weight), 3), np.float32)
    grad_weight, grad_bias = np.empty_like(weight), np.empty_like(weight)
    for channel in range(len(weight)):
        total, products = sums[:, channel, 0].sum(), sums[:, channel, 1].sum()
        inverse_std = 1 / np.sqrt(moments[1, channel] + eps)
        scale = weight[channel] * inverse_std
        slope = -scale * inverse_std * inverse_std * products * value_share
        terms[channel, 0], terms[channel, 1] = scale, slope
        terms[channel, 2] = -scale * total * value_share - slope * moments[0, channel]
        grad_weight[channel], grad_bias[channel] = products * inverse_std, total
    return terms, grad_weight, grad_bias
