"""Objects that pass for (N, C, H, W) tensors, and collect torch's calls into fused kernels.

A rule returns None for what it does not recognise. The stand-in then becomes a real tensor for
good, and torch does the work. So a rule that is missing costs time, and never changes a result.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from evo_nas.kernels.cpu import convolutions
from evo_nas.kernels.cpu.convolutions import Norm
from evo_nas.kernels.cpu.maps import Maps
from evo_nas.kernels.packed import PackedBatch
from evo_nas.spaces.ops import SeparableConv

_HALVES = [[f"{name}{half}" for name in ("depthwise", "pointwise", "norm")] for half in (1, 2)]


class StandIn:
    device, dtype, is_cuda, ndim = torch.device("cpu"), torch.float32, False, 4
    real: Tensor | None = None

    def __init__(self, batch: PackedBatch) -> None:
        self.batch = batch

    def maps(self) -> Maps | None:
        """Its value, if that needs no further kernel."""
        return None

    def _work_out(self) -> Tensor:
        maps = self.maps()
        assert maps is not None
        return self.batch.unpack(maps).contiguous(memory_format=torch.channels_last)

    def tensor(self) -> Tensor:
        if self.real is None:
            self.real = self._work_out()
        return self.real

    @classmethod
    def __torch_function__(
        cls, function: Any, _: Any, arguments: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        rule, keywords = _RULES.get(function), keywords or {}
        if rule and arguments and (result := rule(*arguments, **keywords)) is not None:
            return result
        arguments, keywords = tree_map_only(StandIn, StandIn.tensor, (arguments, keywords))
        return function(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.tensor(), name)

    def dim(self) -> int:
        return self.ndim

    @property
    def shape(self) -> Sequence[int]:
        if (maps := _packed(self)) is None:
            return self.tensor().shape
        _, height, channels, width, _ = maps.shape
        return self.batch.images, channels, height, width

    def __getitem__(self, index: Any) -> Tensor:
        return self.tensor()[index]

    def through(self, op: nn.Module) -> Any:
        """`op(self)`. On small maps, a separable op's eight calls into torch would show."""
        if type(op) is not SeparableConv:
            return op(self)
        layers, maps = op._modules, self
        for names in _HALVES:
            maps = _half_separable(maps, *map(layers.__getitem__, names))
        return maps

    def __add__(self, other: Any) -> Any:
        first, second = _packed(self), _packed(other)
        if first and second and first.shape == second.shape:
            return Packed(self.batch, first + second)
        return self.tensor() + other

    def __mul__(self, other: Any) -> Any:
        return self.tensor() * other


class Packed(StandIn):
    """`make(keep)` gives the maps with each image scaled, as drop-path does, at no cost."""

    def __init__(
        self,
        batch: PackedBatch,
        maps: Maps | None = None,
        make: Callable[[Tensor | None], Maps] | None = None,
        normalised: bool = False,
    ) -> None:
        self.batch, self._maps, self._make, self.normalised = batch, maps, make, normalised

    def maps(self) -> Maps | None:
        if self._maps is None and self._make:
            self._maps = self._make(None)
        return self._maps

    def __mul__(self, other: Any) -> Any:
        by_image = isinstance(other, Tensor) and other.shape == (self.batch.images, 1, 1, 1)
        if (
            by_image
            and self._make
            and self.real is None
            and _is_float(other)
            and not other.requires_grad
        ):
            return Packed(self.batch, self._make(other.flatten()))
        return super().__mul__(other)


class Convolved(StandIn):
    def __init__(self, batch: PackedBatch, result: convolutions.Convolved) -> None:
        self.batch, self.result, self._maps = batch, result, None

    def maps(self) -> Maps | None:
        self._maps = self._maps or self.result.as_it_is()  # type: ignore[assignment]
        return self._maps


class Waiting(StandIn):
    """Concatenation, ReLU and a depthwise filter, which a later convolution does as it reads."""

    def __init__(
        self,
        batch: PackedBatch,
        parts: list[Maps],
        rectified: bool,
        normalised: bool = False,
        filters: Tensor | None = None,
    ) -> None:
        self.batch, self.parts, self.rectified = batch, parts, rectified
        self.normalised, self.filters = normalised, filters

    def _work_out(self) -> Tensor:
        maps = torch.cat([Packed(self.batch, part).tensor() for part in self.parts], 1)
        maps = maps.relu() if self.rectified else maps
        if self.filters is None:
            return maps
        return F.conv2d(maps, self.filters, padding="same", groups=len(self.filters))

    def filtered(self, filters: Tensor, stride: int) -> convolutions.Convolved:
        """With no convolution after it."""
        (maps,) = self.parts
        return convolutions.convolve_depthwise(
            maps, filters, self.rectified, stride, self.normalised
        )

    def mean(self, *arguments: Any, **keywords: Any) -> Tensor:
        is_plain = self.real is None and self.filters is None and len(self.parts) == 1
        if is_plain and self.rectified and arguments == ((2, 3),) and not keywords:
            return self.batch.relu_average(self.parts[0])
        return self.tensor().mean(*arguments, **keywords)


def _packed(value: Any) -> Maps | None:
    return value.maps() if isinstance(value, StandIn) and value.real is None else None


def _waiting(value: Any) -> Waiting | None:
    if type(value) is Waiting:
        return value if value.real is None else None
    if maps := _packed(value):
        return Waiting(value.batch, [maps], False, type(value) is Packed and value.normalised)
    return None


def _is_float(tensor: Any) -> bool:
    return isinstance(tensor, Tensor) and tensor.dtype is torch.float32


def _side(size: Any) -> Any:
    """The one number of an option that is the same for height and width."""
    return size[0] if isinstance(size, tuple | list) and size and size[0] == size[-1] else size


