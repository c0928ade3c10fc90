"""The genetic algorithm, as a callback that runs one generation at each epoch's end.

After P. Radiuk, "Application of a genetic algorithm to search for the optimal convolutional neural
network architecture with weight distribution", 2020.
"""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Generator, Tensor

from evo_nas.config.schema import GAConfig
from evo_nas.data.images import ImageSet
from evo_nas.errors import InputError, TrainingError
from evo_nas.evolution.operators import roulette_selection, tournament_selection
from evo_nas.evolution.population import Population
from evo_nas.search.fitness import size_exponent, with_size
from evo_nas.search.module import SupernetModule
from evo_nas.search.scoring import Scores, score_children
from evo_nas.seeding import generator_for
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.candidates import Candidates, Genes
from evo_nas.spaces.space import op_shares

MOST_SCORING_IMAGES = 1000
ALL_NAN = "every child scored NaN; start again with a lower recipe.learning_rate"


def found_population(
    candidates: Candidates,
    generator: Generator,
    *,
    size: int = GAConfig.population_size,
    selection: str = GAConfig.selection,
    tournament_size: int = GAConfig.tournament_size,
    crossover: str = GAConfig.crossover,
    crossover_probability: float = GAConfig.crossover_probability,
    mutation_probability: float | None = None,
    mutation_increment: float = GAConfig.mutation_increment,
) -> Population:
    """Random members, all of whose descendants will be within the limits too."""
    founders, choices = candidates.distinct(size, generator), candidates.choices
    if len(founders) < size and not candidates.limits:
        raise InputError(f"the search space is too small for a population of {size}")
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
        repair=candidates.repair,
    )


class GeneticSearch(Callback):
    """Evolves `candidates` against a `SupernetModule`. The options are those of `ga.*`.

    For the share `warmup` of the epochs nothing evolves, and the module trains random candidates.
    """

    def __init__(
        self,
        candidates: Candidates,
        validation: ImageSet,
        population: Population | None = None,
        *,
        generation_size: int = GAConfig.generation_size,
        fitness: str = GAConfig.fitness,
        scoring_images: int = MOST_SCORING_IMAGES,
        scoring_batch_size: int = GAConfig.scoring_batch_size,
        warmup: float = GAConfig.warmup,
        exploration: float = GAConfig.exploration,
        size_weight: float = GAConfig.size_weight,
        baselines: int = GAConfig.baselines,
        seed: int = 0,
    ) -> None:
        self.candidates, self.validation = candidates, validation
        self.population = population or found_population(
            candidates, generator_for(seed, "founders")
        )
        self.generation_size, self.score_name = generation_size, fitness
        self.scoring_images, self.scoring_batch_size = scoring_images, scoring_batch_size
        self.warmup, self.exploration, self.size_weight = warmup, exploration, size_weight
        self.randoms = candidates.distinct(baselines, generator_for(seed, "baselines"))
        self.seed, self.generations, self.exponent = seed, 0, 0.0

    @property
    def members(self) -> list[Genes]:
        return list(map(tuple, self.population.genomes.tolist()))

    @property
    def best(self) -> Architecture:
        return self.candidates.architecture(self.members[0])

    @cached_property
    def largest(self) -> Genes:
        return self.candidates.largest()

    def _params(self, cells: Sequence[Genes]) -> Tensor:
        return torch.tensor([self.candidates.params(genes) for genes in cells])

    def weigh_size(self, scores_of_randoms: Scores) -> None:
        scores = getattr(scores_of_randoms, self.score_name)
        self.exponent = size_exponent(scores, self._params(self.randoms), self.size_weight)

    def fitness(self, cells: Sequence[Genes], scores: Scores) -> Tensor:
        largest = self.candidates.params(self.largest)
        return with_size(
            getattr(scores, self.score_name), self._params(cells), largest, self.exponent
        )

    def _is_evolving(self, trainer: Trainer) -> bool:
        # A run that is resumed with more epochs does not go back to warming up.
        warmup_epochs = math.floor(self.warmup * (trainer.max_epochs or 0))
        return self.generations > 0 or trainer.current_epoch >= warmup_epochs

    def _offspring_or_random(self, generator: Generator) -> Sequence[int]:
        """Weights that only ever serve the population would make every outsider look bad."""
        if torch.rand((), generator=generator) < self.exploration:
            return self.candidates.draw(generator)
        return self.population.sample(generator).tolist()

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.validation = self.validation.moved_if_it_fits(trainer.strategy.root_device)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, SupernetModule)
        evolving = self._is_evolving(trainer)
        pl_module.sample_genes = self._offspring_or_random if evolving else self.candidates.draw

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, SupernetModule)
        if self._is_evolving(trainer):
            with trainer.precision_plugin.forward_context():
                pl_module.history[-1].update(self._run_generation(pl_module))

    def _score(self, module: SupernetModule, cells: Sequence[Genes], indices: Tensor) -> Scores:
        """Each rank scores its share of the cells, and all ranks learn every score."""
        own = slice(module.global_rank, None, module.trainer.world_size)
        genotypes = [self.candidates.space.decode(genes) for genes in cells[own]]
        table = torch.zeros(2, len(cells), dtype=torch.float64)
        table[:, own] = torch.stack(
            score_children(
                module.network, genotypes, self.validation, indices, self.scoring_batch_size
            )
        ).double()
        if module.trainer.world_size > 1 and cells:
            table = module.trainer.strategy.reduce(table.to(module.device), reduce_op="sum").cpu()
        return Scores(*table)

    def _run_generation(self, module: SupernetModule) -> dict[str, float]:
        generator = generator_for(self.seed, "generation", self.generations)
        everything = torch.randperm(len(self.validation), generator=generator)
        subset, members = everything[: self.scoring_images], self.members
        if self.size_weight and not self.generations:
            self.weigh_size(self._score(module, self.randoms, subset))

        scores = self._score(module, members, subset)
        bred = self.population.ask(self.fitness(members, scores), self.generation_size, generator)
        children = list(map(tuple, bred.tolist()))
        scores = Scores(
            *map(torch.cat, zip(scores, self._score(module, children, subset), strict=True))
        )
        fitness = self.fitness(members + children, scores)
        survivors = self.population.tell(bred, fitness)
        self.generations += 1

        fitness = fitness[survivors][fitness[survivors].isfinite()]
        if not len(fitness):
            raise TrainingError(ALL_NAN)
        on_subset = on_everything = scores.accuracy[survivors[0]]
        if len(subset) < len(everything):
            on_everything = self._score(module, self.members[:1], everything).accuracy
        shares = op_shares([self.candidates.space.decode(genes) for genes in self.members])
        return {
            "fitness/min": fitness.min().item(),
            "fitness/mean": fitness.mean().item(),
            "fitness/max": fitness.max().item(),
            "fitness/std": fitness.std(correction=0).item(),
            "population/newcomers": int((survivors >= len(survivors)).sum()),
            "population/diversity": self.population.diversity(),
            "best_accuracy/subset": on_subset.item(),
            "best_accuracy/whole_validation": on_everything.item(),
            **{f"op_share/{op}": share for op, share in shares.items()},
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            "genomes": self.population.genomes,
            "stalled": self.population.stalled,
            "generations": self.generations,
            "exponent": self.exponent,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.population.genomes = state_dict["genomes"]
        self.population.stalled = state_dict["stalled"]
        self.generations = state_dict["generations"]
        self.exponent = state_dict.get("exponent", 0.0)
