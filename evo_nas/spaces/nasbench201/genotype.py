"""Genotypes of NAS-Bench-201, as genes and as the benchmark's own strings."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from evo_nas.errors import InputError
from evo_nas.spaces.skeleton import Layer, Skeleton

OPS = ("none", "skip_connect", "nor_conv_1x1", "nor_conv_3x3", "avg_pool_3x3")
NODES = 4
EDGES = tuple((source, target) for target in range(1, NODES) for source in range(target))
FILTER_SIZES = {"nor_conv_1x1": 1, "nor_conv_3x3": 3}

_STRING = "|{}~0|+|{}~0|{}~1|+|{}~0|{}~1|{}~2|"


def _without_dead_edges(genes: Sequence[int]) -> tuple[int, ...]:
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


class NasBench201Genotype(NamedTuple):
    """An op for each of EDGES, with `none` on the dead ones."""

    edges: tuple[str, ...]

    @property
    def space(self) -> NasBench201:
        return NasBench201()

    def ops(self) -> list[str]:
        return list(self.edges)

    def layers(self, skeleton: Skeleton) -> Iterator[Layer]:
        cells = skeleton.cells_per_stage
        for stage, (width, pixels) in enumerate(skeleton.stages()):
            if stage:
                yield Layer(1, width, pixels, 9 * width * width // 2, 2 * width)
                yield Layer(1, width, pixels, 9 * width * width, 2 * width)
                yield Layer(1, width, pixels, width * width // 2)
            for op, size in FILTER_SIZES.items():
                weights = (size * width) ** 2
                yield Layer(cells * self.edges.count(op), width, pixels, weights, 2 * width)
            yield Layer(cells * self.edges.count("avg_pool_3x3"), width, pixels)
        yield Layer(1, width, pixels, 0, 2 * width)

    def to_json(self) -> str:
        return _STRING.format(*self.edges)

    @classmethod
    def from_json(cls, content: Any) -> NasBench201Genotype:
        pattern = re.escape(_STRING).replace(r"\{\}", r"(\w+)")
        found = re.fullmatch(pattern, content.strip()) if isinstance(content, str) else None
        if not found:
            raise InputError(f"genotype must be a string like {_STRING.format(*['OP'] * 6)}")
        if unknown := [op for op in found.groups() if op not in OPS]:
            raise InputError(f"genotype: op {unknown[0]!r} is not one of {', '.join(OPS)}")
        genes = NasBench201().canonical([OPS.index(op) for op in found.groups()])
        if genes is None:
            raise InputError("genotype has no path from the cell's input to its output")
        return NasBench201().decode(genes)


@dataclass(frozen=True)
class NasBench201:
    name: ClassVar = "nasbench201"
    ops: ClassVar = OPS
    genes_per_block: ClassVar = 1
    # The benchmark's accuracies are for one network size: (channels, cells a stage).
    fixed_size: ClassVar[tuple[int, int] | None] = (16, 5)

    @property
    def choices(self) -> list[int]:
        return [len(OPS)] * len(EDGES)

    @property
    def smallest(self) -> tuple[int, ...]:
        """The genes of least cost: the identity."""
        return tuple(OPS.index("skip_connect") * (edge == (0, NODES - 1)) for edge in EDGES)

    def canonical(self, genes: Sequence[int]) -> tuple[int, ...] | None:
        """The one spelling of these genes' network, or None if it computes nothing."""
        live = _without_dead_edges(genes)
        return live if any(live) else None

    def decode(self, genes: Sequence[int]) -> NasBench201Genotype:
        return NasBench201Genotype(tuple(OPS[gene] for gene in _without_dead_edges(genes)))
