"""Where a network spends its limit: the stem's stride, and each stage's depth and width."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise, product
from typing import Annotated, Literal, NamedTuple, Self

from annotated_types import Interval

from evo_nas.spaces.blocks import CellGenotype
from evo_nas.spaces.skeleton import STAGES, Skeleton
from evo_nas.spaces.space import Shape

_STRIDES, _DEPTHS, _WIDTHS = (2, 1), (0.0, 0.5, 1.0), (0.25, 0.5, 0.75, 1.0)
# Each gene's values, from the cheapest up.
VALUES = _STRIDES, *(_DEPTHS, _WIDTHS) * STAGES
_USUAL_DEPTHS = (
    (0, 0, 0),
    (0, 1, 0),
    (0, 1, 1),
    (1, 1, 0),
    (1, 1, 1),
    (0, 2, 1),
    (1, 2, 1),
    (2, 2, 2),
)

type _Depth = Annotated[float, Interval(ge=0, le=1)]
type _Width = Annotated[float, Interval(gt=0, le=1)]


class Form(NamedTuple):
    """As multiples of a skeleton's, so that one form serves a supernet of any size."""

    stem_stride: Literal[1, 2] = 1
    depths: tuple[_Depth, _Depth, _Depth] = (1.0, 1.0, 1.0)
    widths: tuple[_Width, _Width, _Width] = (1.0, 1.0, 1.0)

    @classmethod
    def decode(cls, genes: Sequence[int]) -> Self:
        stride, *rest = (values[gene] for values, gene in zip(VALUES, genes, strict=True))
        return cls(stride, tuple(rest[::2]), tuple(rest[1::2]))  # type: ignore[arg-type]

    def stages(self, skeleton: Skeleton) -> list[tuple[Shape, int]]:
        """The shape of each stage's maps, and its number of normal cells."""
        return [
            ((math.ceil(width * channels), *sides), math.ceil(depth * skeleton.cells_per_stage))  # type: ignore[misc]
            for (channels, *sides), depth, width in zip(
                skeleton.stages(self.stem_stride), self.depths, self.widths, strict=True
            )
        ]


class ShapedGenotype(NamedTuple):
    normal: CellGenotype
    reduction: CellGenotype
    shape: Form


WHOLE = Form()


def even_forms() -> Iterator[list[tuple[int, ...]]]:
    """For each stride and each usual set of depths, the genes of widths that change gradually."""
    widths = [
        each
        for each in product(range(len(_WIDTHS)), repeat=STAGES)
        if all(abs(a - b) <= 1 for a, b in pairwise(each))
    ]
    for stride, depths in product(range(len(_STRIDES)), _USUAL_DEPTHS):
        yield [(stride, *chain(*zip(depths, each, strict=True))) for each in widths]


def form_of(genotype: object) -> Form:
    return getattr(genotype, "shape", WHOLE)
