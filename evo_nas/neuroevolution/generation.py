"""Generations of many independent populations, with no read from the device."""

from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from evo_nas.evolution import operators
from evo_nas.evolution.stagnation import adaptive_rate, count_stall
from evo_nas.neuroevolution import variation
from evo_nas.neuroevolution.algorithms import Algorithm
from evo_nas.neuroevolution.coding import Coding

# (count, weights) to (count,) errors, lower being better.
type Objective = Callable[[Tensor], Tensor]
# Tensors whose first dimension is the run.
type State = dict[str, Tensor]

_GENES_PER_DRAW = 2**15


class Draws(NamedTuple):
    """The randomness of one generation that does not depend on its scores.

    `mutations` holds the steps themselves if the rate is constant, and otherwise uniform draws.
    """

    swapped_bits: Tensor
    ranks: Tensor | None
    mutations: Tensor | None


def new_attempt(genes: Tensor, dtype: torch.dtype) -> State:
    """The state of populations that have not been scored. The elite is their best so far."""
    return {
        "genes": genes,
        "elite": genes[:, :1].clone(),
        "elite_error": torch.full((len(genes), 1), torch.inf, dtype=dtype, device=genes.device),
        "rate": torch.zeros(len(genes), device=genes.device),
        "stalled": torch.zeros(len(genes), dtype=torch.long, device=genes.device),
    }


