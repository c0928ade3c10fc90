"""A population of distinct categorical genomes, driven by ask and tell."""

from collections.abc import Callable, Sequence

import torch
from torch import Generator, Tensor

from evo_nas.evolution import operators
from evo_nas.evolution.stagnation import adaptive_rate, count_stall
from evo_nas.evolution.surrogate import Prior, Surrogate

type Selection = Callable[[Tensor, int, Generator], Tensor]
type Repair = Callable[[Sequence[int], Generator], Sequence[int]]

_BOLDEST, _BLIND_SHARE = 4, 0.25


def _distinct(genomes: Tensor) -> Tensor:
    """The first of each set of equal rows, in their original order."""
    return torch.tensor(list(dict.fromkeys(map(tuple, genomes.tolist()))))


class Population:
    """No member survives on an old score: under shared weights, that is a wrong one.

    `repair` turns any offspring into a legal genome. `ordered` genes mutate to a nearby value.
    For each child that is asked for, `screening` are bred, and a surrogate picks among them.
    """

    def __init__(
        self,
        founders: Tensor,
        choices: Tensor,
        *,
        selection: Selection,
        crossover_block_size: int,
        crossover_probability: float,
        mutation_probability: float,
        mutation_increment: float = 0.0,
        ordered: bool = False,
        repair: Repair | None = None,
        screening: int = 1,
        prior: Prior | None = None,
    ) -> None:
        self.choices, self.selection = choices, selection
        self.crossover_block_size = crossover_block_size
        self.crossover_probability = crossover_probability
        self.mutation_probability = mutation_probability
        self.mutation_increment = mutation_increment
        self.stalled, self.screening, self.surrogate = torch.tensor(0), screening, Surrogate(prior)
        self.genomes, self.repair = founders, repair
        self.mutation = operators.creep_mutation if ordered else operators.categorical_mutation

    def _offspring(
        self, parents: Tensor, count: int, generator: Generator, boldness: float | Tensor = 1.0
    ) -> Tensor:
        crossed = operators.block_crossover(
            self.genomes[parents], self.crossover_block_size, self.crossover_probability, generator
        )
        rate = adaptive_rate(self.stalled, self.mutation_probability, self.mutation_increment)
        children = self.mutation(crossed[:count], self.choices, boldness * rate, generator)
        if self.repair is None:
            return children
        return torch.tensor([self.repair(genes, generator) for genes in children.tolist()])

    def sample(self, generator: Generator) -> Tensor:
        """One offspring of two members drawn without regard to fitness."""
        parents = torch.randint(len(self.genomes), (2,), generator=generator)
        return self._offspring(parents, 1, generator)[0]

    def ask(self, fitness: Tensor, count: int, generator: Generator) -> Tensor:
        """Up to `count` children, which are neither members nor repeats."""
        bred = count * self.screening
        parents = self.selection(fitness, bred + bred % 2, generator)
        # A bad leap costs no scoring, so some mutate far more, which gets out of a local optimum.
        boldness = torch.linspace(1, min(self.screening, _BOLDEST), bred)[:, None]
        children = self._offspring(parents, bred, generator, boldness)
        if self.screening == 1:
            return _distinct(torch.cat([self.genomes, children]))[len(self.genomes) :]
        self.surrogate.learn(self.genomes, fitness)
        known = torch.tensor([*self.surrogate.scores])
        children = _distinct(torch.cat([known, children]))[len(known) :]
        picked = self.surrogate.promise(children).argsort(descending=True, stable=True).tolist()
        # Some go unscreened, as nothing else would show the surrogate where it is wrong.
        blind = range(min(int(_BLIND_SHARE * count), len(children)))
        return children[[*dict.fromkeys([*blind, *picked])][:count]]

    def tell(self, children: Tensor, fitness: Tensor) -> Tensor:
        """Keep the best of members and children, best first, and return their rows of `fitness`.

        `fitness` covers the members and then the children. A tie goes to the member.
        """
        order = operators.comparable(fitness).argsort(descending=True, stable=True)
        survivors = order[: len(self.genomes)]
        # Scores drift as the weights train, so a new best is a child that beats rescored members.
        self.stalled = count_stall(self.stalled, survivors[0] >= len(self.genomes))
        everyone = torch.cat([self.genomes, children])
        self.surrogate.learn(everyone, fitness)
        self.genomes = everyone[survivors]
        return survivors

    def diversity(self) -> float:
        """The share of genes in which two different members differ, on average."""
        size, genes = self.genomes.shape
        differences = (self.genomes[:, None] != self.genomes).sum().item()
        return differences / (max(1, size * (size - 1)) * genes)
