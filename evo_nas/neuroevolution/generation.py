"""One generation of many independent populations, with no read from the device."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from evo_nas.evolution import operators
from evo_nas.evolution.stagnation import adaptive_rate, count_stall
from evo_nas.neuroevolution import variation
from evo_nas.neuroevolution.algorithms import Algorithm
from evo_nas.neuroevolution.coding import Coding

# (count, weights) to (count,) errors, lower being better.
Objective = Callable[[Tensor], Tensor]
# Tensors whose first dimension is the run.
State = dict[str, Tensor]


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

    def rate_and_dynstep(self, stalled: Tensor) -> tuple[Tensor, Tensor]:
        """The paper's counter and dynstep follow from the stall count, so neither is stored."""
        rate = adaptive_rate(stalled, self.base_rate, self.algorithm.rate_increment)
        if not self.algorithm.dynstep_interval:
            return rate, torch.zeros_like(stalled)
        return rate, (stalled // self.algorithm.dynstep_interval).masked_fill_(rate >= 1, 0)

    def advance(self, state: State, objective: Objective, generator: Generator) -> None:
        """Score the populations in `state`, and replace them with their children."""
        genes = state["genes"]
        weights = self.coding.decode(genes.flatten(0, 1), state["elite_error"].dtype)
        errors = objective(weights).view(genes.shape[:2])
        # Infinities go too: minus infinity is an overflow, not a solution.
        errors = errors.nan_to_num(torch.inf, torch.inf, torch.inf)
        self._keep_elite(state, errors)
        state["genes"] = self._breed(state, errors, generator)

    def _keep_elite(self, state: State, errors: Tensor) -> None:
        """Record a new best, or put the old one in place of the worst if it has been lost."""
        genes, before = state["genes"], state["elite_error"]
        lowest, best = errors.min(1, keepdim=True)
        improved, lost = lowest < before, lowest > before
        state["elite"] = _rows(genes, best).where(improved.unsqueeze(2), state["elite"])
        state["elite_error"] = lowest.minimum(before)
        state["stalled"] = count_stall(state["stalled"], improved.squeeze(1))

        worst = errors.argmax(1, keepdim=True)
        errors.scatter_(1, worst, before.where(lost, errors.gather(1, worst)))
        slot = worst.unsqueeze(2).expand_as(state["elite"])
        genes.scatter_(1, slot, state["elite"].where(lost.unsqueeze(2), genes.gather(1, slot)))

    def _fitness(self, errors: Tensor, lowest: Tensor) -> Tensor:
        """What the roulette weighs. Errors below zero are first shifted up to it."""
        errors = errors - lowest.clamp(max=0)
        if self.algorithm.selection == "inverse_roulette":
            return errors.add_(1e-30).reciprocal_()
        return errors.add_(1).reciprocal_()

    def _breed(self, state: State, errors: Tensor, generator: Generator) -> Tensor:
        algorithm, bits, size = self.algorithm, self.coding.bits, errors.shape[1]
        if algorithm.selection == "tournament":
            chosen = operators.tournament_selection(
                -errors, size, generator, algorithm.tournament_size
            )
        else:
            fitness = self._fitness(errors, state["elite_error"])
            chosen = operators.roulette_selection(fitness, size, generator)
        parents = _rows(state["genes"], chosen)

        if algorithm.mutation == "srinivas_patnaik":
            fitness = self._fitness(errors, state["elite_error"])
            crossing, flipping = variation.srinivas_patnaik_rates(fitness, chosen)
            children = variation.crossover(parents, algorithm.crossover, bits, crossing, generator)
            state["rate"] = flipping.clamp_(min=self.base_rate).mean(1).float()
            return variation.flip_bits(children, bits, flipping[..., None, None], generator)

        children = variation.crossover(
            parents, algorithm.crossover, bits, algorithm.crossover_probability, generator
        )
        rate, dynstep = self.rate_and_dynstep(state["stalled"])
        state["rate"] = rate
        if algorithm.reset_at_full_rate:
            state["stalled"] = state["stalled"].masked_fill(rate >= 1, 0)
        if algorithm.mutation == "bit_flip":
            return variation.flip_bits(children, bits, rate.view(-1, 1, 1, 1), generator)

        table = self.steps.index_select(0, dynstep.clamp_(max=len(self.steps) - 1))
        steps = variation.power_of_two_steps(children.shape, rate, table, generator)
        for _ in range(algorithm.steps_per_mutation - 1):
            more = variation.power_of_two_steps(
                steps.shape, torch.ones_like(rate), table, generator
            )
            children = self.coding.add(children, more * (steps != 0))
        return self.coding.add(children, steps)


def _rows(genes: Tensor, chosen: Tensor) -> Tensor:
    """From (runs, individuals, weights) genes, each run's `chosen` (runs, count) individuals."""
    return genes.gather(1, chosen.unsqueeze(2).expand(-1, -1, genes.shape[2]))
