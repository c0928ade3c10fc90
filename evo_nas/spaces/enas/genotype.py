"""The ENAS space: its ops, its cost and its picture."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from torch import nn

from evo_nas.spaces.blocks import BlockGenotype, BlockSpace, CellGenotype, branches_of
from evo_nas.spaces.cost import Cost, measured
from evo_nas.spaces.enas.cells import EnasCells, Reduction, loose_ends, reads_older
from evo_nas.spaces.ops import AveragePool, Ops, ReluConvNorm, SeparableConv, max_pool
from evo_nas.spaces.skeleton import Skeleton
from evo_nas.spaces.space import Genes, Shape

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Enas(BlockSpace):
    name: ClassVar[str] = "enas"
    ops: ClassVar[Ops] = {
        "sep_conv_3x3": partial(SeparableConv, size=3),
        "sep_conv_5x5": partial(SeparableConv, size=5),
        "avg_pool_3x3": partial(AveragePool, count_padding=True),
        "max_pool_3x3": max_pool,
        "skip_connect": nn.Identity,
    }

    def smallest(self, layout: Any) -> Genes:
        """A chain of the cheapest op."""
        shape = layout.stages()[0]
        costs = [measured(shape, op, shape[0]) for op in self.ops.values()]
        return (
            sum([(block + 1, costs.index(min(costs))) * 2 for block in range(self.blocks)], ()) * 2
        )

    def cells(self, skeleton: Skeleton, genotype: BlockGenotype | None) -> nn.Module:
        return EnasCells(self, skeleton, genotype)

    def _cell_parts(
        self, cell: CellGenotype, shape: Shape, copies: int
    ) -> Iterator[tuple[int, Cost]]:
        ops, width = [branch.op for branch in branches_of(cell)], shape[0]
        yield from ((copies * ops.count(op), measured(shape, self.ops[op], width)) for op in {*ops})
        joined = len(loose_ends(cell)) * width
        yield copies, measured((joined, *shape[1:]), ReluConvNorm, joined, width)

    def parts(self, skeleton: Skeleton, genotype: BlockGenotype) -> Iterator[tuple[int, Cost]]:
        stages = skeleton.stages()
        for stage, shape in enumerate(stages):
            if stage:
                reduction = measured(stages[stage - 1], Reduction, stages[stage - 1][0])
                yield 1 + reads_older(genotype.reduction), reduction
                yield from self._cell_parts(genotype.reduction, shape, 1)
            yield from self._cell_parts(genotype.normal, shape, skeleton.cells_per_stage)

    def draw(self, genotype: BlockGenotype) -> Figure:
        from evo_nas.spaces.drawing import draw_blocks

        return draw_blocks(genotype, loose_ends, residual=True)
