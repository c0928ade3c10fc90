"""Time a generation of weight evolution beside DEAP, PyGAD and EvoTorch. Run `make bench-evolve`.

Every side evolves the 16 weights of the 3-3-1 XOR network with a population of 20, scores the whole
population in one vectorised call, and uses tournaments, crossover, mutation and elitism from its
own library. None stops early. Each figure is the median CPU time of repeats taken in turns.
"""

import argparse
import logging
import random
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from io import StringIO
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pygad
import torch
from deap import base, creator, tools

from evo_nas.config.schema import EvolveConfig
from evo_nas.neuroevolution.tasks import parity_task
from evo_nas.stages.evolve import evolve

# EvoTorch imports Ray for its remote workers, which are not used here.
sys.modules["ray"] = sys.modules["ray.util"] = mock.MagicMock()
# It also compiles two one-line helpers with TorchScript, which torch no longer has.
torch.jit.script = lambda function: function
import evotorch
from evotorch.algorithms import GeneticAlgorithm
from evotorch.operators import GaussianMutation, OnePointCrossOver
from evotorch.operators import functional as evotorch_functional

POPULATION, WEIGHTS = 20, 16
TASK = parity_task(3, 3)
torch_errors = TASK.problem(10, torch.device("cpu")).objective
COLUMNS, TARGETS = TASK.model.perceptron.columns(TASK.rows).numpy(), TASK.targets.numpy()


def numpy_errors(weights: np.ndarray) -> np.ndarray:
    hidden = 1 / (1 + np.exp(-(weights[:, :12].reshape(-1, 3, 4) @ COLUMNS)))
    logits = (weights[:, None, 12:15] @ hidden)[:, 0] + weights[:, 15:]
    return np.square(1 / (1 + np.exp(-logits)) - TARGETS).sum(1)


def with_evo_nas(generations: int, runs: int, algorithm: str) -> None:
    """The whole command: its folder, TensorBoard curves, checkpoint and model included."""
    with TemporaryDirectory() as out, redirect_stdout(StringIO()):
        options = {"algorithm": algorithm, "runs": runs, "max_generations": generations}
        evolve(EvolveConfig(out, device="cpu", progress=False, target_error=0, **options))


def with_deap(generations: int, copy: Callable[[list], list]) -> None:
    """DEAP's own way to copy a member is deepcopy, which takes most of its time."""
    members = [
        creator.Individual(random.uniform(-10, 10) for _ in range(WEIGHTS))
        for _ in range(POPULATION)
    ]
    for _ in range(generations):
        for member, error in zip(members, numpy_errors(np.array(members)).tolist(), strict=True):
            member.fitness.values = (error,)
        (elite,) = tools.selBest(members, 1)
        members = [copy(one) for one in tools.selTournament(members, POPULATION, 2)]
        for first, second in zip(members[::2], members[1::2], strict=True):
            tools.cxUniform(first, second, 0.5)
        for member in members:
            tools.mutGaussian(member, 0, 1, 0.25)
        members[0] = elite


def with_pygad(generations: int) -> None:
    pygad.GA(
        num_generations=generations,
        num_parents_mating=POPULATION,
        fitness_func=lambda ga, weights, indices: -numpy_errors(np.asarray(weights, float)),
        fitness_batch_size=POPULATION,
        sol_per_pop=POPULATION,
        num_genes=WEIGHTS,
        init_range_low=-10,
        init_range_high=10,
        parent_selection_type="tournament",
        K_tournament=2,
        crossover_type="uniform",
        mutation_probability=0.25,
        suppress_warnings=True,
    ).run()


def with_evotorch(generations: int) -> None:
    problem = evotorch.Problem(
        "min",
        torch_errors,
        solution_length=WEIGHTS,
        initial_bounds=(-10, 10),
        dtype=torch.float64,
        vectorized=True,
    )
    operators = [OnePointCrossOver(problem, tournament_size=2), GaussianMutation(problem, stdev=1)]
    GeneticAlgorithm(problem, operators=operators, popsize=POPULATION, re_evaluate=False).run(
        generations
    )


@torch.inference_mode()
def with_evotorch_functional(generations: int, runs: int) -> None:
    """Its functional API, which alone among the peers also takes many runs as one batch."""

    def errors_of(weights: torch.Tensor) -> torch.Tensor:
        return torch_errors(weights.reshape(-1, WEIGHTS)).view(weights.shape[:-1])

    members = (20 * torch.rand(runs, POPULATION, WEIGHTS, dtype=torch.float64) - 10).squeeze(0)
    errors = errors_of(members)
    for _ in range(generations):
        children = evotorch_functional.one_point_cross_over(
            members, errors, tournament_size=2, objective_sense="min"
        )
        children = children + torch.randn(children.shape)
        members, errors = evotorch_functional.take_best(
            torch.cat([members, children], -2),
            torch.cat([errors, errors_of(children)], -1),
            POPULATION,
            objective_sense="min",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generations", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    logging.getLogger("evotorch").setLevel(logging.WARNING)
    np.seterr(over="ignore")
    creator.create("Fitness", base.Fitness, weights=(-1.0,))
    creator.create("Individual", list, fitness=creator.Fitness)
    probe = np.random.default_rng(0).normal(size=(POPULATION, WEIGHTS))
    assert np.allclose(numpy_errors(probe), torch_errors(torch.from_numpy(probe)).numpy())

    sides: dict[tuple[str, int], Callable[[int], None]] = {
        ("DEAP", 1): lambda n: with_deap(n, base.Toolbox().clone),
        ("DEAP, copying lists directly", 1): lambda n: with_deap(n, creator.Individual),
        ("PyGAD", 1): with_pygad,
        ("EvoTorch", 1): with_evotorch,
    }
    for runs in (1, 100):
        sides["EvoTorch, functional", runs] = lambda n, r=runs: with_evotorch_functional(n, r)
        for name in ("improved", "heuristic"):
            sides[f"evo_nas, {name}", runs] = lambda n, r=runs, a=name: with_evo_nas(n, r, a)

    timings: dict[tuple[str, int], list[float]] = {side: [] for side in sides}
    for function in sides.values():
        function(10)
    for _ in range(options.repeats):
        for side, function in sides.items():
            started = time.process_time()
            function(options.generations)
            timings[side].append((time.process_time() - started) / options.generations / side[1])
    medians = {side: statistics.median(values) for side, values in timings.items()}
    fastest = min(t for (name, runs), t in medians.items() if runs == 1 and "evo_nas" not in name)
    print("| Side | Runs | Microseconds a generation a run | Against the fastest peer's one run |")
    print("|---|---|---|---|")
    for (name, runs), seconds in medians.items():
        print(f"| {name} | {runs} | {seconds * 1e6:.1f} | {fastest / seconds:.2f}x |")


if __name__ == "__main__":
    main()
