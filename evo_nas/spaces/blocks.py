"""Cells made of blocks that each sum two branches, as genes and as readable JSON."""

from collections.abc import Iterable, Sequence
from copy import replace
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from evo_nas.errors import InputError
from evo_nas.limits import MOST_BLOCKS
from evo_nas.spaces.ops import Ops
from evo_nas.spaces.skeleton import CellSpace
from evo_nas.spaces.space import FOR_YOUR_OWN

CELL_INPUTS = 2


class Branch(NamedTuple):
    """Nodes 0 and 1 are the cell's inputs, the older first. Node 2 is the first block."""

    source: int
    op: str


type Block = tuple[Branch, Branch]
type CellGenotype = tuple[Block, ...]


def node_name(node: int) -> str:
    return f"cell-{CELL_INPUTS - node}" if node < CELL_INPUTS else f"block{node - CELL_INPUTS + 1}"


class BlockGenotype(NamedTuple):
    normal: CellGenotype
    reduction: CellGenotype


def branch_key(position: int, branch: Branch) -> str:
    return f"branch{position}_node{branch.source}_{branch.op}"


def branches_of(cell: CellGenotype) -> list[Branch]:
    return [branch for block in cell for branch in block]


@dataclass(frozen=True)
class BlockSpace(CellSpace):
    """A block's genes are (input, op, input, op). The normal cell's blocks come first."""

    blocks: int = 5
    genes_per_block: ClassVar[int] = 4

    @property
    def choices(self) -> list[int]:
        inputs = range(CELL_INPUTS, CELL_INPUTS + self.blocks)
        return [count for earlier in inputs for count in (earlier, len(self.ops)) * 2] * 2

    def decode(self, genes: Sequence[int]) -> BlockGenotype:
        names, pairs = list(self.ops), zip(genes[::2], genes[1::2], strict=True)
        branches = [Branch(source, names[op]) for source, op in pairs]
        blocks = tuple(zip(branches[::2], branches[1::2], strict=True))
        return BlockGenotype(blocks[: self.blocks], blocks[self.blocks :])

    def held(self, cell: CellGenotype | None) -> dict[str, Branch]:
        """By key, the branches of this cell, or of every cell."""
        every = (
            (position, Branch(source, op))
            for position in range(2 * self.blocks)
            for source in range(CELL_INPUTS + position // 2)
            for op in self.ops
        )
        pairs: Iterable[tuple[int, Branch]] = enumerate(branches_of(cell)) if cell else every
        return {branch_key(position, branch): branch for position, branch in pairs}

    def ops_in(self, genotype: BlockGenotype) -> list[str]:
        return [branch.op for cell in genotype for branch in branches_of(cell)]

    def around(self, genotype: BlockGenotype) -> BlockSpace:
        return replace(self, blocks=len(genotype.normal))

    def to_json(self, genotype: BlockGenotype) -> dict[str, Any]:
        return {
            kind: {
                node_name(node): [{"op": op, "input": node_name(source)} for source, op in block]
                for node, block in enumerate(cell, CELL_INPUTS)
            }
            for kind, cell in genotype._asdict().items()
        }

    def from_json(self, content: Any) -> BlockGenotype:
        kinds = BlockGenotype._fields
        if not isinstance(content, dict) or set(content) != set(kinds):
            raise InputError("genotype must hold exactly the cells 'normal' and 'reduction'")
        return BlockGenotype(*(_read_cell(content[k], self.ops, f"genotype.{k}") for k in kinds))


def _read_cell(content: Any, ops: Ops, where: str) -> CellGenotype:
    if not isinstance(content, dict) or not 1 <= len(content) <= MOST_BLOCKS:
        raise InputError(f"{where} must be an object with 1 to {MOST_BLOCKS} blocks")
    names = [node_name(node) for node in range(CELL_INPUTS + len(content))]
    blocks = []
    for node, name in enumerate(names[CELL_INPUTS:], CELL_INPUTS):
        if name not in content:
            raise InputError(f"{where} lacks {name}: blocks are numbered from 1 without gaps")
        if not isinstance(content[name], list) or len(content[name]) != 2:
            raise InputError(f"{where}.{name} must be a list of two branches")
        first, second = (
            _read_branch(b, ops, names[:node], f"{where}.{name}") for b in content[name]
        )
        blocks.append((first, second))
    return tuple(blocks)


def _read_branch(content: Any, ops: Ops, earlier: list[str], where: str) -> Branch:
    if not isinstance(content, dict) or set(content) != {"op", "input"}:
        raise InputError(f"{where}: each branch must hold exactly 'op' and 'input'")
    for key, allowed in (("op", list(ops)), ("input", earlier)):
        if content[key] not in allowed:
            hint = f". {FOR_YOUR_OWN}" * (key == "op")
            listed = ", ".join(allowed)
            raise InputError(f"{where}: {key} {content[key]!r} is not one of {listed}{hint}")
    return Branch(earlier.index(content["input"]), content["op"])
