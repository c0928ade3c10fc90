"""The convolution kernels as operations on `Maps`, each with its BatchNorm and its gradient."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from evo_nas.kernels.cpu import dense, depthwise, norm, pointwise, separable, winograd
from evo_nas.kernels.cpu.buffers import new_maps
from evo_nas.kernels.cpu.maps import Gradients, Maps, Term, table, term
from evo_nas.kernels.cpu.simd import LANES, Array

_ABSENT = np.empty((0, 0, 0, 0, LANES), np.float32)
_UNTRACKED = np.empty(0, np.float32)


class Norm(NamedTuple):
    """The arguments of torch's `batch_norm`."""

    scale: Tensor
    bias: Tensor
    means: Tensor | None
    variances: Tensor | None
    from_batch: bool
    momentum: float
    eps: float


class Convolved(NamedTuple):
    """`backward` takes the table of the gradient of `values`."""

    values: Array
    sums: Array
    backward: Callable[[Array], Gradients]
    inputs: Sequence[Maps]
    weights: Sequence[Tensor]

    def as_it_is(self) -> Maps:
        backward = self.backward
        return Maps(
            [term(self.values)], lambda grad: backward(table([grad])), self.inputs, self.weights
        )

    def normalised(self, layer: Norm, images: int, present: Array) -> Callable[[Array], Maps]:
        """`present` is 1 in the lanes that hold an image, and `keep` scales each lane's result."""
        values, sums, convolution_backward, inputs, weights = self
        scale, bias, means, variances, from_batch, momentum, eps = layer
        count = images * values.shape[1] * values.shape[3] if from_batch else 0
        running = (_UNTRACKED if each is None else _array(each) for each in (means, variances))
        statistics = norm.statistics_of(
            sums, count, eps, _array(scale), _array(bias), float(momentum), *running
        )

        def backward(keep: Array, grad: Term) -> Gradients:
            if (sums := grad.sums) is None:
                sums = _new_sums(values)
                norm.gradient_sums(values, statistics, keep, grad.values, sums)
            of_grad, of_values, grad_scale, grad_bias = norm.gradients(sums, statistics, count)
            terms = [
                term(grad.values, keep=keep, extra=of_grad),
                term(values, keep=present, extra=of_values),
            ]
            of_inputs, of_weights = convolution_backward(table(terms))
            return of_inputs, [*of_weights, *map(torch.from_numpy, (grad_scale, grad_bias))]

        def scaled(keep: Array) -> Maps:
            result = term(values, keep=keep, extra=statistics)
            return Maps([result], partial(backward, keep), inputs, (*weights, scale, bias))

        return scaled


def _array(tensor: Tensor) -> Array:
    return tensor.detach().contiguous().numpy()


def _matrix(weight: Tensor) -> Array:
    return _array(weight).reshape(weight.shape[0], -1)


def _floor(relu: bool) -> float:
    return 0.0 if relu else -math.inf


def _new_sums(maps: Array) -> Array:
    return np.zeros((torch.get_num_threads(), maps.shape[2], 2))


def _by_worker(weight: Array) -> Array:
    return np.empty((torch.get_num_threads(), *weight.shape), np.float32)


def _total(by_worker: Array, weight: Tensor) -> Tensor:
    return torch.from_numpy(np.add.reduce(by_worker).reshape(weight.shape))


def convolve_pointwise(inputs: Sequence[Maps], weight: Tensor, relu: bool) -> Convolved:
    blocks, height, _, width, _ = shape = inputs[0].shape
    terms, matrix = [maps.terms for maps in inputs], _matrix(weight)
    out = new_maps(blocks, height, len(matrix), width, LANES)
    pointwise.pointwise(table(*terms), matrix, _floor(relu), out, sums := _new_sums(out))

    def backward(grad: Array) -> Gradients:
        grads, by_worker = [term(new_maps(*shape)) for _ in terms], _by_worker(matrix)
        addresses = np.array([each.row[1] for each in grads])
        pointwise.pointwise_backward(
            table(*terms), matrix, _floor(relu), grad, grads[0].values, addresses, by_worker
        )
        return grads, [_total(by_worker, weight)]

    return Convolved(out, sums, backward, inputs, [weight])


def convolve_dense(maps: Maps, weight: Tensor, relu: bool, stride: int) -> Convolved:
    blocks, height, channels, width, _ = shape = maps.shape
    terms, matrix, needed = maps.as_one_term(), _matrix(weight), maps.requires_grad
    out = new_maps(blocks, -(-height // stride), len(matrix), -(-width // stride), LANES)
    in_patches = stride == 1 and winograd.pays(height, width, channels, len(matrix))

    def operands() -> tuple[Any, ...]:
        if in_patches:
            room = winograd.new_room(max(channels, len(matrix)), width)
            return table(terms), matrix, _floor(relu), room
        return table(terms), matrix, _floor(relu), (blocks, height, width), stride

    (winograd.winograd if in_patches else dense.dense)(*operands(), out, sums := _new_sums(out))

    def backward(grad: Array) -> Gradients:
        grad_maps = new_maps(*shape) if needed or in_patches else _ABSENT
        kernel = winograd.winograd_backward if in_patches else dense.dense_backward
        kernel(*operands(), grad, grad_maps, by_worker := _by_worker(matrix))
        return [term(grad_maps)], [_total(by_worker, weight)]

    return Convolved(out, sums, backward, [maps], [weight])


def convolve_depthwise(
    maps: Maps, filters: Tensor, relu: bool, stride: int, inner: bool
) -> Convolved:
    """`inner` is as in `convolve_separable`."""
    blocks, height, channels, width, _ = shape = maps.shape
    terms, taps, floor = maps.as_one_term(), _array(filters), _floor(relu)
    out = new_maps(blocks, -(-height // stride), channels, -(-width // stride), LANES)
    sums = _new_sums(out)
    depthwise.depthwise(table(terms), taps, floor, (height, width, stride), out, sums)

    def backward(grad: Array) -> Gradients:
        grad_maps, by_worker = new_maps(*shape), np.zeros_like(_by_worker(taps))
        sums = _new_sums(grad_maps if inner else _ABSENT)
        depthwise.depthwise_backward(
            table(terms), taps, floor, stride, grad, grad_maps, by_worker, sums
        )
        return [term(grad_maps, sums=sums if inner else None)], [_total(by_worker, filters)]

    return Convolved(out, sums, backward, [maps], [filters])


def convolve_separable(maps: Maps, filters: Tensor, weight: Tensor, inner: bool) -> Convolved:
    """`inner` maps come straight from a BatchNorm, whose gradient needs sums that this takes."""
    terms, taps, matrix = maps.as_one_term(), _array(filters), _matrix(weight)
    out = new_maps(*maps.shape)
    separable.separable(table(terms), taps, matrix, out, sums := _new_sums(out))

    def backward(grad: Array) -> Gradients:
        grad_maps, by_worker = new_maps(*out.shape), (_by_worker(taps), _by_worker(matrix))
        sums = _new_sums(grad_maps if inner else _ABSENT)
        separable.separable_backward(table(terms), taps, matrix, grad, grad_maps, *by_worker, sums)
        return [term(grad_maps, sums=sums if inner else None)], [
            *map(_total, by_worker, (filters, weight), strict=True)
        ]

    return Convolved(out, sums, backward, [maps], [filters, weight])
