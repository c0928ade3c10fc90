"""The network around the cells, and the terms in which its cost is counted."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

STAGES = 3
# Cells cost time and memory by the pixel, so the stem shrinks larger images to about CIFAR's size.
_MOST_CELL_PIXELS = 48 * 48

# For ops that start near the identity: its weight, and the scale and the mean of their output.
_IDENTITY_GAIN, _QUIET_SCALE, _QUIET_MEAN = 2.0, 0.3, 0.4

type NormFactory = Callable[[int], nn.BatchNorm2d]


def new_weight(*shape: int) -> nn.Parameter:
    weight = torch.empty(shape)
    bound = weight[0].numel() ** -0.5
    return nn.Parameter(weight.uniform_(-bound, bound))


def lean_to_identity(filters: Tensor) -> None:
    """`filters` is (out, in, taps), where `in` is `out`, or 1 for a depthwise convolution."""
    channels = torch.arange(len(filters))
    filters[channels, channels % filters.shape[1], filters.shape[2] // 2] += _IDENTITY_GAIN


def quieten(norm: nn.BatchNorm2d) -> None:
    """A small output drowns no skip, and a positive one passes the next ReLU almost whole."""
    norm.weight.fill_(_QUIET_SCALE)
    norm.bias.fill_(_QUIET_MEAN)


class Layer(NamedTuple):
    """`copies` of a layer that writes `channels` x `pixels` values.

    Each of its `weights` is used once a pixel. `others` counts BatchNorm's parameters and biases.
    """

    copies: int
    channels: int
    pixels: int
    weights: int = 0
    others: int = 0


class Cost(NamedTuple):
    """For one image. `values` and `layers` stand for memory traffic and for the number of calls."""

    params: int
    macs: int
    values: int
    layers: int

    @classmethod
    def of(cls, layers: Iterable[Layer]) -> Cost:
        params = macs = values = count = 0
        for copies, channels, pixels, weights, others in layers:
            params += copies * (weights + others)
            macs += copies * weights * pixels
            values += copies * channels * pixels
            count += copies
        return cls(params, macs, values, count)


@dataclass(frozen=True)
class Skeleton:
    """Everything but the genotype that builds a network. `input_shape` is (C, H, W)."""

    channels: int
    cells_per_stage: int
    stem_stride: int
    input_shape: tuple[int, int, int]
    classes: int

    @property
    def stem_strides(self) -> list[int]:
        return [2] * (self.stem_stride.bit_length() - 1) or [1]

    def _pixels(self, stride: int) -> int:
        return -(-self.input_shape[1] // stride) * -(-self.input_shape[2] // stride)

    def stages(self) -> list[tuple[int, int]]:
        """The channels and the pixels of each stage's maps."""
        return [
            (self.channels << stage, self._pixels(self.stem_stride << stage))
            for stage in range(STAGES)
        ]

    def layers(self) -> list[Layer]:
        """The stem and the classifier."""
        features = self.channels << (STAGES - 1)
        layers = [Layer(1, self.classes, 1, features * self.classes, self.classes)]
        inputs, stride, width = self.input_shape[0], 1, self.channels
        for step in self.stem_strides:
            stride *= step
            layers.append(Layer(1, width, self._pixels(stride), 9 * inputs * width, 2 * width))
            inputs = width
        return layers


def stem_stride_for(input_shape: tuple[int, int, int]) -> int:
    stride = 1
    while input_shape[1] * input_shape[2] > _MOST_CELL_PIXELS * stride**2:
        stride *= 2
    return stride
