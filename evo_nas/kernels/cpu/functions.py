"""The Numba kernels as autograd functions."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from evo_nas.kernels.cpu import dense, norm, pointwise, separable, windows
from evo_nas.kernels.cpu.buffers import new_maps
from evo_nas.kernels.cpu.simd import LANES, Array

_ABSENT = np.empty((0, 0, 0, 0, LANES), np.float32)
_RELU, _NO_RELU = 0.0, -math.inf


def _array(tensor: Tensor | None) -> Array:
    return _ABSENT if tensor is None else tensor.contiguous().numpy(force=True)


def _box_filter(maps: Tensor, keep: Array, addend: Tensor | None) -> Tensor:
    out = new_maps(*maps.shape)
    windows.average_pool(_array(maps), keep, _array(addend), out.numpy(), torch.get_num_threads())
    return out


class AveragePool(Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, addend: Tensor | None, keep: Array) -> Tensor:
        ctx.keep = keep
        return _box_filter(maps, keep, addend)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _box_filter(grad, ctx.keep, None), grad if ctx.needs_input_grad[1] else None, None


class MaxPool(Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, addend: Tensor | None, keep: Array) -> Tensor:
        ctx.save_for_backward(maps)
        ctx.keep = keep
        out = new_maps(*maps.shape)
        windows.max_pool(_array(maps), keep, _array(addend), out.numpy(), torch.get_num_threads())
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (maps,) = ctx.saved_tensors
        grad_maps = new_maps(*maps.shape)
        windows.max_pool_backward(
            _array(maps), ctx.keep, _array(grad), grad_maps.numpy(), torch.get_num_threads()
        )
        return grad_maps, grad if ctx.needs_input_grad[1] else None, None


class Halve(Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor) -> Tensor:
        blocks, channels, height, width, _ = ctx.shape = maps.shape
        out = new_maps(blocks, channels, (height + 1) // 2, (width + 1) // 2, LANES)
        windows.halve(_array(maps), out.numpy(), False, torch.get_num_threads())
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        grad_maps = new_maps(*ctx.shape)
        windows.halve(grad_maps.numpy(), _array(grad), True, torch.get_num_threads())
        return grad_maps


class _Statistics(NamedTuple):
    """What one BatchNorm made of one batch. `value_share` is as in `norm.gradient_terms`."""

    moments: Array
    affine: Array
    eps: float
    value_share: float

    def gradients(self, sums: Array, scale: Tensor) -> tuple[Array, Tensor, Tensor]:
        terms, grad_scale, grad_bias = norm.gradient_terms(
            sums, self.moments, self.eps, _array(scale), self.value_share
        )
        return terms, torch.from_numpy(grad_scale), torch.from_numpy(grad_bias)


def _new_sums(channels: int) -> Array:
    return np.zeros((torch.get_num_threads(), channels, 2))


def _statistics(
    layer: nn.BatchNorm2d, scale: Tensor, bias: Tensor, sums: Array, count: int
) -> _Statistics:
    if layer.training or not layer.track_running_stats:
        moments, value_share = norm.batch_moments(sums, count), 1 / count
        if layer.track_running_stats:
            running = _array(layer.running_mean), _array(layer.running_var)
            norm.track_moments(moments, count, layer.momentum, *running)
    else:
        moments, value_share = (
            np.stack([_array(layer.running_mean), _array(layer.running_var)]),
            0.0,
        )
    affine = norm.as_affine(moments, layer.eps, _array(scale), _array(bias))
    return _Statistics(moments, affine, layer.eps, value_share)


def _normalised(
    raw: Tensor, statistics: _Statistics, keep: Array, addend: Tensor | None, in_place: bool
) -> Tensor:
    out, workers = raw if in_place else new_maps(*raw.shape), torch.get_num_threads()
    norm.normalise(raw.numpy(), statistics.affine, keep, _array(addend), out.numpy(), workers)
    return out


def _gradient_sums(raw: Tensor, statistics: _Statistics, keep: Array, grad: Array) -> Array:
    sums = _new_sums(raw.shape[1])
    norm.gradient_sums(_array(raw), statistics.moments, keep, grad, sums)
    return sums


def _convolution_backward(
    maps: Tensor, weight: Tensor, floor: float, stride: int | None, *from_norm: Array
) -> tuple[Tensor | None, Tensor]:
    """`from_norm` is the raw output, the normalised one's gradient, `keep` and the terms."""
    grad_maps = new_maps(*maps.shape) if maps.requires_grad or not stride else None
    by_worker = np.empty((torch.get_num_threads(), *weight.shape), np.float32)
    source, targets = (_array(maps), _array(weight), floor), (_array(grad_maps), by_worker)
    if stride:
        dense.dense_backward(*source, stride, *from_norm, *targets)
    else:
        pointwise.pointwise_backward(*source, *from_norm, *targets)
    return grad_maps, torch.from_numpy(np.add.reduce(by_worker))


class Merge(NamedTuple):
    """How a result leaves an op: each lane's factor, and whether a backward pass may follow."""

    keep: Array
    images: int
    for_backward: bool


