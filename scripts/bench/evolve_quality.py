"""Each algorithm on the paper's Tables 2 and 3, on 4-bit parity and on a table."""

import argparse
import statistics
import time
from functools import partial

import torch

from evo_nas.config.schema import EvolveConfig, OptionalTableConfig
from evo_nas.neuroevolution.tasks import parity_task
from evo_nas.stages.evolve import held_out_scores, make_evolution, make_task

MOST_EPOCHS = 100_000
OPTIMIZERS = {
    "back-propagation": partial(torch.optim.SGD, lr=0.7, momentum=0.9),
    "Adam": partial(torch.optim.Adam, lr=0.1),
}


def print_row(name: str, generations: list[int], failures: int, seconds: float) -> None:
    mean, median = statistics.mean(generations), statistics.median(generations)
    print(f"| {name} | {mean:,.0f} | {median:,.0f} | {failures} | {seconds:.1f} |", flush=True)


def descend(name: str, target: float, runs: int, seed: int) -> None:
    """Gradient descent on XOR from weights within ±1, with all runs in one batch as ours are."""
    started, generator = time.perf_counter(), torch.Generator().manual_seed(seed)
    errors_of = parity_task(3, 3).problem(1, torch.device("cpu")).objective
    weights = 2 * torch.rand(runs, 16, generator=generator, dtype=torch.float64) - 1
    optimizer = OPTIMIZERS[name]([weights.requires_grad_()])
    solved_at = torch.full((runs,), MOST_EPOCHS)
    for epoch in range(MOST_EPOCHS):
        errors = errors_of(weights)
        solved_at = solved_at.where(errors >= target, solved_at.clamp(max=epoch))
        if (solved_at < MOST_EPOCHS).all():
            break
        optimizer.zero_grad()
        # Classical back-propagation descends half the squared error.
        (errors.sum() / 2).backward()
        optimizer.step()
    failures = int((solved_at == MOST_EPOCHS).sum())
    print_row(name, solved_at.tolist(), failures, time.perf_counter() - started)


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

    for target, baselines in ((1e-6, ["adaptive", "canonical"]), (1e-4, [])):
        algorithms = ["improved", "heuristic", *baselines]
        on_parity(f"XOR to {target:g}", algorithms, target_error=target, **settings)
        for name in OPTIMIZERS:
            descend(name, target, **settings)
    on_parity("4-bit parity", ["improved", "heuristic"], task="parity", **settings)
    if options.table:
        on_table(OptionalTableConfig("table", options.table, target=options.target), **settings)


if __name__ == "__main__":
    main()
