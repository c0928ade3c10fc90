"""A backbone in plain data, which needs neither timm nor its weights, and the cutting of it."""

import math
import operator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Literal

from pydantic import PositiveFloat, PositiveInt

type Activation = Literal["none", "relu", "relu6", "hard_swish", "silu"]

# The activations that a runtime cannot fuse into the convolution before them.
SMOOTH = "hard_swish", "silu"


@dataclass(frozen=True)
class Conv:
    """A convolution, its BatchNorm and its activation."""

    inputs: PositiveInt
    outputs: PositiveInt
    kernel: PositiveInt
    stride: PositiveInt
    depthwise: bool
    activation: Activation = "none"
    epsilon: PositiveFloat = 1e-5

    @property
    def weight_shape(self) -> tuple[int, int, int, int]:
        return self.outputs, 1 if self.depthwise else self.inputs, self.kernel, self.kernel


@dataclass(frozen=True)
class Gate:
    """Squeeze-and-excitation, on the input of a block's last convolution."""

    squeezed: PositiveInt
    activation: Activation
    hard: bool


@dataclass(frozen=True)
class Block:
    """Convolutions in a row. The channels between the first dense one and the last are hidden."""

    convs: tuple[Conv, ...]
    gate: Gate | None = None
    residual: bool = False
    # What a ResNet does to the block's input before the sum, and to the sum.
    shortcut: Conv | None = None
    activation: Activation = "none"
    max_pool: bool = False

    @property
    def hidden(self) -> range:
        """The convolutions that write hidden channels."""
        dense = [index for index, conv in enumerate(self.convs) if not conv.depthwise]
        return range(dense[0], dense[-1]) if dense else range(0)

    @property
    def stride(self) -> int:
        return math.prod(conv.stride for conv in self.convs) * (2 if self.max_pool else 1)

    @property
    def skippable(self) -> bool:
        return self.residual and not self.shortcut

    def as_last(self) -> Block:
        """The classifier reads the hidden channels, which are many, and not their projection."""
        return Block(self.convs[: self.hidden.stop]) if self.hidden else self

    def cut(self, width: int, gate: bool, relu: bool, kernel: int, last: bool) -> Block:
        """`width` is that of the hidden channels, or of the output if a last block has none."""
        narrowed = self.hidden or range(len(self.convs) * last)
        convs = tuple(
            replace(
                conv,
                inputs=width if index - 1 in narrowed else conv.inputs,
                outputs=width if index in narrowed else conv.outputs,
                kernel=min(kernel, conv.kernel) if conv.depthwise else conv.kernel,
                activation="relu" if relu and conv.activation in SMOOTH else conv.activation,
            )
            for index, conv in enumerate(self.convs)
        )
        block = replace(self, convs=convs, gate=self.gate if gate else None)
        return block.as_last() if last else block


@dataclass(frozen=True)
class Backbone:
    """The first block is the stem. The last is one convolution, or nothing in a ResNet."""

    name: str
    licence: str
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    blocks: tuple[Block, ...]

    @property
    def early(self) -> int:
        """How many blocks write maps of at least an eighth of the image's side."""
        strides = accumulate((block.stride for block in self.blocks), operator.mul)
        return sum(stride <= 8 for stride in strides)
