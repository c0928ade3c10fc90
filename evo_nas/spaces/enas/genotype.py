"""The ENAS space: its ops, its cost and its picture."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, ClassVar

from torch import nn

from evo_nas import storage
from evo_nas.spaces.blocks import BlockGenotype, BlockSpace, CellGenotype, branches_of
from evo_nas.spaces.cost import Cost, measured
from evo_nas.spaces.enas.cells import ElasticBody, EnasCells, Reduction, loose_ends, reads_older
from evo_nas.spaces.enas.shape import VALUES, Form, ShapedGenotype, even_forms, form_of
from evo_nas.spaces.ops import AveragePool, Ops, ReluConvNorm, SeparableConv, max_pool
from evo_nas.spaces.skeleton import Skeleton
from evo_nas.spaces.space import Genes, Layout, Need, Proxy, Shape, Space, Task
from evo_nas.spaces.tactics import Tactics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ELASTIC_DEPTH = 2
# Weights that serve every form learn slowly. Forms differ enough for a race to tell them apart.
_SHAPED = Tactics(race_share=0.6, fewest_lap_steps=40, residual_ops=True)
_SHARE_OF_IMAGES = 0.15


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

    @property
    def tactics(self) -> Tactics:  # type: ignore[override]
        return _SHAPED if self.shaped else Space.tactics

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

    def proxies(
        self, layout: Skeleton, channels: int = 0, cells_per_stage: int = 0, scale: float = 0
    ) -> Sequence[Proxy]:
        """A shrunk supernet misjudges the stride and the width, so an elastic one shrinks last."""
        share = _SHARE_OF_IMAGES if layout.elastic else 1
        proxies = super().proxies(layout, channels, cells_per_stage, scale)
        return [proxy._replace(images=round(share * proxy.images)) for proxy in proxies]

    def family(self, genes: Genes) -> Hashable:
        return genes[-len(VALUES) :] if self.shaped else genes

    @property
    def choices(self) -> list[int]:
        return [*super().choices, *map(len, VALUES * self.shaped)]

    def decode(self, genes: Sequence[int]) -> Any:
        if not self.shaped:
            return super().decode(genes)
        cells = super().decode(genes[: -len(VALUES)])
        return ShapedGenotype(*cells, Form.decode(genes[-len(VALUES) :]))

    def _chains(self, layout: Skeleton, weighted: int) -> Genes:
        """Cells in which each block reads the last. So many have the cheapest op with weights."""
        shape = layout.stages()[0]
        costs = [measured(shape, op, shape[0]) for op in self.ops.values()]
        plain = costs.index(min(costs))
        learning = costs.index(min((cost for cost in costs if cost.params), default=min(costs)))
        blocks = (
            (n, learning if n <= weighted else plain, n, plain) for n in range(1, self.blocks + 1)
        )
        return sum(blocks, ()) * 2

    def smallest(self, layout: Any) -> Genes:
        return self._chains(layout, 0) + (0,) * len(VALUES) * self.shaped

    def founders(self, layout: Skeleton, fits: Callable[[Genes], bool]) -> list[Genes]:
        """Under a limit, a random cell's many ops leave it too narrow. These have one or two."""
        if not self.shaped:
            return []

        def capacity(genes: Genes) -> float:
            return self.capacity(layout, self.decode(genes))

        chains = [self._chains(layout, weighted) for weighted in (1, 2)]
        found = (
            max(filter(fits, (cells + form for form in forms)), key=capacity, default=None)
            for cells, forms in product(chains, even_forms())
        )
        return sorted(dict.fromkeys(filter(None, found)), key=capacity, reverse=True)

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