class Breeder:
    def __init__(
        self, algorithm: Algorithm, coding: Coding, weights: int, device: torch.device
    ) -> None:
        self.algorithm, self.coding = algorithm, coding
        self.base_rate = min(algorithm.base_rate, algorithm.most_mutations / weights)
        self.steps = variation.step_table(coding.bits).to(device)
        self.follows_stall = bool(algorithm.rate_increment or algorithm.dynstep_interval)

    def rate_and_dynstep(self, stalled: Tensor) -> tuple[Tensor, Tensor]:
        """The paper's counter and dynstep follow from the stall count, so neither is stored."""
        rate = adaptive_rate(stalled, self.base_rate, self.algorithm.rate_increment)
        if not self.algorithm.dynstep_interval:
            return rate, torch.zeros_like(stalled)
        return rate, (stalled // self.algorithm.dynstep_interval).masked_fill_(rate >= 1, 0)

    def advance(
        self, state: State, objective: Objective, generations: int, generator: Generator
    ) -> Tensor:
        """Score and breed `state` in place. Returns the elites' errors, (runs, generations)."""
        runs, size, weights = state["genes"].shape
        first_rows = (size + 1) * torch.arange(runs, device=generator.device).unsqueeze(1)
        state["rate"], curve = torch.full_like(state["rate"], self.base_rate), []
        for draws in self._draw(state["genes"], generations, generator):
            genes, before = state["genes"], state["elite_error"]
            errors = objective(self.coding.decode(genes.view(-1, weights), before.dtype))
            # Infinities go too: minus infinity is an overflow, not a solution.
            errors = errors.view(runs, size).nan_to_num(torch.inf, torch.inf, torch.inf)
            lowest = errors.amin(1, keepdim=True)

            # The elite joins the ranking only if it has been lost, and then pushes out the worst.
            if_lost = before.masked_fill(lowest <= before, torch.inf)
            errors, order = torch.cat([errors, if_lost], 1).sort(stable=True)
            pool = torch.cat([genes, state["elite"]], 1).view(-1, weights)
            order += first_rows
            state["elite"] = pool.index_select(0, order[:, 0]).unsqueeze(1)
            state["elite_error"] = lowest.minimum(before)
            curve.append(state["elite_error"])
            if self.follows_stall:
                state["stalled"] = count_stall(state["stalled"], (lowest < before).squeeze(1))

            ranks = draws.ranks
            if ranks is None:
                ranks = operators.roulette_selection(self._fitness(errors), size, generator)
            parents = pool.index_select(0, order.gather(1, ranks).view(-1)).view_as(genes)
            if self.algorithm.mutation == "srinivas_patnaik":
                state["genes"] = self._vary_by_fitness(
                    state, parents, errors, ranks, draws, generator
                )
            else:
                children = operators.exchange_bits(parents, draws.swapped_bits)
                state["genes"] = self._mutate(state, children, draws.mutations, generator)
        return torch.cat(curve, 1)

    def _draw(self, genes: Tensor, generations: int, generator: Generator) -> Iterator[Draws]:
        """Small populations draw for many generations at once, to save on calls."""
        algorithm, (runs, size, weights) = self.algorithm, genes.shape
        together = max(1, _GENES_PER_DRAW // genes.numel())
        for done in range(0, generations, together):
            count = min(together, generations - done)
            pairs = count, runs, size // 2, weights
            bits = variation.crossover_bits(
                algorithm.crossover, self.coding.bits, generator, *pairs
            )
            ranks: Iterable[Tensor | None] = repeat(None)
            mutations: Iterable[Tensor | None] = repeat(None)
            if algorithm.mutation != "srinivas_patnaik":
                bits = operators.with_probability(bits, algorithm.crossover_probability, generator)
            if algorithm.selection == "tournament":
                entrants = algorithm.tournament_size
                ranks = operators.tournament_ranks(size, entrants, generator, count, runs, size)
            if algorithm.mutation == "power_of_two":
                mutations = drawn = operators.uniform(generator, count, *genes.shape)
                if not self.follows_stall:
                    mutations = self._steps(drawn, self.base_rate, self.steps[:1], generator)
            yield from map(Draws, bits, ranks, mutations, strict=False)

    def _fitness(self, ranked_errors: Tensor) -> Tensor:
        """What the roulette weighs, for the members. Errors below zero are shifted up to it."""
        errors = ranked_errors[:, :-1] - ranked_errors[:, :1].clamp(max=0)
        offset = 1e-30 if self.algorithm.selection == "inverse_roulette" else 1
        return errors.add_(offset).reciprocal_()

    def _steps(
        self, draws: Tensor, rate: float | Tensor, table: Tensor, generator: Generator
    ) -> Tensor:
        steps = first = variation.power_of_two_steps(draws, rate, table)
        for _ in range(self.algorithm.steps_per_mutation - 1):
            more = variation.power_of_two_steps(
                operators.uniform(generator, *draws.shape), 1, table
            )
            steps = steps + more * (first != 0)
        return steps

    def _mutate(
        self, state: State, genes: Tensor, drawn: Tensor | None, generator: Generator
    ) -> Tensor:
        if self.follows_stall:
            state["rate"], dynstep = self.rate_and_dynstep(state["stalled"])
            if self.algorithm.reset_at_full_rate:
                state["stalled"] = state["stalled"].masked_fill(state["rate"] >= 1, 0)
        if drawn is None:
            return variation.flip_bits(
                genes, self.coding.bits, state["rate"].view(-1, 1, 1, 1), generator
            )
        if self.follows_stall:
            table = self.steps.index_select(0, dynstep.clamp_(max=len(self.steps) - 1))
            drawn = self._steps(drawn, state["rate"].view(-1, 1, 1), table, generator)
        return self.coding.add(genes, drawn)

    def _vary_by_fitness(
        self,
        state: State,
        parents: Tensor,
        errors: Tensor,
        ranks: Tensor,
        draws: Draws,
        generator: Generator,
    ) -> Tensor:
        crossing, flipping = variation.srinivas_patnaik_rates(self._fitness(errors), ranks)
        bits = operators.with_probability(draws.swapped_bits, crossing, generator)
        state["rate"] = flipping.clamp_(min=self.base_rate).mean(1).float()
        children = operators.exchange_bits(parents, bits)
        return variation.flip_bits(children, self.coding.bits, flipping[..., None, None], generator)
