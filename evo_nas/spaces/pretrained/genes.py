"""The genes of a backbone's children."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from evo_nas.spaces.pretrained.blocks import Backbone
from evo_nas.spaces.pretrained.genotype import (
    SKIPPED,
    WIDTH_STEPS,
    Cut,
    PretrainedGenotype,
    Size,
    ends_of,
    options_of,
)
from evo_nas.spaces.space import Genes

SIDES = 64, 80, 96, 112, 128, 160, 192, 224
_LONGEST_ASPECT = 2


def sizes_for(height: int, width: int, sides: Sequence[int] = SIDES) -> tuple[Size, ...]:
    """Sizes in about these proportions, each with the area of a square of one of `sides`."""
    stretch = min(max(width / height, 1 / _LONGEST_ASPECT), _LONGEST_ASPECT) ** 0.5
    sizes = ((8 * round(side / stretch / 8), 8 * round(side * stretch / 8)) for side in sides)
    return tuple(dict.fromkeys(sizes))


def _local_ends(backbone: Backbone) -> list[int]:
    halving = max(at for at, block in enumerate(backbone.blocks) if block.stride > 1)
    first, *others = ends_of(backbone)
    return [first, *(at for at in others if at <= halving)]


@dataclass(frozen=True)
class GeneMap:
    """The genes are the size, the end, and each block's choices, all from the cheapest up."""

    backbone: Backbone
    sizes: tuple[Size, ...] = sizes_for(1, 1)
    # Every child is a part of `local`.
    only_local: bool = False

    @cached_property
    def ends(self) -> list[int]:
        return (_local_ends if self.only_local else ends_of)(self.backbone)

    @cached_property
    def loci(self) -> dict[tuple[int, str], tuple[Any, ...]]:
        """The values of each gene after the first two, by (block, field)."""
        return {
            (index, field): values
            for index, block in enumerate(self.backbone.blocks[: self.ends[-1] + 1])
            for field, values in options_of(block, index == self.ends[-1]).items()
            if len(values) > 1 and not (self.only_local and field == "gate")
        }

    @property
    def choices(self) -> list[int]:
        return [len(self.sizes), len(self.ends), *map(len, self.loci.values())]

    @property
    def whole(self) -> Genes:
        return tuple(count - 1 for count in self.choices)

    @property
    def smallest(self) -> Genes:
        return self.canonical([0] * len(self.choices))

    @property
    def local(self) -> Genes:
        """With no gates and no last stage, so that no feature sees the whole image.

        Where a class is a small mark, the whole backbone learns the rest of each image by heart.
        """
        return self.even(len(self.sizes) - 1, len(_local_ends(self.backbone)) - 1, gates=False)

    def decode(self, genes: Sequence[int]) -> PretrainedGenotype:
        size, end, *rest = genes
        chosen = {at: self.loci[at][gene] for at, gene in zip(self.loci, rest, strict=True)}
        last, cuts = self.ends[end], []
        for index, block in enumerate(self.backbone.blocks[: last + 1]):
            fields = {
                # A last block has fewer options: it has no gate, and cannot be skipped.
                field: chosen[index, field] if chosen.get((index, field)) in values else values[0]
                for field, values in options_of(block, index == last).items()
            }
            cuts.append(Cut(**fields) if fields["width"] else SKIPPED)
        return PretrainedGenotype(self.sizes[size], tuple(cuts))

    def encode(self, genotype: PretrainedGenotype) -> Genes:
        """A gene that has no effect is the backbone's, so a block that returns is undamaged."""
        genes = dict(zip(self.loci, self.whole[2:], strict=True))
        last = len(genotype.cuts) - 1
        for index, cut in enumerate(genotype.cuts):
            for field, values in options_of(self.backbone.blocks[index], index == last).items():
                if (index, field) in genes and (field == "width" or (cut.width and values[1:])):
                    genes[index, field] = self.loci[index, field].index(getattr(cut, field))
        return self.sizes.index(genotype.size), self.ends.index(last), *genes.values()

    def canonical(self, genes: Sequence[int]) -> Genes:
        """The one spelling of these genes' network."""
        return self.encode(self.decode(genes))

    def even(self, size: int, end: int, share: float = 1, gates: bool = True) -> Genes:
        """The child whose every block keeps about `share` of its width."""

        def gene(field: str, values: tuple[Any, ...]) -> int:
            if field == "width":
                widths = filter(None, values)
                return values.index(min(widths, key=lambda width: abs(width / values[-1] - share)))
            return gates if field == "gate" else len(values) - 1

        rest = (gene(field, values) for (_, field), values in self.loci.items())
        return self.canonical([size, end, *rest])

    def simple_rules(self, size: int) -> dict[str, list[Genes]]:
        """Each rule's children, from the whole backbone at `sizes[size]` down to the cheapest."""
        end, steps = len(self.ends) - 1, range(WIDTH_STEPS, 0, -1)
        return {
            "last blocks cut": [self.even(size, at) for at in range(end, -1, -1)],
            "thinned evenly": [self.even(size, end, step / WIDTH_STEPS) for step in steps],
            "lower resolution": [self.even(at, end) for at in range(size, -1, -1)],
        }

    def deepest_within(self, fits: Callable[[PretrainedGenotype], bool]) -> list[Genes]:
        """Where a search starts: the deepest child that fits, for each size and each cheap saving.

        It costs little accuracy to drop the gates, or to halve or skip the early blocks.
        """

        def genes(size: int, end: int, gates: bool, lean: bool) -> Genes:
            full, half = self.even(size, end, 1, gates), self.even(size, end, 0.5, gates)
            chosen = [*full]
            for at, ((block, field), values) in enumerate(self.loci.items(), 2):
                if lean and field == "width" and block < self.backbone.early:
                    chosen[at] = 0 if 0 in values else half[at]
            return self.canonical(chosen)

        found = []
        for size, gates, lean in product(range(len(self.sizes)), (True, False), (False, True)):
            shorter = (genes(size, end, gates, lean) for end in reversed(range(len(self.ends))))
            found.append(next((each for each in shorter if fits(self.decode(each))), None))
        return [*dict.fromkeys(filter(None, found))]
