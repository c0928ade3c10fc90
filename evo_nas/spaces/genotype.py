"""Genotypes of the ENAS cell space (Pham et al., 2018), as genes and as readable JSON."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from evo_nas.errors import InputError
from evo_nas.limits import MOST_BLOCKS

OPS = ("sep_conv_3x3", "sep_conv_5x5", "avg_pool_3x3", "max_pool_3x3", "skip_connect")
CELL_INPUTS = 2
GENES_PER_BLOCK = 4


class Branch(NamedTuple):
    """Nodes 0 and 1 are the cell's inputs, the older first. Node 2 is the first block."""

    source: int
    op: str


Block = tuple[Branch, Branch]
CellGenotype = tuple[Block, ...]


class Genotype(NamedTuple):
    normal: CellGenotype
    reduction: CellGenotype


def gene_choices(blocks: int) -> list[int]:
    """How many values each gene can take. A block's genes are (input, op, input, op)."""
    return [count for block in range(blocks) for count in (CELL_INPUTS + block, len(OPS)) * 2] * 2


def decode(genes: Sequence[int]) -> Genotype:
    branches = [Branch(source, OPS[op]) for source, op in zip(genes[::2], genes[1::2], strict=True)]
    blocks = tuple(zip(branches[::2], branches[1::2], strict=True))
    return Genotype(blocks[: len(blocks) // 2], blocks[len(blocks) // 2 :])


def loose_ends(cell: CellGenotype) -> list[int]:
    """The blocks that no other block reads, as node numbers."""
    read = {branch.source for block in cell for branch in block}
    return [node for node in range(CELL_INPUTS, CELL_INPUTS + len(cell)) if node not in read]


def op_shares(genotypes: Sequence[Genotype]) -> dict[str, float]:
    ops = [branch.op for cells in genotypes for cell in cells for block in cell for branch in block]
    return {op: ops.count(op) / len(ops) for op in OPS}


def node_name(node: int) -> str:
    return f"cell-{CELL_INPUTS - node}" if node < CELL_INPUTS else f"block{node - CELL_INPUTS + 1}"


def to_json(genotype: Genotype) -> dict[str, Any]:
    return {
        kind: {
            node_name(node): [{"op": op, "input": node_name(source)} for source, op in block]
            for node, block in enumerate(cell, CELL_INPUTS)
        }
        for kind, cell in genotype._asdict().items()
    }


def from_json(content: Any) -> Genotype:
    if not isinstance(content, dict) or set(content) != set(Genotype._fields):
        raise InputError("genotype must hold exactly the cells 'normal' and 'reduction'")
    return Genotype(*(_read_cell(content[kind], f"genotype.{kind}") for kind in Genotype._fields))


def _read_cell(content: Any, where: str) -> CellGenotype:
    if not isinstance(content, dict) or not 1 <= len(content) <= MOST_BLOCKS:
        raise InputError(f"{where} must be an object with 1 to {MOST_BLOCKS} blocks")
    names = [node_name(node) for node in range(CELL_INPUTS + len(content))]
    blocks = []
    for node, name in enumerate(names[CELL_INPUTS:], CELL_INPUTS):
        if name not in content:
            raise InputError(f"{where} lacks {name}: blocks are numbered from 1 without gaps")
        if not isinstance(content[name], list) or len(content[name]) != 2:
            raise InputError(f"{where}.{name} must be a list of two branches")
        first, second = (_read_branch(b, names[:node], f"{where}.{name}") for b in content[name])
        blocks.append((first, second))
    return tuple(blocks)


def _read_branch(content: Any, earlier: list[str], where: str) -> Branch:
    if not isinstance(content, dict) or set(content) != {"op", "input"}:
        raise InputError(f"{where}: each branch must hold exactly 'op' and 'input'")
    for key, allowed in (("op", OPS), ("input", earlier)):
        if content[key] not in allowed:
            raise InputError(f"{where}: {key} {content[key]!r} is not one of {', '.join(allowed)}")
    return Branch(earlier.index(content["input"]), content["op"])
