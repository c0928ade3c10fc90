"""The genetic algorithm alone, on NAS-Bench-201's true validation accuracies.

It counts the distinct cells looked up until one is in the table's top 0.1%.
"""

import argparse
import statistics
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from truth import read_table

from evo_nas.config.schema.training import USUAL_GA
from evo_nas.search.founders import found_population
from evo_nas.seeding import generator_for
from evo_nas.spaces.candidates import Candidates, Genes
from evo_nas.spaces.nasbench201 import NasBench201
from evo_nas.spaces.skeleton import Skeleton

CANDIDATES = Candidates(NasBench201(), Skeleton(16, 5, 1, (3, 32, 32), 10))
PARAMS = cache(CANDIDATES.params)
MOST_GENERATIONS = 1000
PAPER = {"size": 20, "children": 20, "selection": "roulette", "mutation_probability": 0.02}

type Truth = dict[Genes, float]


def evolved(
    truth: Truth, seed: int, children: int = USUAL_GA["generation_size"], **options: Any
) -> Iterator[Genes]:
    generator = generator_for(seed, "queries")
    population = found_population(CANDIDATES, generator, **options)

    def look_up(genomes: torch.Tensor) -> torch.Tensor:
        return torch.tensor([truth[tuple(genes)] for genes in genomes.tolist()])

    yield from map(tuple, population.genomes.tolist())
    for _ in range(MOST_GENERATIONS):
        bred = population.ask(look_up(population.genomes), children, generator)
        yield from map(tuple, bred.tolist())
        population.tell(bred, look_up(torch.cat([population.genomes, bred])))


def shuffled(truth: Truth, seed: int, largest_first: bool = False) -> Iterator[Genes]:
    cells = list(truth)
    order = torch.randperm(len(cells), generator=generator_for(seed, "queries")).tolist()
    cells = [cells[index] for index in order]
    yield from sorted(cells, key=PARAMS, reverse=True) if largest_first else cells


def queries(cells: Iterator[Genes], truth: Truth, goal: float) -> int | None:
    seen = set()
    for genes in cells:
        seen.add(genes)
        if truth[genes] >= goal:
            return len(seen)
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="nasbench201_cifar10.csv.gz")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=200)
    options = parser.parse_args()

    table = read_table(options.table)
    goal = table["valid_accuracy"].nlargest(len(table) // 1000).min()
    connected = table["genes"].dropna().unique()
    strings = {genes: CANDIDATES.architecture(genes).to_json()["genotype"] for genes in connected}
    truth = {genes: table.at[string, "valid_accuracy"] for genes, string in strings.items()}
    methods: dict[str, Callable[[Truth, int], Iterator[Genes]]] = {
        "Default": evolved,
        "Default, mutation_increment=0.02": partial(evolved, mutation_increment=0.02),
        "Default, mutation_increment=0.1": partial(evolved, mutation_increment=0.1),
        "The paper's settings": partial(evolved, **PAPER),
        "Size alone: largest first": partial(shuffled, largest_first=True),
        "Random search": shuffled,
    }
    print("| Method | Mean | Standard error | Median | Gave up |\n" + "|---" * 5 + "|")
    for name, method in methods.items():
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        results = [queries(method(truth, seed), truth, goal) for seed in seeds]
        counts = [count for count in results if count]
        error = statistics.stdev(counts) / len(counts) ** 0.5
        print(
            f"| {name} | {statistics.mean(counts):.1f} | {error:.1f} | "
            f"{statistics.median(counts):.0f} | {results.count(None)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
