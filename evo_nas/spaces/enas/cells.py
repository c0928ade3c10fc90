"""ENAS's stages. One class serves the supernet and the stand-alone network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evo_nas.spaces.blocks import CELL_INPUTS, BlockGenotype, BlockSpace, CellGenotype, branch_key
from evo_nas.spaces.ops import Choices, DropPath, convolution, halve
from evo_nas.spaces.skeleton import Skeleton


def loose_ends(cell: CellGenotype) -> list[int]:
    """The blocks that no other block reads, as node numbers."""
    read = {branch.source for block in cell for branch in block}
    return [node for node in range(CELL_INPUTS, CELL_INPUTS + len(cell)) if node not in read]


def reads_older(cell: CellGenotype) -> bool:
    return any(branch.source == 0 for block in cell for branch in block)


class Reduction(nn.Module):
    """Halve the size and double the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pointwise = convolution(channels, 2 * channels)
        self.norm = nn.BatchNorm2d(2 * channels)

    def forward(self, maps: Tensor) -> Tensor:
        return self.norm(self.pointwise(halve(maps)))


class EnasCell(nn.Module):
    """Holds the weights of one genotype or, given None, of every genotype."""

    def __init__(
        self, space: BlockSpace, channels: int, held: CellGenotype | None, reduces: bool
    ) -> None:
        super().__init__()
        needs_older = reduces and (not held or reads_older(held))
        self.reduce_older = Reduction(channels // 2) if needs_older else None
        self.reduce_newer = Reduction(channels // 2) if reduces else None
        self.ops = Choices(
            {key: space.ops[op](channels) for key, (_, op) in space.held(held).items()}
        )
        outputs = loose_ends(held) if held else range(CELL_INPUTS, CELL_INPUTS + space.blocks)
        # Together, those of a child are the weight of one convolution.
        self.projections = nn.ParameterDict(
            {f"node{node}": convolution(channels, channels).weight for node in outputs}
        )
        self.norm, self.drop_path = nn.BatchNorm2d(channels), DropPath()

    def inputs(self, older: Tensor, newer: Tensor, genotype: CellGenotype) -> tuple[Tensor, Tensor]:
        if self.reduce_older and reads_older(genotype):
            older = self.reduce_older(older)
        return older, self.reduce_newer(newer) if self.reduce_newer else newer

    def forward(self, older: Tensor, newer: Tensor, genotype: CellGenotype) -> Tensor:
        nodes, run, drop_path = [older, newer], self.ops.run, self.drop_path
        for index, block in enumerate(genotype):
            first, second = (
                run(branch_key(position, branch), nodes[branch.source], drop_path)
                for position, branch in enumerate(block, 2 * index)
            )
            nodes.append(first + second)
        outputs = loose_ends(genotype)
        joined = torch.cat([nodes[node] for node in outputs], 1)
        weight = torch.cat([self.projections[f"node{node}"] for node in outputs], 1)
        return self.norm(F.conv2d(F.relu(joined), weight)) + newer


class EnasCells(nn.ModuleList):
    def __init__(self, space: BlockSpace, skeleton: Skeleton, held: BlockGenotype | None) -> None:
        super().__init__()
        normal, reduction = held or (None, None)
        for stage, (channels, *_) in enumerate(skeleton.stages()):
            if stage:
                self.append(EnasCell(space, channels, reduction, reduces=True))
            for _ in range(skeleton.cells_per_stage):
                self.append(EnasCell(space, channels, normal, reduces=False))

    def forward(self, maps: Tensor, genotype: BlockGenotype) -> Tensor:
        older = newer = maps
        for cell in self:
            assert isinstance(cell, EnasCell)
            chosen = genotype.reduction if cell.reduce_newer else genotype.normal
            older, newer = cell.inputs(older, newer, chosen)
            older, newer = newer, cell(older, newer, chosen)
        return newer
