"""Fitness: a child's score under shared weights, with credit for its size.

A short training cannot show what extra weights would learn in a long one, so the score alone
undervalues large cells. Fitness therefore scales the loss by a power of the network's capacity.
That power is not a constant: it is set so that, among random cells, the two have equal say.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from evo_nas.data.images import ImageSet
from evo_nas.search.scoring import LoadedImages, Scores, score_children
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.network import Network
from evo_nas.spaces.space import Genes

# Of a child's logits, their labels and the child at its final size. Higher is better.
type OwnFitness = Callable[[Tensor, Tensor, Architecture], float]

_SMALLEST_LOSS = 1e-9


def _spread(values: Tensor) -> float:
    """The interquartile range, which the few cells that learn nothing do not move."""
    values = values[values.isfinite()].double()
    if len(values) < 2:
        return 0.0
    low, high = values.quantile(torch.tensor([0.25, 0.75], dtype=torch.float64))
    return float(high - low)


def size_exponent(scores: Tensor, sizes: Tensor, size_weight: float) -> float:
    """From the scores, in (0, 1], and the sizes of random cells."""
    losses, spread = -scores.double().log(), _spread(sizes.double().log())
    return size_weight * _spread(losses.clamp(min=_SMALLEST_LOSS).log()) / spread if spread else 0.0


def with_size(scores: Tensor, sizes: Tensor, largest: float, exponent: float) -> Tensor:
    """It stays in [0, 1], and is the score itself for a cell of the `largest` size."""
    return scores.double() ** ((largest / sizes.double()) ** exponent)


@dataclass
class Judge:
    """`measure` names a column of `Scores`, or is a function that gives the fitness itself."""

    candidates: Candidates
    measure: str | OwnFitness
    size_weight: float
    batch_size: int
    balanced: bool = False
    exponent: float = 0.0

    @cached_property
    def largest(self) -> Genes:
        return self.candidates.largest()

    @property
    def credits_size(self) -> bool:
        return bool(self.size_weight) and isinstance(self.measure, str)

    def score(
        self,
        network: Network,
        cells: Sequence[Genes],
        images: ImageSet | LoadedImages,
        indices: Tensor,
    ) -> Scores:
        children, measure = [*map(self.candidates.architecture, cells)], self.measure
        own = None if isinstance(measure, str) else lambda n, x, y: measure(x, y, children[n])
        genotypes = [child.genotype for child in children]
        return score_children(
            network, genotypes, images, indices, self.batch_size, own, self.balanced
        )

    def plain(self, scores: Scores) -> Tensor:
        """The score itself, with no credit for size."""
        return getattr(scores, self.measure) if isinstance(self.measure, str) else scores.own

    def _sizes(self, cells: Sequence[Genes]) -> Tensor:
        return torch.tensor([self.candidates.capacity(genes) for genes in cells])

    def weigh_size(self, randoms: Sequence[Genes], scores: Scores) -> None:
        if not self.credits_size:
            return
        if (fixed := self.candidates.space.tactics.size_exponents) is not None:
            self.exponent = self.size_weight * fixed[bool(self.candidates.limits)]
        else:
            self.exponent = size_exponent(
                self.plain(scores), self._sizes(randoms), self.size_weight
            )

    def fitness(self, cells: Sequence[Genes], scores: Scores) -> Tensor:
        if not self.exponent:
            return self.plain(scores).double()
        largest = self.candidates.capacity(self.largest)
        return with_size(self.plain(scores), self._sizes(cells), largest, self.exponent)

    def points(self, fitness: Tensor) -> Tensor:
        """Fitness on a scale on which that of several trials can be added."""
        return fitness.log() if isinstance(self.measure, str) else fitness.clone()
