"""Each algorithm on the paper's Tables 2 and 3, on 4-bit parity and on a table."""

import argparse
import statistics
import time

import torch

from evo_nas.config.schema import EvolveConfig, OptionalTableConfig
from evo_nas.neuroevolution.tasks import parity_task
from evo_nas.stages.evolve import held_out_scores, make_evolution, make_task

LIMIT, TARGET = 40_000, 1e-6


def print_row(name: str, generations: list[int], failures: int, seconds: float) -> None:
    mean, median = statistics.mean(generations), statistics.median(generations)
    print(f"| {name} | {mean:,.0f} | {median:,.0f} | {failures} | {seconds:.1f} |", flush=True)


def back_propagate(runs: int, seed: int, spread: float) -> None:
    """The paper's baseline, rate 0.7 and momentum 0.9, with all runs in one batch as ours are."""
    started, torch_generator = time.perf_counter(), torch.Generator().manual_seed(seed)
    errors_of = parity_task(3, 3).problem(spread, torch.device("cpu")).objective
    weights = spread * (
        2 * torch.rand(runs, 16, generator=torch_generator, dtype=torch.float64) - 1
    )
    optimizer = torch.optim.SGD([weights.requires_grad_()], lr=0.7, momentum=0.9)
    solved_at, limit = torch.full((runs,), -1), 10 * LIMIT
    for epoch in range(limit):
        errors = errors_of(weights)
        solved_at[(errors < TARGET) & (solved_at < 0)] = epoch
        if (solved_at >= 0).all():
            break
        optimizer.zero_grad()
        # Classical back-propagation descends half the squared error.
        (errors.sum() / 2).backward()
        optimizer.step()
    epochs = solved_at.where(solved_at >= 0, limit).tolist()
    name = f"back-propagation from ±{spread:g}, up to {limit:,} epochs"
    print_row(name, epochs, int((solved_at < 0).sum()), time.perf_counter() - started)


def on_parity(title: str, algorithms: list[str], **settings: object) -> None:
    print(f"\n| {title} | Mean generations | Median | Failures | Seconds |\n" + "|---" * 5 + "|")
    for algorithm in algorithms:
        config = EvolveConfig(algorithm=algorithm, **settings)
        started = time.perf_counter()
        evolution = make_evolution(config, make_task(config)[0]).run()
        seconds = time.perf_counter() - started
        print_row(algorithm, evolution.generations(), evolution.solved().count(False), seconds)


def on_table(data: OptionalTableConfig, **settings: object) -> None:
    print("\n| Table | Training error | Held-out score | Guessing | Seconds |\n" + "|---" * 5 + "|")
    for algorithm in ("improved", "heuristic"):
        config = EvolveConfig(algorithm=algorithm, data=data, **settings)
        task, train, test = make_task(config)
        started = time.perf_counter()
        results = (evolution := make_evolution(config, task).run()).results
        seconds = time.perf_counter() - started
        models = map(task.with_weights, evolution.coding.decode(results["genes"], torch.float32))
        scores = torch.tensor([list(held_out_scores(m, train, test).values()) for m in models])
        errors = results["error"]
        print(
            f"| {algorithm} | {errors.mean():.3f} ± {errors.std():.3f} | {scores[:, 0].mean():.3f} "
            f"± {scores[:, 0].std():.3f} | {scores[0, 1]:.3f} | {seconds:.1f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--table", help="a CSV file")
    parser.add_argument("--target", default="quality", help="its label column")
    options = parser.parse_args()
    settings = {"runs": options.runs, "seed": options.seed}

    on_parity("XOR", ["improved", "heuristic", "adaptive", "canonical"], **settings)
    back_propagate(options.runs, options.seed, 1.0)
    on_parity("4-bit parity", ["improved", "heuristic"], task="parity", **settings)
    if options.table:
        on_table(OptionalTableConfig("table", options.table, target=options.target), **settings)


if __name__ == "__main__":
    main()
