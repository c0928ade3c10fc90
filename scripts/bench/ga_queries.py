"""The genetic algorithm alone, on a table's true accuracies.

It counts the distinct networks looked up until one is in the table's top 0.1%, by validation
accuracy where the table has that.
"""

import argparse
import random
import statistics
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from truth import read_table

from evo_nas.config.schema.training import USUAL_GA
from evo_nas.search.founders import found_population
from evo_nas.seeding import generator_for
from evo_nas.spaces.candidates import Candidates, Genes

MOST_GENERATIONS = 1000
PAPER = {"size": 20, "children": 20, "selection": "roulette", "mutation_probability": 0.02}

type Truth = dict[Genes, float]


def evolved(
    candidates: Candidates,
    truth: Truth,
    seed: int,
    children: int = USUAL_GA["generation_size"],
    prior: bool = True,
    **options: Any,
) -> Iterator[Genes]:
    generator = generator_for(seed, "queries")
    population = found_population(candidates, generator, **options)
    population.surrogate.prior = candidates.capacity if prior else None

    def look_up(genomes: torch.Tensor) -> torch.Tensor:
        return torch.tensor([truth[tuple(genes)] for genes in genomes.tolist()])

    yield from map(tuple, population.genomes.tolist())
    for _ in range(MOST_GENERATIONS):
        bred = population.ask(look_up(population.genomes), children, generator)
        yield from map(tuple, bred.tolist())
        population.tell(bred, look_up(torch.cat([population.genomes, bred])))


def regularized(
    candidates: Candidates, truth: Truth, seed: int, size: int, sample: int
) -> Iterator[Genes]:
    """Real et al. (2019): mutate one gene of a tournament's winner, and retire the oldest."""
    draws, choices = random.Random(seed), candidates.space.choices
    population: deque[tuple[float, list[int]]] = deque(maxlen=size)
    for _ in range(20 * MOST_GENERATIONS):
        genes = [*map(draws.randrange, choices)]
        if len(population) == size:
            genes, at = [*max(draws.sample(population, sample))[1]], draws.randrange(len(choices))
            genes[at] = (genes[at] + draws.randrange(1, choices[at])) % choices[at]
        if network := candidates.space.canonical(genes):
            population.append((truth[network], genes))
            yield network


def shuffled(
    candidates: Candidates, truth: Truth, seed: int, by: dict[Genes, float] | None = None
) -> Iterator[Genes]:
    cells = random.Random(seed).sample([*truth], len(truth))
    yield from sorted(cells, key=by.get, reverse=True) if by else cells


def queries(cells: Iterator[Genes], truth: Truth, goal: float) -> int | None:
    seen = set()
    for genes in cells:
        seen.add(genes)
        if truth[genes] >= goal:
            return len(seen)
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="of NAS-Bench-201 or NAS-Bench-Macro")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=200)
    options = parser.parse_args()

    candidates, table = read_table(options.table)
    accuracy = table.get("valid_accuracy", table["test_accuracy"])
    goal, connected = accuracy.nlargest(len(table) // 1000).min(), table["genes"].dropna().unique()
    truth = {
        genes: accuracy[candidates.architecture(genes).to_json()["genotype"]] for genes in connected
    }
    methods = {
        "Default": evolved,
        "Default, without the prior": partial(evolved, prior=False, focus=1),
        "Without the surrogate too": partial(evolved, screening=1, focus=1),
        "The paper's settings": partial(evolved, screening=1, focus=1, **PAPER),
        **{
            f"Regularized evolution, {sample} of {size}": partial(
                regularized, size=size, sample=sample
            )
            for size, sample in ((10, 3), (10, 5), (20, 5), (20, 10))
        },
        "Most parameters first": partial(shuffled, by={g: candidates.params(g) for g in truth}),
        "Random search": shuffled,
    }
    print("| Method | Mean | Standard error | Median | Gave up |\n" + "|---" * 5 + "|")
    for name, method in methods.items():
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        results = [queries(method(candidates, truth, seed), truth, goal) for seed in seeds]
        counts = [count for count in results if count]
        error = statistics.stdev(counts) / len(counts) ** 0.5
        print(
            f"| {name} | {statistics.mean(counts):.1f} | {error:.1f} | "
            f"{statistics.median(counts):.0f} | {results.count(None)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
