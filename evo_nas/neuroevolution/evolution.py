"""Many independent runs, advanced in rounds. The host reads the device only between rounds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import psutil
import torch
from torch import Generator, Tensor

from evo_nas.errors import InputError, TrainingError
from evo_nas.evolution.operators import uniform
from evo_nas.neuroevolution.algorithms import Algorithm
from evo_nas.neuroevolution.coding import Coding
from evo_nas.neuroevolution.generation import Breeder, Objective, State, new_attempt
from evo_nas.seeding import generator_for

GENERATIONS_PER_ROUND = 25
_ROW_SPACING = 1.05
_LEAST_GAIN, _VANISHED = 0.02, 0.01
_BYTES_PER_GENE, _BYTES_PER_FLIPPED_BIT = 48, 4


@dataclass(frozen=True)
class Problem:
    """Populations start within `spread` of `start`, whose length, type and device are the weights'.

    Each population's first member is `start` itself if `include_start` is set.
    """

    objective: Objective
    start: Tensor
    spread: float
    include_start: bool = False


def should_restart(age: Tensor, first: Tensor, earlier: Tensor, now: Tensor) -> Tensor:
    """Whether doubling an attempt's age, which took its error from `earlier` to `now`, was in vain.

    An error that has all but vanished since `first` is one that goes to zero, and must keep
    halving. Any other may be near a floor that noise sets, and need only gain a little: a share of
    itself or, if it has an offset, of all that the attempt has gained.
    """
    size = earlier.abs()
    needed = (size / 2).where(
        size < _VANISHED * first.abs(), _LEAST_GAIN * size.minimum(first - now)
    )
    return (age > GENERATIONS_PER_ROUND) & ~(earlier - now > needed)


def _check_memory(genes: int, bytes_per_gene: int, device: torch.device) -> None:
    needed, free = genes * bytes_per_gene, psutil.virtual_memory().available
    if device.type == "cuda":
        free = torch.cuda.mem_get_info(device)[0]
    if needed > free:
        raise InputError(
            f"runs x population x weights is {genes:,} genes, which need {needed / 2**30:.1f} GiB, "
            f"but {free / 2**30:.1f} GiB is free: evolve fewer weights, or use gradient descent"
        )


class Evolution:
    """`results` holds, for every run, its best genes ever, their error, and when it was solved.

    A run is solved when its error is below `target_error`, and is then dropped from the work.
    """

    def __init__(
        self,
        problem: Problem,
        algorithm: Algorithm,
        coding: Coding,
        *,
        runs: int,
        population_size: int,
        max_generations: int,
        target_error: float,
        seed: int,
    ) -> None:
        start = problem.start
        if population_size < 2 or population_size % 2:
            raise InputError(
                f"population_size is {population_size}; it must be even, to form pairs"
            )
        coding.check_holds(max(problem.spread, start.abs().max().item()))
        flipped_bits = 0 if algorithm.mutation == "power_of_two" else coding.bits
        genes = runs * population_size * len(start)
        _check_memory(genes, _BYTES_PER_GENE + _BYTES_PER_FLIPPED_BIT * flipped_bits, start.device)

        self.problem, self.coding, self.restarts = problem, coding, algorithm.restarts
        self.breeder = Breeder(algorithm, coding, len(start), start.device)
        self.population_size, self.max_generations = population_size, max_generations
        self.target_error, self.seed = target_error, seed
        self.scored = 0
        self.history: list[dict[str, float]] = []
        self.active = self._begin(runs, generator_for(seed, "founders", 0, start.device))
        self.active["run"] = torch.arange(runs, device=start.device)
        self.results = {
            "genes": self.active["elite"][:, 0].clone(),
            "error": self.active["elite_error"][:, 0].clone(),
            "solved_at": torch.full((runs,), -1, device=start.device),
        }

    @property
    def finished(self) -> bool:
        """The founders are generation 0, so one population more is scored than is bred."""
        return self.scored > self.max_generations or len(self.active["run"]) == 0

    def _begin(self, runs: int, generator: Generator) -> State:
        start = self.problem.start
        offsets = 2 * uniform(generator, runs, self.population_size, len(start)) - 1
        if self.problem.include_start:
            offsets[:, 0] = 0
        state = new_attempt(self.coding.encode(start + self.problem.spread * offsets), start.dtype)
        unknown = state["elite_error"][:, 0]
        return state | {"age": state["stalled"].clone(), "first": unknown, "earlier": unknown}

    @torch.inference_mode()
    def run_round(self) -> None:
        generator = generator_for(self.seed, "round", self.scored, self.problem.start.device)
        state, left = self.active, self.max_generations + 1 - self.scored
        generations = min(GENERATIONS_PER_ROUND, left)
        errors = self.breeder.advance(state, self.problem.objective, generations, generator)
        self._record(errors)
        self.scored += generations
        unsolved = (self.results["solved_at"][state["run"]] < 0).nonzero().squeeze(1)
        # Rows thin out as a run grows long, since each costs several generations' time to log.
        due = not self.history or self.scored > _ROW_SPACING * self.history[-1]["generation"]
        if due or self.finished or not len(unsolved):
            self._summarise()
        if self.restarts:
            self._restart_those_stuck(errors, generator)
        if len(unsolved) < len(state["run"]):
            self.active = {name: values[unsolved] for name, values in state.items()}

    def _record(self, errors: Tensor) -> None:
        """`errors` is (active runs, generations): each elite's error through the round."""
        results, run, now = self.results, self.active["run"], errors[:, -1]
        better = (now < results["error"][run]).unsqueeze(1)
        results["genes"][run] = self.active["elite"][:, 0].where(better, results["genes"][run])
        results["error"][run] = now.minimum(results["error"][run])
        above_target = (errors >= self.target_error).sum(1)
        results["solved_at"][run] = (self.scored + above_target).where(now < self.target_error, -1)

    def _restart_those_stuck(self, errors: Tensor, generator: Generator) -> None:
        state, now = self.active, errors[:, -1]
        state["first"] = state["first"].where(state["first"].isfinite(), errors[:, 0])
        state["age"] = state["age"] + GENERATIONS_PER_ROUND
        rounds = state["age"] // GENERATIONS_PER_ROUND
        doubled = rounds & (rounds - 1) == 0
        stuck = doubled & should_restart(state["age"], state["first"], state["earlier"], now)
        state["earlier"] = now.where(doubled, state["earlier"])
        indices = stuck.nonzero().squeeze(1)
        if len(indices):
            for name, values in self._begin(len(indices), generator).items():
                state[name] = state[name].index_put((indices,), values)

    def _summarise(self) -> None:
        """Errors are over all runs, and the rest are means over those that are still going."""
        _, dynstep = self.breeder.rate_and_dynstep(self.active["stalled"])
        genes = self.active["genes"].float()
        distance = (genes - genes.mean(1, keepdim=True)).abs_().mean()
        self.history.append(
            {
                "generation": self.scored - 1,
                "error/best": self.results["error"].min().item(),
                "error/median_run": self.results["error"].median().item(),
                "mutation/rate": self.active["rate"].mean().item(),
                "mutation/dynstep": dynstep.float().mean().item(),
                "population/diversity": distance.item() * self.coding.resolution,
                "runs/solved": int((self.results["solved_at"] >= 0).sum()),
            }
        )

    def run(self, after_round: Callable[[], None] = lambda: None) -> Evolution:
        while not self.finished:
            self.run_round()
            after_round()
        if not self.results["error"].isfinite().any():
            raise TrainingError("every candidate's fitness was NaN or infinite")
        return self

    def best_weights(self) -> Tensor:
        """The best that any run ever found."""
        genes = self.results["genes"][self.results["error"].argmin()]
        return self.coding.decode(genes, self.problem.start.dtype)

    def generations(self) -> list[int]:
        """When each run was solved. One that was not counts as `max_generations`."""
        return [self.max_generations if at < 0 else at for at in self.results["solved_at"].tolist()]

    def solved(self) -> list[bool]:
        return (self.results["solved_at"] >= 0).tolist()

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("active", "results", "scored", "history")}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        device = self.problem.start.device
        self.active = {name: values.to(device) for name, values in saved["active"].items()}
        self.results = {name: values.to(device) for name, values in saved["results"].items()}
        self.scored, self.history = saved["scored"], saved["history"]