def _relu(input: Any, inplace: bool = False) -> StandIn | None:
    if inplace or not (source := _waiting(input)) or source.filters is not None:
        return None
    return Waiting(source.batch, source.parts, True, source.normalised)


def _cat(tensors: Sequence[Any], dim: int = 0) -> StandIn | None:
    parts = [maps for each in tensors if (maps := _packed(each))]
    if dim != 1 or len(parts) < len(tensors) or len({maps.shape for maps in parts}) > 1:
        return None
    return Waiting(tensors[0].batch, parts, False)


def _conv2d(
    input: Any,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> StandIn | None:
    if bias is not None or not _is_float(weight) or not (source := _waiting(input)):
        return None
    batch, parts, relu, stride = source.batch, source.parts, source.rectified, _side(stride)
    (outputs, inputs, size, breadth), channels = weight.shape, len(parts) * parts[0].shape[2]
    # The kernels check no bounds, so a weight that does not fit must be left for torch to refuse.
    if (breadth, _side(padding), _side(dilation), inputs * groups) != (
        size,
        size // 2,
        1,
        channels,
    ):
        return None
    if size == stride == groups == 1:
        if source.filters is None:
            return Convolved(batch, convolutions.convolve_pointwise(parts, weight, relu))
        if outputs == channels:
            fused = convolutions.convolve_separable(
                parts[0], source.filters, weight, source.normalised
            )
            return Convolved(batch, fused)
    elif source.filters is None and len(parts) == 1:
        if relu and stride == 1 and size in (3, 5) and groups == outputs == channels:
            return Waiting(batch, parts, relu, source.normalised, weight)
        if size == 3 and groups == 1 and stride in (1, 2):
            return Convolved(batch, convolutions.convolve_dense(parts[0], weight, relu, stride))
        if size % 2 and groups == outputs == channels and stride in (1, 2):
            return Convolved(batch, source.filtered(weight, stride))
        if size == groups == 1 and stride == 2:
            picked = source.filtered(torch.ones(channels, 1, 1, 1), stride).as_it_is()
            return Convolved(batch, convolutions.convolve_pointwise([picked], weight, False))
    return None


def _batch_norm(
    input: Any,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> StandIn | None:
    if type(input) is Convolved and input.real is None:
        result = input.result
    elif type(input) is Waiting and input.real is None and input.filters is not None:
        result = input.filtered(input.filters, 1)
    elif maps := _packed(input):
        result = convolutions.convolve_pointwise([maps], torch.eye(maps.shape[2]), relu=False)
    else:
        return None
    untracked = training and running_mean is None and running_var is None
    vectors: Any = (weight, bias) if untracked else (weight, bias, running_mean, running_var)
    shape = result.values.shape[2:3]
    for each in vectors:
        if each is None or each.dtype is not torch.float32 or each.shape != shape:
            return None
    norm = Norm(weight, bias, running_mean, running_var, training, momentum, eps)
    return Packed(input.batch, make=input.batch.normalised(result, norm), normalised=True)


def _form(layer: Any) -> Any:
    if type(layer) is not nn.Conv2d or layer._parameters["bias"] is not None:
        return None
    weight: Any = layer._parameters.get("weight")
    return (
        weight.dtype,
        weight.shape,
        layer.groups,
        layer.stride,
        layer.padding,
        layer.dilation,
        layer.padding_mode,
    )


@cache
def _fused_forms(channels: int) -> set[Any]:
    with torch.device("meta"):
        ops = [SeparableConv(channels, size).float() for size in (3, 5)]
    return {(_form(op.depthwise1), _form(op.pointwise1)) for op in ops}


def _half_separable(input: Any, depthwise: Any, pointwise: Any, norm: Any) -> Any:
    maps = _packed(input)
    if not maps or (_form(depthwise), _form(pointwise)) not in _fused_forms(maps.shape[2]):
        return norm(pointwise(depthwise(F.relu(input))))
    weights = depthwise._parameters["weight"], pointwise._parameters["weight"]
    inner = type(input) is Packed and input.normalised
    result = Convolved(input.batch, convolutions.convolve_separable(maps, *weights, inner))
    if type(norm) is nn.BatchNorm2d and norm._buffers["running_mean"] is None:
        scale, bias = norm._parameters.values()
        return _batch_norm(result, None, None, scale, bias, True, 0.0, norm.eps) or norm(result)
    return norm(result)


def _avg_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> StandIn | None:
    if divisor_override or not (maps := _packed(input)):
        return None
    batch, window = input.batch, (_side(kernel_size), _side(stride or kernel_size), _side(padding))
    if window == (3, 1, 1):
        return Packed(batch, make=lambda keep: batch.average_pool(maps, keep, count_include_pad))
    if window == (2, 2, 0) and (ceil_mode or maps.shape[1] % 2 == maps.shape[3] % 2 == 0):
        return Packed(batch, batch.halve(maps))
    return None


def _max_pool2d(
    input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, **_: Any
) -> StandIn | None:
    window = [_side(each) for each in (kernel_size, stride, padding, dilation)]
    if window != [3, 1, 1, 1] or not (maps := _packed(input)):
        return None
    batch = input.batch
    return Packed(batch, make=lambda keep: batch.max_pool(maps, keep))


_RULES: dict[Any, Callable[..., StandIn | None]] = {
    F.relu: _relu,
    torch.cat: _cat,
    F.conv2d: _conv2d,
    F.batch_norm: _batch_norm,
    F.avg_pool2d: _avg_pool2d,
    F.max_pool2d: _max_pool2d,
}


def stand_in(images: Tensor, mean: Tensor, std: Tensor) -> Any:
    """For the images as standardised by (C, 1, 1) statistics."""
    batch = PackedBatch(len(images))
    return Packed(batch, batch.pack(images, mean, std))
