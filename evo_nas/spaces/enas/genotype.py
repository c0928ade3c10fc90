"""The ENAS space: its ops, its cost and its picture."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from torch import nn

from evo_nas import storage
from evo_nas.spaces.blocks import BlockGenotype, BlockSpace, CellGenotype, branches_of
from evo_nas.spaces.cost import Cost, measured
from evo_nas.spaces.enas.cells import ElasticBody, EnasCells, Reduction, loose_ends, reads_older
from evo_nas.spaces.enas.shape import VALUES, Form, ShapedGenotype, form_of
from evo_nas.spaces.ops import AveragePool, Ops, ReluConvNorm, SeparableConv, max_pool
from evo_nas.spaces.skeleton import Skeleton
from evo_nas.spaces.space import Genes, Layout, Need, Shape, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ELASTIC_DEPTH = 2


def _cells_of(genotype: Any) -> BlockGenotype:
    return BlockGenotype(*genotype[:2])


@dataclass(frozen=True)
class Enas(BlockSpace):
    """In an elastic skeleton it is `shaped`: the genes of a `Form` follow those of the cells."""

    shaped: bool = field(default=False, repr=False, kw_only=True)

    name: ClassVar[str] = "enas"
    ops: ClassVar[Ops] = {
        "sep_conv_3x3": partial(SeparableConv, size=3),
        "sep_conv_5x5": partial(SeparableConv, size=5),
        "avg_pool_3x3": partial(AveragePool, count_padding=True),
        "max_pool_3x3": max_pool,
        "skip_connect": nn.Identity,
    }

    def at(self, layout: Skeleton) -> Enas:
        return replace(self, shaped=layout.elastic)

    def layouts(
        self, task: Task, need: Need, channels: int = 0, cells_per_stage: int = 0
    ) -> Sequence[Any]:
        """Without a limit the whole skeleton is the best, and a size that is asked for is kept."""
        layouts: Any = super().layouts(task, need, channels, cells_per_stage)
        if channels or cells_per_stage or not need.limits:
            return layouts
        return [replace(each, cells_per_stage=_ELASTIC_DEPTH, elastic=True) for each in layouts]

    @property
    def choices(self) -> list[int]:
        return [*super().choices, *map(len, VALUES * self.shaped)]

    def decode(self, genes: Sequence[int]) -> Any:
        if not self.shaped:
            return super().decode(genes)
        cells = super().decode(genes[: -len(VALUES)])
        return ShapedGenotype(*cells, Form.decode(genes[-len(VALUES) :]))

    def smallest(self, layout: Any) -> Genes:
        """A chain of the cheapest op."""
        shape = layout.stages()[0]
        costs = [measured(shape, op, shape[0]) for op in self.ops.values()]
        chain = sum([(block + 1, costs.index(min(costs))) * 2 for block in range(self.blocks)], ())
        return chain * 2 + (0,) * len(VALUES) * self.shaped

    def end_widths(self, layout: Skeleton, genotype: Any) -> tuple[int, int]:
        stages = form_of(genotype).stages(layout)
        return stages[0][0][0], stages[-1][0][0]

    def stem_stride(self, layout: Skeleton, genotype: Any) -> int:
        holds_all = genotype is None and layout.elastic
        return layout.stem_stride * (2 if holds_all else form_of(genotype).stem_stride)

    def cells(self, skeleton: Skeleton, genotype: Any) -> nn.Module:
        return EnasCells(self, skeleton, genotype)

    def body(self, layout: Skeleton, genotype: Any = None) -> nn.Module:
        body: Any = super().body(layout, genotype)
        if genotype is None and layout.elastic:
            return ElasticBody(body.stem, body.cells, body.features)
        return body

    def ops_in(self, genotype: Any) -> list[str]:
        return super().ops_in(_cells_of(genotype))

    def to_json(self, genotype: Any) -> dict[str, Any]:
        content = super().to_json(_cells_of(genotype))
        if isinstance(genotype, ShapedGenotype):
            content["shape"] = storage.as_json(genotype.shape._asdict())
        return content

    def from_json(self, content: Any) -> Any:
        if not (isinstance(content, dict) and "shape" in content):
            return super().from_json(content)
        cells = super().from_json({key: each for key, each in content.items() if key != "shape"})
        return ShapedGenotype(*cells, storage.parsed(Form, content["shape"], "genotype.shape."))

    def _cell_parts(
        self, cell: CellGenotype, shape: Shape, copies: int
    ) -> Iterator[tuple[int, Cost]]:
        ops, width = [branch.op for branch in branches_of(cell)], shape[0]
        yield from ((copies * ops.count(op), measured(shape, self.ops[op], width)) for op in {*ops})
        joined = len(loose_ends(cell)) * width
        yield copies, measured((joined, *shape[1:]), ReluConvNorm, joined, width)

    def parts(self, skeleton: Skeleton, genotype: Any) -> Iterator[tuple[int, Cost]]:
        stages = form_of(genotype).stages(skeleton)
        for stage, (shape, depth) in enumerate(stages):
            if stage:
                before = stages[stage - 1][0]
                reduction = measured(before, Reduction, before[0], shape[0])
                yield 1 + reads_older(genotype.reduction), reduction
                yield from self._cell_parts(genotype.reduction, shape, 1)
            if depth:
                yield from self._cell_parts(genotype.normal, shape, depth)

    def summary(self, layout: Skeleton, genotype: Any) -> str:
        if not isinstance(genotype, ShapedGenotype):
            return layout.describe()
        shapes, depths = zip(*genotype.shape.stages(layout), strict=True)
        widths = ", ".join(str(shape[0]) for shape in shapes)
        return (
            f"stages of {widths} channels and {', '.join(map(str, depths))} normal cells after a "
            f"stem of stride {self.stem_stride(layout, genotype)}, {Layout.describe(layout)}"
        )

    def draw(self, genotype: Any) -> Figure:
        from evo_nas.spaces.drawing import draw_blocks

        return draw_blocks(_cells_of(genotype), loose_ends, residual=True)
