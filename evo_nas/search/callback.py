"""The genetic algorithm, as a callback that runs one generation at each epoch's end.

After P. Radiuk, "Application of a genetic algorithm to search for the optimal convolutional neural
network architecture with weight distribution", 2020.
"""

import math
from collections.abc import Sequence
from copy import copy, replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Generator, Tensor

from evo_nas.config.schema import GAConfig
from evo_nas.config.schema.training import USUAL_GA
from evo_nas.data.images import ImageSet
from evo_nas.errors import InputError, TrainingError
from evo_nas.evolution.population import Population
from evo_nas.search.final_round import ALL_NAN, FinalRound, Standings
from evo_nas.search.fitness import Judge, OwnFitness
from evo_nas.search.founders import found_population
from evo_nas.search.module import SupernetModule
from evo_nas.search.race import StepsInLap
from evo_nas.search.scoring import LoadedImages, Scores, beats_a_guess
from evo_nas.seeding import generator_for
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.space import Genes, Space

MOST_SCORING_IMAGES = 1000
_FIGURES = ("fitness/", "population/", "best_accuracy/", "op_share/")


def settled(space: Space, **options: Any) -> dict[str, Any]:
    """Options of `ga.*`, with the space's choice for each that is None."""
    usual = {**USUAL_GA, **space.tactics.ga}
    return {name: usual.get(name) if value is None else value for name, value in options.items()}


