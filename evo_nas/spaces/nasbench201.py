"""The NAS-Bench-201 cell space (Dong and Yang, 2020). A genotype has an op for each of EDGES."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor, nn

from evo_nas.errors import InputError
from evo_nas.spaces.cost import Cost, measured
from evo_nas.spaces.ops import AveragePool, Choices, DropPath, Ops, ReluConvNorm, convolution, halve
from evo_nas.spaces.skeleton import CellSpace, Skeleton
from evo_nas.spaces.space import FOR_YOUR_OWN, Genes, Layout, Need, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Genotype = tuple[str, ...]

NODES = 4
EDGES = tuple((source, target) for target in range(1, NODES) for source in range(target))
_STRING = "|{}~0|+|{}~0|{}~1|+|{}~0|{}~1|{}~2|"


def _without_dead_edges(genes: Sequence[int]) -> Genes:
    """An edge is dead if the input does not reach it, or if it does not reach the output."""
    present = [edge for edge, gene in zip(EDGES, genes, strict=True) if gene]
    fed, read = {0}, {NODES - 1}
    for source, target in present:
        if source in fed:
            fed.add(target)
    for source, target in reversed(present):
        if target in read:
            read.add(source)
    return tuple(
        gene if source in fed and target in read else 0
        for (source, target), gene in zip(EDGES, genes, strict=True)
    )


class ResidualReduction(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.shortcut = convolution(channels, 2 * channels)
        self.first = ReluConvNorm(channels, 2 * channels, 3, stride=2)
        self.second = ReluConvNorm(2 * channels, size=3)

    def forward(self, maps: Tensor) -> Tensor:
        return self.second(self.first(maps)) + self.shortcut(halve(maps))


class Cell(nn.Module):
    def __init__(self, ops: Ops, channels: int, held: Genotype | None) -> None:
        super().__init__()
        self.ops, self.drop_path = Choices(), DropPath()
        for edge in range(len(EDGES)):
            for op in [held[edge]] if held else ops:
                self.ops[f"edge{edge}_{op}"] = ops[op](channels)

    def forward(self, maps: Tensor, genotype: Genotype) -> Tensor:
        nodes = {0: maps}
        for edge, ((source, target), op) in enumerate(zip(EDGES, genotype, strict=True)):
            if op != "none":
                result = self.ops.run(f"edge{edge}_{op}", nodes[source], self.drop_path)
                nodes[target] = nodes[target] + result if target in nodes else result
        return nodes[NODES - 1]


class Cells(nn.ModuleList):
    def forward(self, maps: Tensor, genotype: Genotype) -> Tensor:
        for layer in self:
            maps = layer(maps, genotype) if isinstance(layer, Cell) else layer(maps)
        return maps


@dataclass(frozen=True)
class NasBench201(CellSpace):
    name: ClassVar[str] = "nasbench201"
    ops: ClassVar[Ops] = {
        # It is never run.
        "none": nn.Identity,
        "skip_connect": nn.Identity,
        "nor_conv_1x1": ReluConvNorm,
        "nor_conv_3x3": partial(ReluConvNorm, size=3),
        "avg_pool_3x3": AveragePool,
    }

    @property
    def choices(self) -> list[int]:
        return [len(self.ops)] * len(EDGES)

    def smallest(self, layout: Any) -> Genes:
        """The identity."""
        return tuple(int(edge == (0, NODES - 1)) for edge in EDGES)

    def canonical(self, genes: Sequence[int]) -> Genes | None:
        live = _without_dead_edges(genes)
        return live if any(live) else None

    def decode(self, genes: Sequence[int]) -> Genotype:
        return tuple(map(list(self.ops).__getitem__, _without_dead_edges(genes)))

    def ops_in(self, genotype: Genotype) -> Genotype:
        return genotype

    def cells(self, skeleton: Skeleton, genotype: Genotype | None) -> nn.Module:
        layers: list[nn.Module] = []
        for stage, (channels, *_) in enumerate(skeleton.stages()):
            layers += [ResidualReduction(channels // 2)] if stage else []
            layers += [Cell(self.ops, channels, genotype) for _ in range(skeleton.cells_per_stage)]
        return Cells([*layers, nn.BatchNorm2d(channels)])

    def parts(self, skeleton: Skeleton, genotype: Genotype) -> Iterator[tuple[int, Cost]]:
        stages, cells = skeleton.stages(), skeleton.cells_per_stage
        for shape in stages:
            yield (
                1,
                measured(
                    shape, nn.BatchNorm2d if shape is stages[-1] else ResidualReduction, shape[0]
                ),
            )
            yield from ((cells, measured(shape, self.ops[op], shape[0])) for op in genotype)

    def layouts(
        self, task: Task, need: Need, channels: int = 16, cells_per_stage: int = 5
    ) -> Sequence[Layout]:
        """The benchmark's accuracies are for one size."""
        return super().layouts(task, need, channels, cells_per_stage)

    def widths(self, layout: Skeleton) -> Sequence[Layout]:
        return [layout]

    def to_json(self, genotype: Genotype) -> str:
        return _STRING.format(*genotype)

    def from_json(self, content: Any) -> Genotype:
        pattern = re.escape(_STRING).replace(r"\{\}", r"(\w+)")
        found = re.fullmatch(pattern, content.strip()) if isinstance(content, str) else None
        if not found:
            raise InputError(f"genotype must be a string like {_STRING.format(*['OP'] * 6)}")
        if unknown := [op for op in found.groups() if op not in self.ops]:
            listed = ", ".join(self.ops)
            raise InputError(f"genotype: op {unknown[0]!r} is not one of {listed}. {FOR_YOUR_OWN}")
        if (genes := self.canonical([*map(list(self.ops).index, found.groups())])) is None:
            raise InputError("genotype has no path from the cell's input to its output")
        return self.decode(genes)

    def draw(self, genotype: Genotype) -> Figure:
        from evo_nas.spaces.drawing import draw_edges

        pairs = zip(EDGES, genotype, strict=True)
        return draw_edges(NODES, [(*edge, op) for edge, op in pairs if op != "none"])
