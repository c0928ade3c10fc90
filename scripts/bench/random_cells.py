"""Write an architecture file with uniformly random cells, as a baseline for a searched one."""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

from evo_nas.evolution.operators import random_genomes
from evo_nas.seeding import generator_for
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.genotype import decode, gene_choices


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("like", type=Path, help="the architecture.json whose network to keep")
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    searched = Architecture.load(arguments.like)
    choices = torch.tensor(gene_choices(len(searched.genotype.normal)))
    genome = random_genomes(choices, 1, generator_for(arguments.seed, "random cells"))[0]
    guess = replace(searched, genotype=decode(genome.tolist()))
    guess.save(arguments.out)
    print(f"{arguments.out}: {guess.cost()}")


if __name__ == "__main__":
    main()
