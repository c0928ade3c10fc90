"""A guess at the fitness of genomes that have not been scored, from those that have."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from evo_nas.evolution.operators import comparable

type Prior = Callable[[Sequence[int]], float]

_REMEMBERED = 256
# On the scale of the scores, whose variance is 1.
_NOISE, _DOUBT, _PRIOR_SLOPE = 0.3, 1.0, 2.0
# Genomes that differ in this share of their genes have a correlation of 1 / e.
_REACH = 0.3


def _normal_ranks(values: Tensor) -> Tensor:
    """A few networks that learn nothing would otherwise be all that there is to fit."""
    places = (values[:, None] > values).sum(1) + (values[:, None] == values).sum(1) / 2
    return torch.special.ndtri(places.double() / len(values))


class Surrogate:
    """A Gaussian process on the genes. It starts from `prior`, whose slope the scores correct."""

    def __init__(self, prior: Prior | None = None) -> None:
        self.prior = prior
        self.scores: dict[tuple[int, ...], float] = {}

    def learn(self, genomes: Tensor, fitness: Tensor) -> None:
        """Scores drift as weights train, so the old ones move as far as those that are repeated."""
        new = dict(zip(map(tuple, genomes.tolist()), comparable(fitness).tolist(), strict=True))
        changes = torch.tensor(
            [new[each] - self.scores[each] for each in new if each in self.scores]
        )
        drift = changes[changes.isfinite()].mean().nan_to_num().item()
        old = {genes: score + drift for genes, score in self.scores.items() if genes not in new}
        self.scores = dict([*(old | new).items()][-_REMEMBERED:])

    def promise(self, genomes: Tensor) -> Tensor:
        """The expected rank of each, with some credit for being unlike those that were scored."""
        known, every = len(self.scores), torch.cat([torch.tensor([*self.scores]), genomes])
        distances = (every[:, None] != every[:known]).double().mean(2)
        trend = torch.zeros(len(every), dtype=torch.float64)
        if self.prior:
            trend = _normal_ranks(torch.tensor([*map(self.prior, every.tolist())]))
        covariance = (
            1 + (-distances / _REACH).exp() + _PRIOR_SLOPE**2 * trend[:, None] * trend[:known]
        )
        among, across = covariance[:known] + _NOISE * torch.eye(known), covariance[known:]
        weights = torch.linalg.solve(among, across.T).T
        residuals = (
            _normal_ranks(torch.tensor([*self.scores.values()])) - _PRIOR_SLOPE * trend[:known]
        )
        variance = 2 + (_PRIOR_SLOPE * trend[known:]) ** 2 - (weights * across).sum(1)
        return (
            _PRIOR_SLOPE * trend[known:] + weights @ residuals + _DOUBT * variance.clamp(0).sqrt()
        )
