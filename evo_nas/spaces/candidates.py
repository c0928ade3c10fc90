"""The networks that a search may choose from: a space, at one size, within the limits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import torch
from torch import Generator, Tensor

from evo_nas.errors import InputError
from evo_nas.evolution.operators import random_genomes
from evo_nas.seeding import generator_for
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.latency import HEADROOM, Latencies
from evo_nas.spaces.space import Genes, Space

type OwnCost = Callable[[Architecture], float]
type Measure = Callable[[Genes], float]

_DRAWS_BEFORE_REPAIR = 16
_REPAIRS_A_GENE = 20
_REPEATS_BEFORE_GIVING_UP = 10
_CLIMBS, _TRIES_A_GENE = 4, 2


@dataclass(frozen=True)
class Candidates:
    """`limits` caps the final network's `params`, `macs`, `latency_ms`, or what `cost` returns."""

    space: Space
    layout: Any
    limits: Mapping[str, float] = field(default_factory=dict)
    latencies: Latencies = field(default_factory=Latencies)
    cost: OwnCost | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "space", self.space.at(self.layout))
        if unknown := set(self.limits) - {"params", "macs", "latency_ms", "cost"}:
            raise InputError(
                f"{min(unknown)} is no limit: they are params, macs, latency_ms and cost"
            )
        if "cost" in self.limits and self.cost is None:
            raise InputError("limits.cost needs its function: limits.cost_function=, or cost=")

    @property
    def choices(self) -> Tensor:
        return torch.tensor(self.space.choices)

    @cached_property
    def smallest(self) -> Genes:
        return self.space.smallest(self.layout)

    def architecture(self, genes: Sequence[int]) -> Architecture:
        return Architecture(self.space, self.space.decode(genes), self.layout, self.limits)

    def params(self, genes: Sequence[int]) -> int:
        return self.architecture(genes).full_cost().params

    def capacity(self, genes: Sequence[int]) -> float:
        return self.space.capacity(self.layout, self.space.decode(genes))

    @cached_property
    def _timed(self) -> list[Architecture]:
        """Networks that span the space, from which the latency of the others is estimated."""
        free = Candidates(self.space, self.layout)
        drawn = free.distinct(
            10 if self.space.tactics.quick_timing else 3, generator_for(0, "timed")
        )
        # A space's founders, under a few sizes, are like the children that a search will meet.
        most = free.architecture(largest := free.largest()).full_cost().macs
        for place in range(min(len(drawn), 5)):
            sized = Candidates(self.space, self.layout, {"macs": most / 2 ** (place + 1)})
            drawn[place] = (sized.founders or drawn[place:])[0]
        return [*map(free.architecture, (self.smallest, largest, *drawn))]

    def amounts(self, architecture: Architecture, measured: bool = False) -> dict[str, float]:
        """Its size, and whatever else has a limit. Latency is `measured`, or else estimated."""
        amounts: dict[str, float] = dict(architecture.cost())
        if "latency_ms" in self.limits:
            latencies = self.latencies
            amounts["latency_ms"] = (
                latencies.measure(architecture)
                if measured
                else latencies.estimate(architecture, self._timed)
            )
        return amounts | ({"cost": float(self.cost(architecture))} if self.cost else {})

    def needs(self, architecture: Architecture, measured: bool = False) -> dict[str, float]:
        """The least value of each limit that would allow it."""
        amounts = self.amounts(architecture, measured)
        return {
            name: amounts[name] * (HEADROOM if name == "latency_ms" else 1) for name in self.limits
        }

    def share_taken(self, architecture: Architecture, measured: bool = False) -> float:
        """The largest share of any limit."""
        needs = self.needs(architecture, measured) if self.limits else {}
        return max((needs[name] / limit for name, limit in self.limits.items()), default=0.0)

    def usage(self, genes: Sequence[int], measured: bool = False) -> float:
        return self.share_taken(self.architecture(genes), measured) if self.limits else 0.0

    def fits(self, genes: Sequence[int]) -> bool:
        return self.usage(genes) <= 1

    @cached_property
    def founders(self) -> list[Genes]:
        return list(self.space.founders(self.layout, self.fits))

    def _lowered(self, genes: Sequence[int], generator: Generator) -> Genes:
        """Lower genes at random. The steps grow, so that a child far past a limit takes few."""
        current, count = torch.tensor(genes), 1.0
        while current.any() and not (allowed := self._allowed(current.tolist())):
            current[
                torch.multinomial(
                    current.double(), min(int(count), len(current.nonzero())), generator=generator
                )
            ] -= 1
            count *= 1.3
        return allowed if current.any() and allowed else self.smallest

    def _allowed(self, genes: Sequence[int]) -> Genes | None:
        canonical = self.space.canonical(genes)
        return canonical if canonical and self.usage(canonical) <= 1 else None

    def repair(self, genes: Sequence[int], generator: Generator) -> Genes:
        """Allowed genes near these, by random changes that never take more of the limits."""
        if allowed := self._allowed(genes):
            return allowed
        if self.space.tactics.ordered_genes:
            return self._lowered(genes, generator)
        count = _REPAIRS_A_GENE * len(genes)
        positions = torch.randint(len(genes), (count,), generator=generator)
        values = (torch.rand(count, generator=generator) * self.choices[positions]).long()
        current, usage = list(genes), self.usage(genes) if self.space.canonical(genes) else None
        for position, value in zip(positions.tolist(), values.tolist(), strict=True):
            trial = [*current[:position], value, *current[position + 1 :]]
            if (canonical := self.space.canonical(trial)) is None:
                current = trial if usage is None else current
            elif (trial_usage := self.usage(canonical)) <= 1:
                return canonical
            elif usage is None or trial_usage <= usage:
                current, usage = trial, trial_usage
        return self.smallest

    def draw(self, generator: Generator, among: int = 1, key: Measure | None = None) -> Genes:
        """Of up to `among` random allowed genes, those with the most capacity or `key`."""
        drawn = random_genomes(self.choices, _DRAWS_BEFORE_REPAIR, generator).tolist()
        options = [*islice(filter(None, map(self._allowed, drawn)), among)]
        if len(options) > 1:
            return max(options, key=key or self.capacity)
        return options[0] if options else self.repair(drawn[0], generator)

    def distinct(
        self, count: int, generator: Generator, among: int = 1, key: Measure | None = None
    ) -> list[Genes]:
        """`count` different draws, or fewer where the limits leave few."""
        found: dict[Genes, None] = {}
        repeats = 0
        while len(found) < count and repeats < _REPEATS_BEFORE_GIVING_UP:
            genes = self.draw(generator, among, key)
            repeats = repeats + 1 if genes in found else 0
            found[genes] = None
        return list(found)

    def roomy(self, generator: Generator, among: int) -> Genes:
        """A draw, improved by random changes that add capacity."""
        genes = max((self.draw(generator, among) for _ in range(among)), key=self.capacity)
        count, most = (among - 1) * _TRIES_A_GENE * len(genes), self.capacity(genes)
        # At a limit, one gene can rise only if another falls.
        positions = torch.randint(len(genes), (count, 2), generator=generator)
        values = (torch.rand(count, 2, generator=generator) * self.choices[positions]).long()
        for places, changes in zip(positions.tolist(), values.tolist(), strict=True):
            trial = dict(enumerate(genes)) | dict(zip(places, changes, strict=True))
            if (allowed := self._allowed([*trial.values()])) and self.capacity(allowed) >= most:
                genes, most = allowed, self.capacity(allowed)
        return genes

    def small(self, count: int, generator: Generator) -> list[Genes]:
        return self.distinct(count, generator, _DRAWS_BEFORE_REPAIR, lambda g: -self.params(g))

    def largest(self) -> Genes:
        """The allowed genes with the most parameters that hill climbing finds."""
        if self.space.tactics.ordered_genes and self.founders:
            return self._climb(max(self.founders, key=self.params))
        starts = self.distinct(
            _CLIMBS, generator_for(0, "largest"), _DRAWS_BEFORE_REPAIR, self.params
        )
        return max(map(self._climb, starts), key=self.params)

    def _climb(self, genes: Genes) -> Genes:
        while True:
            before = genes
            for position, count in enumerate(self.space.choices):
                changed = ((*genes[:position], v, *genes[position + 1 :]) for v in range(count))
                genes = max([genes, *filter(None, map(self._allowed, changed))], key=self.params)
            if genes == before:
                return genes
