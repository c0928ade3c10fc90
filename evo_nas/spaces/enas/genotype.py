"""Genotypes of the ENAS space, as genes and as readable JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from evo_nas.errors import InputError
from evo_nas.limits import MOST_BLOCKS
from evo_nas.spaces.skeleton import Layer, Skeleton

OPS = ("sep_conv_3x3", "sep_conv_5x5", "avg_pool_3x3", "max_pool_3x3", "skip_connect")
FILTER_SIZES = {"sep_conv_3x3": 3, "sep_conv_5x5": 5}
CELL_INPUTS = 2


class Branch(NamedTuple):
    """Nodes 0 and 1 are the cell's inputs, the older first. Node 2 is the first block."""

    source: int
    op: str


type Block = tuple[Branch, Branch]
type CellGenotype = tuple[Block, ...]


def loose_ends(cell: CellGenotype) -> list[int]:
    """The blocks that no other block reads, as node numbers."""
    read = {branch.source for block in cell for branch in block}
    return [node for node in range(CELL_INPUTS, CELL_INPUTS + len(cell)) if node not in read]


def reads_older(cell: CellGenotype) -> bool:
    return any(branch.source == 0 for block in cell for branch in block)


def node_name(node: int) -> str:
    return f"cell-{CELL_INPUTS - node}" if node < CELL_INPUTS else f"block{node - CELL_INPUTS + 1}"


def _cell_layers(cell: CellGenotype, copies: int, width: int, pixels: int) -> Iterator[Layer]:
    ops = [branch.op for block in cell for branch in block]
    for op, size in FILTER_SIZES.items():
        yield Layer(2 * copies * ops.count(op), width, pixels, size * size * width)
        yield Layer(2 * copies * ops.count(op), width, pixels, width * width, 2 * width)
    yield Layer(copies * (ops.count("avg_pool_3x3") + ops.count("max_pool_3x3")), width, pixels)
    yield Layer(copies, width, pixels, len(loose_ends(cell)) * width * width, 2 * width)


class EnasGenotype(NamedTuple):
    normal: CellGenotype
    reduction: CellGenotype

    @property
    def space(self) -> Enas:
        return Enas(len(self.normal))

    def ops(self) -> list[str]:
        return [branch.op for cell in self for block in cell for branch in block]

    def layers(self, skeleton: Skeleton) -> Iterator[Layer]:
        for stage, (width, pixels) in enumerate(skeleton.stages()):
            if stage:
                inputs = 1 + reads_older(self.reduction)
                yield Layer(inputs, width, pixels, width * width // 2, 2 * width)
                yield from _cell_layers(self.reduction, 1, width, pixels)
            yield from _cell_layers(self.normal, skeleton.cells_per_stage, width, pixels)

    def to_json(self) -> dict[str, Any]:
        return {
            kind: {
                node_name(node): [{"op": op, "input": node_name(source)} for source, op in block]
                for node, block in enumerate(cell, CELL_INPUTS)
            }
            for kind, cell in self._asdict().items()
        }

    @classmethod
    def from_json(cls, content: Any) -> EnasGenotype:
        if not isinstance(content, dict) or set(content) != set(cls._fields):
            raise InputError("genotype must hold exactly the cells 'normal' and 'reduction'")
        return cls(*(_read_cell(content[kind], f"genotype.{kind}") for kind in cls._fields))


@dataclass(frozen=True)
class Enas:
    """A block's genes are (input, op, input, op). The normal cell's blocks come first."""

    blocks: int = 5
    name: ClassVar = "enas"
    ops: ClassVar = OPS
    genes_per_block: ClassVar = 4
    fixed_size: ClassVar[tuple[int, int] | None] = None

    @property
    def choices(self) -> list[int]:
        """How many values each gene can take."""
        inputs = range(CELL_INPUTS, CELL_INPUTS + self.blocks)
        return [count for earlier in inputs for count in (earlier, len(OPS)) * 2] * 2

    @property
    def smallest(self) -> tuple[int, ...]:
        """The genes of least cost: a chain of skips."""
        chain = [(block + 1, OPS.index("skip_connect")) * 2 for block in range(self.blocks)]
        return sum(chain, ()) * 2

    def canonical(self, genes: Sequence[int]) -> tuple[int, ...] | None:
        return tuple(genes)

    def decode(self, genes: Sequence[int]) -> EnasGenotype:
        pairs = zip(genes[::2], genes[1::2], strict=True)
        branches = [Branch(source, OPS[op]) for source, op in pairs]
        blocks = tuple(zip(branches[::2], branches[1::2], strict=True))
        return EnasGenotype(blocks[: self.blocks], blocks[self.blocks :])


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
