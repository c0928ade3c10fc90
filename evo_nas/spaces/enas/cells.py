"""ENAS's stages. One class serves the supernet and the stand-alone network."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evo_nas.spaces.blocks import CELL_INPUTS, BlockSpace, CellGenotype, branch_key
from evo_nas.spaces.enas.shape import Form, form_of
from evo_nas.spaces.ops import Choices, DropPath, convolution, halve
from evo_nas.spaces.skeleton import CellBody, Skeleton, stem
from evo_nas.spaces.slices import narrowed, part


def loose_ends(cell: CellGenotype) -> list[int]:
    """The blocks that no other block reads, as node numbers."""
    read = {branch.source for block in cell for branch in block}
    return [node for node in range(CELL_INPUTS, CELL_INPUTS + len(cell)) if node not in read]


def reads_older(cell: CellGenotype) -> bool:
    return any(branch.source == 0 for block in cell for branch in block)


class Reduction(nn.Module):
    """Halve the size, and change the channels."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.pointwise = convolution(inputs, outputs)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        return self.norm(self.pointwise(halve(maps)))


class EnasCell(nn.Module):
    """Holds the weights of one genotype or, given None, of every genotype and every lesser width.

    A reduction cell reads `inputs` channels, and a normal one has None.
    """

    def __init__(
        self, space: BlockSpace, inputs: int | None, channels: int, held: CellGenotype | None
    ) -> None:
        super().__init__()
        self.space, self.widths = space, (inputs, channels)
        self.reduce_older = self.reduce_newer = None
        if inputs:
            needs_older = not held or reads_older(held)
            self.reduce_older = Reduction(inputs, channels) if needs_older else None
            self.reduce_newer = Reduction(inputs, channels)
        self.ops = Choices(
            {key: space.ops[op](channels) for key, (_, op) in space.held(held).items()}
        )
        outputs = loose_ends(held) if held else range(CELL_INPUTS, CELL_INPUTS + space.blocks)
        # Together, those of a child are the weight of one convolution.
        self.projections = nn.ParameterDict(
            {f"node{node}": convolution(channels, channels).weight for node in outputs}
        )
        self.norm, self.drop_path = nn.BatchNorm2d(channels), DropPath()

    def inputs(
        self, older: Tensor, newer: Tensor, genotype: CellGenotype, *widths: int | None
    ) -> tuple[Tensor, Tensor]:
        def reduced(layer: nn.Module, maps: Tensor) -> Tensor:
            return (layer if widths == self.widths else narrowed(layer, Reduction, *widths))(maps)

        if self.reduce_older and reads_older(genotype):
            older = reduced(self.reduce_older, older)
        return older, reduced(self.reduce_newer, newer) if self.reduce_newer else newer

    def forward(self, older: Tensor, newer: Tensor, genotype: CellGenotype, width: int) -> Tensor:
        nodes, run, is_narrow = [older, newer], self.ops.run, width != self.widths[1]
        for index, block in enumerate(genotype):
            first, second = (
                run(
                    branch_key(position, branch),
                    nodes[branch.source],
                    self.drop_path,
                    *(self.space.ops[branch.op], width) * is_narrow,
                )
                for position, branch in enumerate(block, 2 * index)
            )
            nodes.append(first + second)
        outputs = loose_ends(genotype)
        joined = torch.cat([nodes[node] for node in outputs], 1)
        weights = [part(self.projections[f"node{node}"], width, width) for node in outputs]
        norm = narrowed(self.norm, nn.BatchNorm2d, width) if is_narrow else self.norm
        return norm(F.conv2d(F.relu(joined), torch.cat(weights, 1))) + newer


@lru_cache(maxsize=4096)
def _places(skeleton: Skeleton, form: Form) -> list[tuple[str, int | None, int]]:
    """Each cell's name in the whole skeleton, and its `inputs` and `channels`."""
    places: list[tuple[str, int | None, int]] = []
    for stage, ((channels, *_), depth) in enumerate(stages := form.stages(skeleton)):
        first = stage * (skeleton.cells_per_stage + 1)
        if stage:
            places.append((str(first - 1), stages[stage - 1][0][0], channels))
        places += [(str(first + cell), None, channels) for cell in range(depth)]
    return places


class EnasCells(nn.ModuleDict):
    def __init__(self, space: BlockSpace, skeleton: Skeleton, held: Any) -> None:
        super().__init__()
        self.skeleton = skeleton
        for name, inputs, channels in _places(skeleton, form_of(held)):
            self[name] = EnasCell(space, inputs, channels, held and held[bool(inputs)])
        # A stand-alone network does not work them out again, which a compiler could not follow.
        self.places = held and _places(skeleton, form_of(held))

    def forward(self, maps: Tensor, genotype: Any) -> Tensor:
        older = newer = maps
        for name, inputs, channels in self.places or _places(self.skeleton, form_of(genotype)):
            cell: Any = self[name]
            chosen = genotype[bool(inputs)]
            older, newer = cell.inputs(older, newer, chosen, inputs, channels)
            older, newer = newer, cell(older, newer, chosen, channels)
        return newer


class ElasticBody(CellBody):
    """A supernet whose children differ in form. Its stem has the layers of the longer stride."""

    def forward(self, maps: Tensor, genotype: Any) -> Tensor:
        skeleton: Any = self.cells.skeleton
        form = form_of(genotype)
        stride, width = skeleton.stem_stride * form.stem_stride, form.stages(skeleton)[0][0][0]
        maps = narrowed(self.stem, stem, skeleton.input_shape[0], width, stride)(maps)
        features = F.relu(self.cells(maps, genotype)).mean((2, 3))
        return F.pad(features, (0, self.features - features.shape[1]))

    def each(self, maps: Tensor, genotypes: Sequence[Any]) -> Iterator[Tensor]:
        return (self.forward(maps, genotype) for genotype in genotypes)