class GeneticSearch(Callback):
    """Evolves `candidates` against a `SupernetModule`, and ends the fit with the final round.

    The options are those of `ga.*`. `validation` is an `ImageSet`, a Dataset or a DataLoader, and
    otherwise the Trainer's. With `balanced`, every class has the same weight in a score. The final
    round keeps its checkpoint at `race_checkpoint`, and a budget sets its `steps_in_lap`.

    If no child beats a guess when the share `give_up_after` of the epochs is done, it stops the
    fit and leaves `standings` as None.
    """

    def __init__(
        self,
        candidates: Candidates,
        validation: Any = None,
        population: Population | None = None,
        *,
        generation_size: int = USUAL_GA["generation_size"],
        fitness: str | OwnFitness = GAConfig.fitness,
        scoring_images: int = MOST_SCORING_IMAGES,
        scoring_batch_size: int = USUAL_GA["scoring_batch_size"],
        warmup: float | None = None,
        exploration: float | None = None,
        size_weight: float | None = None,
        focus: int = GAConfig.focus,
        baselines: int | None = None,
        finalists: int | None = None,
        balanced: bool = False,
        seed: int = 0,
        race_checkpoint: Path | None = None,
        give_up_after: float = math.inf,
        steps_in_lap: StepsInLap | None = None,
    ) -> None:
        ga = settled(
            candidates.space,
            warmup=warmup,
            exploration=exploration,
            size_weight=size_weight,
            baselines=baselines,
        )
        self.candidates, self.validation, self.seed = candidates, validation, seed
        self.population = population or found_population(
            candidates, generator_for(seed, "founders"), focus=focus
        )
        self._founders = copy(self.population)
        self.judge = Judge(candidates, fitness, ga["size_weight"], scoring_batch_size, balanced)
        self.generation_size, self.scoring_images = generation_size, scoring_images
        self.warmup, self.exploration, self.give_up_after = (
            ga["warmup"],
            ga["exploration"],
            give_up_after,
        )
        self.finalists, self.race_checkpoint = finalists, race_checkpoint
        self.steps_in_lap, self.focus = steps_in_lap, focus
        self.randoms = candidates.distinct(ga["baselines"], generator_for(seed, "baselines"))
        self.generations, self.has_learned, self.gave_up = 0, False, False
        self.standings: Standings | None = None
        self.origin: Any = None

    @property
    def members(self) -> list[Genes]:
        return list(map(tuple, self.population.genomes.tolist()))

    @property
    def best(self) -> Architecture:
        """The winner of the final round or, before that, the fittest member."""
        genes = self.standings.winner if self.standings else self.members[0]
        return replace(self.candidates.architecture(genes), origin=self.origin)

    def _random(self, generator: Generator) -> Sequence[int]:
        """Steps on children far below the limits would teach little about the winner."""
        if self.focus > 1 and self.candidates.founders:
            return self._founders.sample(generator).tolist()
        return self.candidates.draw(generator, self.focus)

    def _offspring_or_random(self, generator: Generator) -> Sequence[int]:
        """Weights that only ever serve the population would make every outsider look bad."""
        if torch.rand((), generator=generator) < self.exploration:
            return self._random(generator)
        return self.population.sample(generator).tolist()

    def _load_validation(self, trainer: Trainer) -> None:
        if self.validation is None:
            self.validation = trainer.val_dataloaders
        if self.validation is None:
            raise InputError("GeneticSearch needs validation=, or a Trainer with validation data")
        if isinstance(self.validation, ImageSet):
            self.validation = self.validation.moved_if_it_fits(trainer.strategy.root_device)
        elif not isinstance(self.validation, LoadedImages):
            # Under DDP a Trainer's loader gives each rank a part, and all must score alike.
            self.validation = trainer.strategy.broadcast(LoadedImages.read(self.validation))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._load_validation(trainer)
        self.standings = None

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, SupernetModule)
        step, steps = pl_module.position()
        epochs = trainer.max_epochs or 0
        is_over = epochs > 0 and trainer.current_epoch >= math.floor(self.warmup * epochs)
        # A run that is resumed with more epochs does not go back to warming up.
        self._evolving = self.generations > 0 or is_over or step >= self.warmup * steps
        pl_module.sample_genes = self._offspring_or_random if self._evolving else self._random

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, SupernetModule)
        # EarlyStopping and ModelCheckpoint need their figure in the warm-up too.
        monitored = (str(getattr(each, "monitor", "")) for each in trainer.callbacks)  # type: ignore[attr-defined]
        if not (self._evolving or any(name.startswith(_FIGURES) for name in monitored)):
            return
        with trainer.precision_plugin.forward_context():
            pl_module.history[-1].update(self._run_generation(pl_module))
        is_due = trainer.current_epoch + 1 >= self.give_up_after * max(1, trainer.max_epochs or 0)
        if is_due and not self.has_learned:
            trainer.should_stop = self.gave_up = True

    def _score(self, module: SupernetModule, cells: Sequence[Genes], indices: Tensor) -> Scores:
        """Each rank scores its share of the cells, and all ranks learn every score."""
        own = slice(module.global_rank, None, module.trainer.world_size)
        table = torch.zeros(len(Scores._fields), len(cells), dtype=torch.float64)
        table[:, own] = torch.stack(
            self.judge.score(module.network, cells[own], self.validation, indices)
        )
        if module.trainer.world_size > 1 and cells:
            table = module.trainer.strategy.reduce(table.to(module.device), reduce_op="sum").cpu()
        return Scores(*table)

    def _run_generation(self, module: SupernetModule) -> dict[str, float]:
        generator, judge = generator_for(self.seed, "generation", self.generations), self.judge
        everything = torch.randperm(len(self.validation), generator=generator)
        subset, members = everything[: self.scoring_images], self.members
        if judge.credits_size and not self.generations:
            judge.weigh_size(self.randoms, self._score(module, self.randoms, subset))

        scores = self._score(module, members, subset)
        fitness = judge.fitness(members, scores)
        survivors = fitness.nan_to_num(-math.inf).argsort(descending=True, stable=True)
        if self._evolving:
            bred = self.population.ask(fitness, self.generation_size, generator)
            children = list(map(tuple, bred.tolist()))
            scores = Scores(
                *map(torch.cat, zip(scores, self._score(module, children, subset), strict=True))
            )
            members += children
            fitness = judge.fitness(members, scores)
            survivors = self.population.tell(bred, fitness)
            self.generations += 1

        self.has_learned |= beats_a_guess(
            scores, self.validation.labels.cpu()[subset], judge.balanced
        )
        fitness = fitness[survivors][fitness[survivors].isfinite()]
        if not len(fitness):
            raise TrainingError(ALL_NAN)
        module.best_genes = list(members[survivors[0]])
        on_subset = on_everything = scores.accuracy[survivors[0]]
        if len(subset) < len(everything):
            on_everything = self._score(module, [members[survivors[0]]], everything).accuracy
        space = self.candidates.space
        shares = space.op_shares([space.decode(genes) for genes in self.members])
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

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Unlike `on_train_end`, this is called for a resumed fit that has no epoch left."""
        assert isinstance(pl_module, SupernetModule)
        if self.gave_up or trainer.fast_dev_run:  # type: ignore[attr-defined]
            return
        self._load_validation(trainer)
        self.origin = self.origin or getattr(trainer.train_dataloader, "dataset", None)
        if trainer.is_global_zero:
            final = FinalRound(trainer, pl_module, self.judge, self.validation, self.scoring_images)
            founders = [*map(tuple, self._founders.genomes.tolist())] * (self.focus > 1)
            self.standings = final.run(
                self.members,
                founders,
                self.randoms,
                self.finalists,
                self.steps_in_lap,
                self.race_checkpoint,
            )
        self.standings = trainer.strategy.broadcast(self.standings)
        pl_module.best_genes = list(self.standings.winner)  # type: ignore[union-attr]

    def __getstate__(self) -> dict[str, Any]:
        """Only rank 0 runs the final round, and its clock cannot be sent to the others."""
        return vars(self) | {"steps_in_lap": None}

    def state_dict(self) -> dict[str, Any]:
        return {
            "genomes": self.population.genomes,
            "stalled": self.population.stalled,
            "scores": self.population.surrogate.scores,
            "generations": self.generations,
            "exponent": self.judge.exponent,
            "has_learned": self.has_learned,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.population.genomes = state_dict["genomes"]
        self.population.stalled = state_dict["stalled"]
        self.population.surrogate.scores = state_dict.get("scores", {})
        self.generations = state_dict["generations"]
        self.judge.exponent = state_dict.get("exponent", 0.0)
        self.has_learned = state_dict.get("has_learned", False)
