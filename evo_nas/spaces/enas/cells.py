"""ENAS's stages. One class serves the supernet and the stand-alone network."""

from collections.abc import Sequence

from torch import Tensor, nn

from evo_nas.kernels import AnyMaps, Kernels
from evo_nas.kernels.plain import Half
from evo_nas.spaces.enas.genotype import (
    CELL_INPUTS,
    FILTER_SIZES,
    OPS,
    Branch,
    CellGenotype,
    Enas,
    EnasGenotype,
    loose_ends,
    reads_older,
)
from evo_nas.spaces.skeleton import NormFactory, Skeleton, lean_to_identity, new_weight, quieten


def _key(position: int, branch: Branch) -> str:
    return f"branch{position}_node{branch.source}_{branch.op}"


class SeparableConv(nn.Module):
    """(ReLU, depthwise, pointwise, BatchNorm) twice."""

    def __init__(self, channels: int, size: int, norm: NormFactory) -> None:
        super().__init__()
        self.depthwise1 = new_weight(channels, 1, size, size)
        self.pointwise1 = new_weight(channels, channels)
        self.norm1 = norm(channels)
        self.depthwise2 = new_weight(channels, 1, size, size)
        self.pointwise2 = new_weight(channels, channels)
        self.norm2 = norm(channels)

    def start_near_identity(self) -> None:
        for weight in (self.depthwise1, self.depthwise2):
            lean_to_identity(weight.flatten(2))
        for weight in (self.pointwise1, self.pointwise2):
            lean_to_identity(weight[..., None])
        quieten(self.norm2)

    def forward(
        self, kernels: Kernels, maps: AnyMaps, keep: Tensor | None, addend: AnyMaps | None
    ) -> AnyMaps:
        first = Half(self.depthwise1, self.pointwise1, self.norm1)
        second = Half(self.depthwise2, self.pointwise2, self.norm2)
        return kernels.separable(maps, first, second, keep, addend)


class Reduction(nn.Module):
    """Halve the size and double the channels."""

    def __init__(self, channels: int, norm: NormFactory) -> None:
        super().__init__()
        self.pointwise = new_weight(2 * channels, channels)
        self.norm = norm(2 * channels)

    def forward(self, kernels: Kernels, maps: AnyMaps) -> AnyMaps:
        halved: AnyMaps = kernels.halve(maps)
        return kernels.pointwise_norm([halved], [self.pointwise], self.norm)


class EnasCell(nn.Module):
    """Holds the weights of one genotype or, given a number of blocks, of every genotype.

    Each candidate has tensors of its own, never a slice of a shared one, so that a candidate which
    was not sampled has no gradient and the optimiser leaves it alone.
    """

    def __init__(
        self, channels: int, held: CellGenotype | int, norm: NormFactory, reduces: bool
    ) -> None:
        super().__init__()
        if isinstance(held, int):
            outputs: Sequence[int] = range(CELL_INPUTS, CELL_INPUTS + held)
            branches = [
                (position, Branch(source, op))
                for position in range(2 * held)
                for source in range(CELL_INPUTS + position // 2)
                for op in OPS
            ]
        else:
            outputs = loose_ends(held)
            branches = list(enumerate(branch for block in held for branch in block))
        needs_older = reduces and (isinstance(held, int) or reads_older(held))
        self.reduce_older = Reduction(channels // 2, norm) if needs_older else None
        self.reduce_newer = Reduction(channels // 2, norm) if reduces else None
        self.convolutions = nn.ModuleDict(
            {
                _key(position, branch): SeparableConv(channels, FILTER_SIZES[branch.op], norm)
                for position, branch in branches
                if branch.op in FILTER_SIZES
            }
        )
        self.projections = nn.ParameterDict(
            {f"node{node}": new_weight(channels, channels) for node in outputs}
        )
        self.norm = norm(channels)

    def forward(
        self,
        kernels: Kernels,
        older: AnyMaps,
        newer: AnyMaps,
        genotype: CellGenotype,
        keeps: Tensor | None,
    ) -> tuple[AnyMaps, AnyMaps]:
        """Return the next cell's two inputs.

        `keeps` holds drop-path's factors, (branches, N). Skip connections are never dropped.
        """
        if self.reduce_older and reads_older(genotype):
            older = self.reduce_older(kernels, older)
        if self.reduce_newer:
            newer = self.reduce_newer(kernels, newer)
        nodes = [older, newer]
        for index, block in enumerate(genotype):
            # Skips go first, because the other ops add to a total as they write their result.
            skipped = [nodes[source] for source, op in block if op == "skip_connect"]
            total: AnyMaps = sum(skipped[1:], skipped[0]) if skipped else None
            for position, branch in enumerate(block, 2 * index):
                maps, keep = nodes[branch.source], None if keeps is None else keeps[position]
                if branch.op == "avg_pool_3x3":
                    total = kernels.average_pool(maps, keep, total)
                elif branch.op == "max_pool_3x3":
                    total = kernels.max_pool(maps, keep, total)
                elif branch.op in FILTER_SIZES:
                    total = self.convolutions[_key(position, branch)](kernels, maps, keep, total)
            assert total is not None
            nodes.append(total)
        outputs = loose_ends(genotype)
        return newer, kernels.pointwise_norm(
            [nodes[node] for node in outputs],
            [self.projections[f"node{node}"] for node in outputs],
            self.norm,
            relu=True,
            addend=newer,
        )


class EnasCells(nn.ModuleList):
    def __init__(self, skeleton: Skeleton, held: EnasGenotype | Enas, norm: NormFactory) -> None:
        super().__init__()
        normal, reduction = (held.blocks, held.blocks) if isinstance(held, Enas) else held
        self.branches = 2 * max(n if isinstance(n, int) else len(n) for n in (normal, reduction))
        for stage, (channels, _) in enumerate(skeleton.stages()):
            if stage:
                self.append(EnasCell(channels, reduction, norm, reduces=True))
            for _ in range(skeleton.cells_per_stage):
                self.append(EnasCell(channels, normal, norm, reduces=False))

    def forward(
        self, kernels: Kernels, maps: AnyMaps, genotype: EnasGenotype, keeps: Tensor | None
    ) -> AnyMaps:
        older = newer = maps
        for index, cell in enumerate(self):
            chosen = genotype.reduction if cell.reduce_newer else genotype.normal
            older, newer = cell(
                kernels, older, newer, chosen, None if keeps is None else keeps[index]
            )
        return newer