class ConvolutionNorm(Function):
    """addend + keep * BatchNorm(convolution). `operands` is maps, then weights.

    With a `stride` it is one 3 x 3 convolution, and with none the sum of 1 x 1 convolutions.
    """

    @staticmethod
    def forward(
        ctx: Any,
        options: tuple[Merge, nn.BatchNorm2d, bool, int | None],
        addend: Tensor | None,
        scale: Tensor,
        bias: Tensor,
        *operands: Tensor,
    ) -> Tensor:
        (keep, images, for_backward), layer, relu, stride = options
        inputs, weights = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        blocks, _, height, width, _ = inputs[0].shape
        channels, floor = scale.shape[0], _RELU if relu else _NO_RELU
        if stride:
            height, width = -(-height // stride), -(-width // stride)
        raw = new_maps(blocks, channels, height, width, LANES)
        for index, (maps, weight) in enumerate(zip(inputs, weights, strict=True)):
            source, sums = (_array(maps), _array(weight), floor), _new_sums(channels)
            if stride:
                dense.dense(*source, stride, raw.numpy(), sums)
            else:
                pointwise.pointwise(*source, index > 0, raw.numpy(), sums)
        statistics = _statistics(layer, scale, bias, sums, images * height * width)
        ctx.save_for_backward(raw, scale, *operands)
        ctx.rest = statistics, keep, floor, stride
        return _normalised(raw, statistics, keep, addend, not for_backward)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (raw, scale, *operands), (statistics, keep, floor, stride) = ctx.saved_tensors, ctx.rest
        inputs, weights = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        upstream = _array(grad)
        sums = _gradient_sums(raw, statistics, keep, upstream)
        terms, *grad_norm = statistics.gradients(sums, scale)
        pairs = [
            _convolution_backward(maps, weight, floor, stride, _array(raw), upstream, keep, terms)
            for maps, weight in zip(inputs, weights, strict=True)
        ]
        grad_inputs, grad_weights = zip(*pairs, strict=True)
        grad_addend = grad if ctx.needs_input_grad[1] else None
        return None, grad_addend, *grad_norm, *grad_inputs, *grad_weights


@lru_cache
def _no_norm(channels: int) -> _Statistics:
    moments = np.stack([np.zeros(channels, np.float32), np.ones(channels, np.float32)])
    return _Statistics(moments, moments[::-1].copy(), 0.0, 0.0)


class Separable(Function):
    """Both halves of a separable convolution. The first one's normalised maps are never stored.

    `weights` is, for each half: the depthwise filters, the matrix, and BatchNorm's scale and bias.
    """

    @staticmethod
    def forward(
        ctx: Any,
        options: tuple[Merge, Array, nn.BatchNorm2d, nn.BatchNorm2d],
        addend: Tensor | None,
        maps: Tensor,
        *weights: Tensor,
    ) -> Tensor:
        (keep, images, for_backward), present, *layers = options
        shape, kept = maps.shape, [maps]
        steps = [_no_norm(shape[1])]
        for layer, (filters, matrix, scale, bias) in zip(
            layers, (weights[:4], weights[4:]), strict=True
        ):
            middle, raw = new_maps(*shape) if for_backward else None, new_maps(*shape)
            source, sums = (_array(maps), steps[-1].affine, present), _new_sums(shape[1])
            separable.separable(
                *source, _array(filters), _array(matrix), _array(middle), raw.numpy(), sums
            )
            steps.append(_statistics(layer, scale, bias, sums, images * shape[2] * shape[3]))
            kept += [] if middle is None else [middle, raw]
            maps = raw
        ctx.save_for_backward(*weights, *kept)
        ctx.rest = steps, keep, present
        return _normalised(raw, steps[-1], keep, addend, not for_backward)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved, (steps, keep, present) = ctx.saved_tensors, ctx.rest
        grad_addend, upstream = grad if ctx.needs_input_grad[1] else None, _array(grad)
        sums = _gradient_sums(saved[-1], steps[-1], keep, upstream)
        grad_weights: list[Tensor] = []
        for half in (1, 0):
            filters, matrix, scale, _ = saved[4 * half : 4 * half + 4]
            maps, middle, raw = saved[8 + 2 * half : 11 + 2 * half]
            terms, *grad_norm = steps[half + 1].gradients(sums, scale)
            grad_middle, grad_matrix = _convolution_backward(
                middle, matrix, _NO_RELU, None, _array(raw), upstream, keep, terms
            )
            grad, sums = new_maps(*maps.shape), _new_sums(maps.shape[1])
            by_block = np.empty((maps.shape[0], *filters.shape), np.float32)
            source = (
                _array(maps),
                steps[half].affine,
                present,
                steps[half].moments[0],
                _array(filters),
            )
            upstream, keep = grad.numpy(), present
            separable.depthwise_backward(*source, _array(grad_middle), upstream, by_block, sums)
            grad_weights[:0] = torch.from_numpy(np.add.reduce(by_block)), grad_matrix, *grad_norm
        return None, grad_addend, grad, *grad_weights
