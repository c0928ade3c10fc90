"""The genetic algorithm, as a callback that runs one generation at each epoch's end.

After P. Radiuk, "Application of a genetic algorithm to search for the optimal convolutional neural
network architecture with weight distribution", 2020.
"""

import math
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from evo_nas.data.images import ImageSet
from evo_nas.errors import TrainingError
from evo_nas.evolution.population import Population
from evo_nas.search.module import SupernetModule
from evo_nas.search.scoring import Scores, score_children
from evo_nas.seeding import generator_for
from evo_nas.spaces.genotype import Genotype, decode, op_shares


class GeneticSearch(Callback):
    """`fitness` names a field of `Scores`. For the share `warmup` of the epochs nothing evolves,
    and the module goes on training uniformly random children.
    """

    def __init__(
        self,
        population: Population,
        validation: ImageSet,
        *,
        generation_size: int,
        fitness: str,
        scoring_images: int,
        scoring_batch_size: int,
        warmup: float,
        seed: int,
    ) -> None:
        self.population, self.validation = population, validation
        self.generation_size, self.fitness = generation_size, fitness
        self.scoring_images, self.scoring_batch_size = scoring_images, scoring_batch_size
        self.warmup, self.seed = warmup, seed
        self.generations = 0

    @property
    def best(self) -> Genotype:
        return decode(self.population.genomes[0].tolist())

    def _is_evolving(self, trainer: Trainer) -> bool:
        # A run that is resumed with more epochs does not go back to warming up.
        warmup_epochs = math.floor(self.warmup * (trainer.max_epochs or 0))
        return self.generations > 0 or trainer.current_epoch >= warmup_epochs

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.validation = self.validation.moved_if_it_fits(pl_module.device)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, SupernetModule)
        if self._is_evolving(trainer):
            pl_module.sample_genome = self.population.sample

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, SupernetModule)
        if self._is_evolving(trainer):
            with trainer.precision_plugin.forward_context():
                pl_module.history[-1].update(self._run_generation(pl_module))

    def _run_generation(self, module: SupernetModule) -> dict[str, float]:
        generator = generator_for(self.seed, "generation", self.generations)
        everything = torch.randperm(len(self.validation), generator=generator)
        subset = everything[: self.scoring_images]

        def score(genomes: Tensor, indices: Tensor) -> Scores:
            genotypes = [decode(genes) for genes in genomes.tolist()]
            return score_children(
                module.network, genotypes, self.validation, indices, self.scoring_batch_size
            )

        members = score(self.population.genomes, subset)
        children = self.population.ask(
            getattr(members, self.fitness), self.generation_size, generator
        )
        scores = Scores(*map(torch.cat, zip(members, score(children, subset), strict=True)))
        survivors = self.population.tell(children, getattr(scores, self.fitness))
        self.generations += 1

        fitness = getattr(scores, self.fitness)[survivors]
        fitness = fitness[fitness.isfinite()]
        if not len(fitness):
            raise TrainingError(
                "every child scored NaN; start again with a lower recipe.learning_rate"
            )
        on_subset = on_everything = scores.accuracy[survivors[0]]
        if len(subset) < len(everything):
            on_everything = score(self.population.genomes[:1], everything).accuracy
        shares = op_shares([decode(genes) for genes in self.population.genomes.tolist()])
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
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.population.genomes = state_dict["genomes"]
        self.population.stalled = state_dict["stalled"]
        self.generations = state_dict["generations"]
