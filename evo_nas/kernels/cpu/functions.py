"""The Numba kernels as autograd functions."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from evo_nas.kernels.cpu import dense, norm, pointwise, windows
from evo_nas.kernels.cpu.buffers import new_maps
from evo_nas.kernels.cpu.simd import LANES, Array

_ABSENT = np.empty((0, 0, 0, 0, LANES), np.float32)
_RELU, _NO_RELU = 0.0, -math.inf


def _array(tensor: Tensor | None) -> Array:
    return _ABSENT if tensor is None else tensor.contiguous().numpy(force=True)


def _depthwise(
    maps: Tensor, weight: Array, floor: float, keep: Array, addend: Tensor | None
) -> Tensor:
    out = new_maps(*maps.shape)
    windows.depthwise(
        _array(maps), weight, floor, keep, _array(addend), out.numpy(), torch.get_num_threads()
    )
    return out


def _box_filter(maps: Tensor, keep: Array, addend: Tensor | None) -> Tensor:
    box = np.full((maps.shape[1], 1, 3, 3), 1 / 9, np.float32)
    return _depthwise(maps, box, _NO_RELU, keep, addend)


class ReluDepthwise(Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, present: Array) -> Tensor:
        ctx.save_for_backward(maps, weight)
        return _depthwise(maps, _array(weight), _RELU, present, None)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight = ctx.saved_tensors
        grad_maps, by_block = (
            new_maps(*maps.shape),
            np.empty((len(maps), *weight.shape), np.float32),
        )
        windows.relu_depthwise_backward(
            _array(maps),
            _array(weight),
            _array(grad),
            grad_maps.numpy(),
            by_block,
            torch.get_num_threads(),
        )
        return grad_maps, torch.from_numpy(by_block.sum(0)), None


class AveragePool(Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, addend: Tensor | None, keep: Array) -> Tensor:
        ctx.keep = keep
        return _box_filter(maps, keep, addend)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # A symmetric filter is its own transpose.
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


class ConvolutionNorm(Function):
    """addend + keep * BatchNorm(convolution). `operands` is maps, then weights.

    With a `stride` it is one 3 x 3 convolution, and with none the sum of 1 x 1 convolutions.
    """

    @staticmethod
    def forward(
        ctx: Any,
        addend: Tensor | None,
        scale: Tensor,
        bias: Tensor,
        layer: nn.BatchNorm2d,
        relu: bool,
        stride: int | None,
        keep: Array,
        images: int,
        for_backward: bool,
        *operands: Tensor,
    ) -> Tensor:
        inputs, weights = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        blocks, _, height, width, _ = inputs[0].shape
        workers, floor = torch.get_num_threads(), _RELU if relu else _NO_RELU
        if stride:
            height, width = -(-height // stride), -(-width // stride)
        raw = new_maps(blocks, len(scale), height, width, LANES)
        for index, (maps, weight) in enumerate(zip(inputs, weights, strict=True)):
            sums = np.zeros((workers, len(scale), 2))
            source = _array(maps), _array(weight), floor
            if stride:
                dense.dense(*source, stride, raw.numpy(), sums)
            else:
                pointwise.pointwise(*source, index > 0, raw.numpy(), sums)

        count = images * height * width
        if layer.training or not layer.track_running_stats:
            moments, ctx.value_share = norm.batch_moments(sums, count), 1 / count
            if layer.track_running_stats:
                running = _array(layer.running_mean), _array(layer.running_var)
                norm.track_moments(moments, count, layer.momentum, *running)
        else:
            moments = np.stack([_array(layer.running_mean), _array(layer.running_var)])
            ctx.value_share = 0.0

        out = new_maps(*raw.shape) if for_backward else raw
        norm.normalise(
            raw.numpy(),
            moments,
            layer.eps,
            _array(scale),
            _array(bias),
            keep,
            _array(addend),
            out.numpy(),
            workers,
        )
        ctx.save_for_backward(raw, scale, *operands)
        ctx.moments, ctx.eps, ctx.keep, ctx.floor = moments, layer.eps, keep, floor
        ctx.stride = stride
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        raw, scale, *operands = ctx.saved_tensors
        inputs, weights = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        workers, raw_array, grad_array = torch.get_num_threads(), _array(raw), _array(grad)
        sums = np.zeros((workers, len(scale), 2))
        norm.gradient_sums(raw_array, ctx.moments, ctx.keep, grad_array, sums)
        terms, grad_scale, grad_bias = norm.gradient_terms(
            sums, ctx.moments, ctx.eps, _array(scale), ctx.value_share
        )
        grad_inputs, grad_weights = [], []
        for maps, weight in zip(inputs, weights, strict=True):
            grad_maps = new_maps(*maps.shape) if maps.requires_grad or not ctx.stride else None
            by_worker = np.empty((workers, *weight.shape), np.float32)
            source = _array(maps), _array(weight), ctx.floor
            rest = raw_array, grad_array, ctx.keep, terms, _array(grad_maps), by_worker
            if ctx.stride:
                dense.dense_backward(*source, ctx.stride, *rest)
            else:
                pointwise.pointwise_backward(*source, *rest)
            grad_inputs.append(grad_maps)
            grad_weights.append(torch.from_numpy(by_worker.sum(0)))
        return (
            grad if ctx.needs_input_grad[0] else None,
            torch.from_numpy(grad_scale),
            torch.from_numpy(grad_bias),
            *[None] * 6,
            *grad_inputs,
            *grad_weights,
        )
