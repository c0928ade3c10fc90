"""The DARTS cell space (Liu, Simonyan and Yang, 2019). It would work as well from a user's file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evo_nas.spaces import ops
from evo_nas.spaces.blocks import BlockGenotype, BlockSpace, CellGenotype, branch_key, branches_of
from evo_nas.spaces.cost import Cost, measured
from evo_nas.spaces.ops import Ops
from evo_nas.spaces.skeleton import Skeleton
from evo_nas.spaces.space import Genes, Shape
from evo_nas.spaces.tactics import Tactics


def dilated(channels: int, size: int, stride: int = 1) -> nn.Module:
    depthwise = ops.convolution(channels, channels, size, stride, dilation=2, groups=channels)
    pointwise = ops.convolution(channels, channels)
    return nn.Sequential(nn.ReLU(), depthwise, pointwise, nn.BatchNorm2d(channels))


class FactorisedReduction(nn.Module):
    """Two 1 x 1 convolutions of stride 2, a pixel apart."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.even = ops.convolution(inputs, outputs // 2, stride=2)
        self.odd = ops.convolution(inputs, outputs // 2, stride=2)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        maps = F.relu(maps)
        return self.norm(torch.cat([self.even(maps), self.odd(F.pad(maps, (-1, 1, -1, 1)))], 1))


def skip(channels: int, stride: int = 1) -> nn.Module:
    return nn.Identity() if stride == 1 else FactorisedReduction(channels, channels)


def entry(shape: Shape, width: int, shrinks: bool) -> nn.Module:
    return (FactorisedReduction if shrinks else ops.ReluConvNorm)(shape[0], width)


class Cell(nn.Module):
    def __init__(self, entries: list[nn.Module], choices: ops.Choices, reduces: bool) -> None:
        super().__init__()
        self.older, self.newer = entries
        self.ops, self.drop_path, self.reduces = choices, ops.DropPath(), reduces

    def forward(self, older: Tensor, newer: Tensor, genotype: CellGenotype) -> Tensor:
        nodes = [self.older(older), self.newer(newer)]
        for index, block in enumerate(genotype):
            first, second = (
                self.ops.run(branch_key(position, branch), nodes[branch.source], self.drop_path)
                for position, branch in enumerate(block, 2 * index)
            )
            nodes.append(first + second)
        return torch.cat(nodes[2:], 1)


class Cells(nn.ModuleList):
    def forward(self, maps: Tensor, genotype: BlockGenotype) -> Tensor:
        older = newer = maps
        for cell in self:
            older, newer = newer, cell(older, newer, genotype[bool(cell.reduces)])
        return newer


@dataclass(frozen=True)
class Darts(BlockSpace):
    blocks: int = 4
    name: ClassVar[str] = "darts"
    tactics: ClassVar[Tactics] = Tactics(accelerated=False)
    ops: ClassVar[Ops] = {
        "skip_connect": skip,
        "max_pool_3x3": ops.max_pool,
        "avg_pool_3x3": ops.AveragePool,
        **{f"sep_conv_{n}x{n}": partial(ops.SeparableConv, size=n) for n in (3, 5)},
        **{f"dil_conv_{n}x{n}": partial(dilated, size=n) for n in (3, 5)},
    }

    def end_widths(self, layout: Skeleton, genotype: BlockGenotype | None) -> tuple[int, int]:
        blocks = len(genotype.normal) if genotype else self.blocks
        return 3 * layout.channels, blocks * layout.stages()[-1][0]

    def canonical(self, genes: Sequence[int]) -> Genes:
        """A block reads two different nodes."""
        moved, choices = list(genes), self.choices
        for at in range(2, len(genes), 4):
            moved[at] = (genes[at] + (genes[at] == genes[at - 2])) % choices[at]
        return tuple(moved)

    def _op(self, name: str, width: int, stride: int) -> nn.Module:
        return self.ops[name](width, stride=stride)

    def _places(
        self, layout: Skeleton, genotype: Any
    ) -> Iterator[tuple[list[Any], Shape, Any, bool]]:
        """For each cell: its entries' arguments, its nodes' shape, its blocks and its kind."""
        older = newer = (3 * layout.channels, *layout.stages()[0][1:])
        shrinks = False
        for stage, shape in enumerate(layout.stages()):
            for reduces in [True] * bool(stage) + [False] * layout.cells_per_stage:
                cell = genotype and genotype[reduces]
                yield [(older, shape[0], shrinks), (newer, shape[0], False)], shape, cell, reduces
                blocks = len(cell) if cell else self.blocks
                older, newer, shrinks = newer, (blocks * shape[0], *shape[1:]), reduces

    def cells(self, skeleton: Skeleton, genotype: BlockGenotype | None) -> nn.Module:
        cells = Cells()
        for entries, (width, *_), cell, reduces in self._places(skeleton, genotype):
            held = self.held(cell).items()
            choices = {key: self._op(op, width, 1 + (reduces and at < 2)) for key, (at, op) in held}
            cells.append(Cell([entry(*each) for each in entries], ops.Choices(choices), reduces))
        return cells

    def parts(self, skeleton: Skeleton, genotype: BlockGenotype) -> Iterator[tuple[int, Cost]]:
        for entries, shape, cell, reduces in self._places(skeleton, genotype):
            yield from ((1, measured(each[0], entry, *each)) for each in entries)
            for source, op in branches_of(cell):
                read = (shape[0], *entries[1][0][1:]) if source < 2 else shape
                yield 1, measured(read, self._op, op, shape[0], 1 + (reduces and source < 2))

    def draw(self, genotype: BlockGenotype) -> Any:
        from evo_nas.spaces.drawing import draw_blocks

        return draw_blocks(genotype, lambda cell: range(2, 2 + len(cell)), residual=False)
