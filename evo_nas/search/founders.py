"""The first population."""

from functools import partial

import torch
from torch import Generator

from evo_nas.config.schema.training import USUAL_GA, GAConfig
from evo_nas.evolution.operators import roulette_selection, tournament_selection
from evo_nas.evolution.population import Population
from evo_nas.spaces.candidates import Candidates


def found_population(
    candidates: Candidates,
    generator: Generator,
    *,
    size: int = USUAL_GA["population_size"],
    selection: str = GAConfig.selection,
    tournament_size: int = GAConfig.tournament_size,
    crossover: str = GAConfig.crossover,
    crossover_probability: float = GAConfig.crossover_probability,
    mutation_probability: float | None = None,
    mutation_increment: float = GAConfig.mutation_increment,
    focus: int = GAConfig.focus,
    screening: int = GAConfig.screening,
) -> Population:
    """The space's own founders, or else roomy ones, and random ones. Offspring keep the limits."""
    drawn = candidates.distinct(size, generator, focus)
    if focus > 1 and not candidates.founders:
        drawn[:0] = [candidates.roomy(generator, focus) for _ in range(size // 2)]
    founders = [*dict.fromkeys([*candidates.founders, *drawn])][:size]
    choices = candidates.choices
    tournament = partial(tournament_selection, size=tournament_size)
    return Population(
        torch.tensor(founders),
        choices,
        selection=tournament if selection == "tournament" else roulette_selection,
        crossover_block_size=candidates.space.genes_per_block if crossover == "block" else 1,
        crossover_probability=crossover_probability,
        mutation_probability=1 / len(choices)
        if mutation_probability is None
        else mutation_probability,
        mutation_increment=mutation_increment,
        ordered=candidates.space.tactics.ordered_genes,
        repair=candidates.repair,
        screening=screening,
        prior=candidates.capacity,
    )
