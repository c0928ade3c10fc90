"""NAS-Bench-Macro (Su et al., 2021): eight layers in a row. A genotype has a digit for each."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from evo_nas.errors import InputError
from evo_nas.spaces.cost import Cost, measured, total
from evo_nas.spaces.ops import Choices, DropPath, convolution
from evo_nas.spaces.skeleton import Skeleton, shrunk_copies, stem, stem_stride_for
from evo_nas.spaces.space import Genes, Layout, Need, Proxy, Shape, Space, Task
from evo_nas.spaces.tactics import Tactics

_DEPTHS = 2, 3, 3
# A block's (kernel, expansion), by its digit. 0 is the identity.
_BLOCKS = {"1": (3, 3), "2": (5, 6)}
_OP_NAMES = {"0": "identity", "1": "block_3x3_e3", "2": "block_5x5_e6"}
_STEM_CHANNELS, _HEAD_FACTOR = 32, 40
# The two layers after a stage's first have one shape, so an identity may stand in either place.
_TWINS = 3, 6


def _layer(inputs: int, outputs: int, digit: str) -> nn.Module:
    stride = 1 if inputs == outputs else 2
    if digit not in _BLOCKS:
        halving = convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)
        return nn.Identity() if stride == 1 else nn.Sequential(*halving)
    kernel, expansion = _BLOCKS[digit]
    hidden = expansion * inputs
    return nn.Sequential(
        *(convolution(inputs, hidden), nn.BatchNorm2d(hidden), nn.ReLU()),
        convolution(hidden, hidden, kernel, stride, groups=hidden),
        *(nn.BatchNorm2d(hidden), nn.ReLU(), convolution(hidden, outputs), nn.BatchNorm2d(outputs)),
    )


def _head(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(convolution(inputs, outputs), nn.BatchNorm2d(outputs))


def _shapes(layout: Skeleton) -> list[Shape]:
    """Of each layer's input, and then of the head's."""
    shapes = [layout.stages()[0]]
    for depth in _DEPTHS:
        channels, height, width = shapes[-1]
        shapes += [(2 * channels, -(-height // 2), -(-width // 2))] * depth
    return shapes


class Layers(nn.Module):
    def __init__(self, layout: Skeleton, held: str | None) -> None:
        super().__init__()
        self.widths = widths = [shape[0] for shape in _shapes(layout)]
        self.stem = stem(layout.input_shape[0], layout.channels, layout.stem_stride)
        self.ops, self.drop_path, self.no_noise = Choices(), DropPath(), nn.Identity()
        for at in range(sum(_DEPTHS)):
            for digit in held[at] if held else _OP_NAMES:
                self.ops[f"layer{at}_{digit}"] = _layer(widths[at], widths[at + 1], digit)
        self.features = _HEAD_FACTOR * layout.channels
        self.head = _head(widths[-1], self.features)

    def _run(self, at: int, digit: str, maps: Tensor) -> Tensor:
        if self.widths[at] != self.widths[at + 1]:
            return self.ops.run(f"layer{at}_{digit}", maps, self.no_noise)
        if digit not in _BLOCKS:
            return maps
        return maps + self.ops.run(f"layer{at}_{digit}", maps, self.drop_path)

    def each(self, maps: Tensor, genotypes: Sequence[str]) -> Iterator[Tensor]:
        """In sorted order, neighbours start alike, and those layers run once."""
        trail, last, features = [F.relu(self.stem(maps))], "", {}
        for genotype in sorted({*genotypes}):
            shared = next((at for at, digit in enumerate(last) if digit != genotype[at]), 0)
            del trail[shared + 1 :]
            for at in range(shared, len(genotype)):
                trail.append(self._run(at, genotype[at], trail[-1]))
            last, features[genotype] = genotype, F.relu(self.head(trail[-1])).mean((2, 3))
        return map(features.__getitem__, genotypes)

    def forward(self, maps: Tensor, genotype: str) -> Tensor:
        return next(self.each(maps, [genotype]))


@dataclass(frozen=True)
class NasBenchMacro(Space):
    """A layout's `cells_per_stage` is always 1, as the genotype sets the depth."""

    name: ClassVar[str] = "nasbench_macro"
    layout_type: ClassVar[type[Layout]] = Skeleton
    tactics: ClassVar[Tactics] = Tactics(residual_ops=True)

    @property
    def choices(self) -> list[int]:
        return [len(_OP_NAMES)] * sum(_DEPTHS)

    def canonical(self, genes: Sequence[int]) -> Genes:
        moved = list(genes)
        for at in _TWINS:
            moved[at : at + 2] = sorted(moved[at : at + 2], key=lambda gene: not gene)
        return tuple(moved)

    def decode(self, genes: Sequence[int]) -> str:
        return "".join(map(str, genes))

    def body(self, layout: Skeleton, genotype: Any = None) -> nn.Module:
        return Layers(layout, genotype)

    def cost(self, layout: Skeleton, genotype: str) -> Cost:
        shapes, image, features = (
            _shapes(layout),
            layout.input_shape,
            _HEAD_FACTOR * layout.channels,
        )
        parts = [
            measured(image, stem, image[0], layout.channels, layout.stem_stride),
            measured(shapes[-1], _head, shapes[-1][0], features),
            measured((features,), nn.Linear, features, layout.classes),
        ]
        for before, after, digit in zip(shapes, shapes[1:], genotype, strict=False):
            parts.append(measured(before, _layer, before[0], after[0], digit))
        return total((1, part) for part in parts)

    def layouts(self, task: Task, need: Need, channels: int = _STEM_CHANNELS) -> Sequence[Layout]:
        """The benchmark's accuracies are for one size."""
        shape = task.input_shape
        return [Skeleton(channels, 1, stem_stride_for(shape), shape, task.classes)]

    def proxies(self, layout: Skeleton, channels: int = 0, scale: float = 0) -> Sequence[Proxy]:
        return shrunk_copies(layout, channels, 0, scale)

    def op_shares(self, genotypes: Sequence[str]) -> dict[str, float]:
        counts = Counter("".join(genotypes))
        return {name: counts[digit] / counts.total() for digit, name in _OP_NAMES.items()}

    def to_json(self, genotype: str) -> str:
        return genotype

    def from_json(self, content: Any) -> str:
        if not (isinstance(content, str) and re.fullmatch("[012]{8}", content.strip())):
            raise InputError('genotype must be eight digits from 0 to 2 in quotes, like "21211200"')
        return content.strip()
