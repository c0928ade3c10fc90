"""A population of distinct categorical genomes, driven by ask and tell."""

from collections.abc import Callable, Sequence

import torch
from torch import Generator, Tensor

from evo_nas.evolution import operators
from evo_nas.evolution.stagnation import adaptive_rate, count_stall

type Selection = Callable[[Tensor, int, Generator], Tensor]
type Repair = Callable[[Sequence[int], Generator], Sequence[int]]


def _distinct(genomes: Tensor) -> Tensor:
    """The first of each set of equal rows, in their original order."""
    return torch.tensor(list(dict.fromkeys(map(tuple, genomes.tolist()))))


class Population:
    """Keeps no fitness between generations: under shared weights, an old score is a wrong one.

    `repair` turns any offspring into a legal genome. `ordered` genes mutate to a nearby value.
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
    ) -> None:
        self.choices, self.selection = choices, selection
        self.crossover_block_size = crossover_block_size
        self.crossover_probability = crossover_probability
        self.mutation_probability = mutation_probability
        self.mutation_increment = mutation_increment
        self.stalled = torch.tensor(0)
        self.genomes, self.repair = founders, repair
        self.mutation = operators.creep_mutation if ordered else operators.categorical_mutation

    def _offspring(self, parents: Tensor, count: int, generator: Generator) -> Tensor:
        crossed = operators.block_crossover(
            self.genomes[parents], self.crossover_block_size, self.crossover_probability, generator
        )
        rate = adaptive_rate(self.stalled, self.mutation_probability, self.mutation_increment)
        children = self.mutation(crossed[:count], self.choices, rate, generator)
        if self.repair is None:
            return children
        return torch.tensor([self.repair(genes, generator) for genes in children.tolist()])

    def sample(self, generator: Generator) -> Tensor:
        """One offspring of two members drawn without regard to fitness."""
        parents = torch.randint(len(self.genomes), (2,), generator=generator)
        return self._offspring(parents, 1, generator)[0]

    def ask(self, fitness: Tensor, count: int, generator: Generator) -> Tensor:
        """Breed `count` children, and return those that are not members or repeats."""
        parents = self.selection(fitness, count + count % 2, generator)
        children = self._offspring(parents, count, generator)
        return _distinct(torch.cat([self.genomes, children]))[len(self.genomes) :]

    def tell(self, children: Tensor, fitness: Tensor) -> Tensor:
        """Keep the best of members and children, best first, and return their rows of `fitness`.

        `fitness` covers the members and then the children. A tie goes to the member.
        """
        order = operators.comparable(fitness).argsort(descending=True, stable=True)
        survivors = order[: len(self.genomes)]
        # Scores drift as the weights train, so a new best is a child that beats rescored members.
        self.stalled = count_stall(self.stalled, survivors[0] >= len(self.genomes))
        self.genomes = torch.cat([self.genomes, children])[survivors]
        return survivors

    def diversity(self) -> float:
        """The share of genes in which two different members differ, on average."""
        size, genes = self.genomes.shape
        differences = (self.genomes[:, None] != self.genomes).sum().item()
        return differences / (max(1, size * (size - 1)) * genes)
