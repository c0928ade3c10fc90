"""The layers that cells are made of. An op is any callable from a channel count to a module."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evo_nas.spaces.slices import narrowed

type Ops = Mapping[str, Callable[..., nn.Module]]

# For ops that start near the identity: its weight, and the scale and the mean of their output.
_IDENTITY_GAIN, _QUIET_SCALE, _QUIET_MEAN = 2.0, 0.3, 0.4


def convolution(
    inputs: int, outputs: int, size: int = 1, stride: int = 1, dilation: int = 1, groups: int = 1
) -> nn.Conv2d:
    """Padded to keep the size, and with no bias, as a BatchNorm follows."""
    return nn.Conv2d(inputs, outputs, size, stride, dilation * (size // 2), dilation, groups, False)


class ReluConvNorm(nn.Module):
    def __init__(
        self, inputs: int, outputs: int | None = None, size: int = 1, stride: int = 1
    ) -> None:
        super().__init__()
        self.convolution = convolution(inputs, outputs or inputs, size, stride)
        self.norm = nn.BatchNorm2d(outputs or inputs)

    def forward(self, maps: Tensor) -> Tensor:
        return self.norm(self.convolution(F.relu(maps)))


class SeparableConv(nn.Module):
    """(ReLU, depthwise, pointwise, BatchNorm) twice."""

    def __init__(self, channels: int, size: int, stride: int = 1) -> None:
        super().__init__()
        self.depthwise1 = convolution(channels, channels, size, stride, groups=channels)
        self.pointwise1 = convolution(channels, channels)
        self.depthwise2 = convolution(channels, channels, size, groups=channels)
        self.pointwise2 = convolution(channels, channels)
        self.norm1, self.norm2 = nn.BatchNorm2d(channels), nn.BatchNorm2d(channels)

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.norm1(self.pointwise1(self.depthwise1(F.relu(maps))))
        return self.norm2(self.pointwise2(self.depthwise2(F.relu(maps))))


class AveragePool(nn.Module):
    """Of 3 x 3 windows."""

    def __init__(self, channels: int, stride: int = 1, count_padding: bool = False) -> None:
        super().__init__()
        self.stride, self.count_padding = stride, count_padding

    def forward(self, maps: Tensor) -> Tensor:
        if not maps.is_cuda:
            return F.avg_pool2d(maps, 3, self.stride, 1, count_include_pad=self.count_padding)
        # With padding=1, some releases give a wrong gradient on CUDA (torch issue 188344).
        pooled = self._over_zeros(maps)
        return (
            pooled
            if self.count_padding
            else pooled / self._over_zeros(maps.new_ones(1, *maps.shape[2:]))
        )

    def _over_zeros(self, maps: Tensor) -> Tensor:
        return F.avg_pool2d(F.pad(maps, (1, 1, 1, 1)), 3, self.stride)


def max_pool(channels: int, stride: int = 1) -> nn.Module:
    return nn.MaxPool2d(3, stride, 1)


def halve(maps: Tensor) -> Tensor:
    """Average 2 x 2 windows, rounding odd sizes up."""
    if not torch.compiler.is_compiling():
        return F.avg_pool2d(maps, 2, ceil_mode=True)
    # Compiled, ceil_mode has a wrong gradient (torch issue 198119), and ONNX runtimes disagree
    # about it. The mean of a repeated edge is the same.
    padding = 0, maps.shape[3] % 2, 0, maps.shape[2] % 2
    return F.avg_pool2d(F.pad(maps, padding, "replicate") if any(padding) else maps, 2)


class DropPath(nn.Module):
    """Drops a branch for some of the images. Training sets `p`."""

    p = 0.0

    def forward(self, maps: Tensor) -> Tensor:
        if not (self.training and self.p):
            return maps
        keep = torch.empty(maps.shape[0], 1, 1, 1, dtype=maps.dtype, device=maps.device)
        return maps * keep.bernoulli_(1 - self.p).div_(1 - self.p)


class Choices(nn.ModuleDict):
    """The ops that a cell may run, by name. Drop-path spares its skip connections.

    Each has tensors of its own, never a slice of another op's, so that an op which was not sampled
    has no gradient and the optimiser leaves it alone.
    """

    # What a compiler puts in the place of `op(maps)`.
    training_call: Callable[[nn.Module, Tensor], Tensor] | None = None

    def run(self, name: str, maps: Tensor, drop_path: nn.Module, *narrow: Any) -> Tensor:
        """`narrow` is what builds the op at less than its width, with its arguments."""
        op = self._modules[name]
        assert op is not None
        if type(op) is nn.Identity:
            return maps
        if narrow:
            op = narrowed(op, *narrow)
        elif self.training_call and torch.is_grad_enabled() and any(op.children()):
            return drop_path(self.training_call(op, maps))
        # An accelerator's stand-in for a tensor is quicker if it sees the op whole.
        return drop_path(op(maps) if isinstance(maps, Tensor) else maps.through(op))

    @torch.no_grad()
    def start_near_identity(self) -> None:
        for op in self.values():
            layers = list(op.modules())
            for layer in layers:
                if isinstance(layer, nn.Conv2d) and layer.in_channels == layer.out_channels:
                    channels, inputs, height, width = layer.weight.shape
                    own = torch.arange(channels)
                    layer.weight[own, own % inputs, height // 2, width // 2] += _IDENTITY_GAIN
            # A small output drowns no skip, and a positive one passes the next ReLU almost whole.
            for norm in [each for each in layers if isinstance(each, nn.BatchNorm2d)][-1:]:
                if norm.affine:
                    norm.weight.fill_(_QUIET_SCALE)
                    norm.bias.fill_(_QUIET_MEAN)
