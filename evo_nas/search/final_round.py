"""After the last generation: the baselines, the race of the finalists, and the winner."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from evo_nas.data.datamodule import ImageDataModule
from evo_nas.data.images import ImageSet
from evo_nas.errors import TrainingError
from evo_nas.evolution.operators import comparable
from evo_nas.search import race
from evo_nas.search.fitness import Judge
from evo_nas.search.module import SupernetModule
from evo_nas.search.scoring import LoadedImages, Scores, beats_a_guess
from evo_nas.seeding import generator_for
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.network import Network
from evo_nas.spaces.space import Genes, by_family
from evo_nas.training.module import Batch, TrainingModule
from evo_nas.training.steps import Stepper
from evo_nas.watching import progress_bar

ALL_NAN = "every child scored NaN; start again with a lower recipe.learning_rate"
FINAL_IMAGES_FACTOR = 2
SMALL_BASELINES = 6
_LAP_WARMUP = 0.1


@dataclass(frozen=True)
class Standings:
    """Scores under the shared weights, all on the same images. `kinds` says where each is from.

    Unless some network `learned` more than a guess does, the winner is simply the largest. `raced`
    has each runner's accuracy and score after the first lap, in which all took the same steps.
    """

    kinds: dict[Genes, str]
    scores: Scores
    fitness: Tensor
    winner: Genes
    learned: bool
    raced: dict[Genes, tuple[float, float]]

    def accuracy(self, cells: Sequence[Genes]) -> Tensor:
        return self.scores.accuracy[[list(self.kinds).index(genes) for genes in cells]]


class _Timekeeper:
    """Latency has been estimated so far. A timing takes seconds, so each corrects the estimates."""

    def __init__(self, candidates: Candidates) -> None:
        self.candidates, self.correction = candidates, 1.0

    def is_hopeful(self, genes: Genes) -> bool:
        if self.candidates.space.tactics.quick_timing:
            return self.candidates.usage(genes, measured=True) <= 1
        return self.correction * self.candidates.usage(genes) <= 1

    def first_allowed(self, ranked: Sequence[Genes]) -> Genes:
        for genes in filter(self.is_hopeful, ranked):
            if (usage := self.candidates.usage(genes, measured=True)) <= 1:
                return genes
            self.correction = usage / self.candidates.usage(genes)
        return self.candidates.smallest


class FinalRound:
    def __init__(
        self,
        trainer: Trainer,
        module: SupernetModule,
        judge: Judge,
        validation: ImageSet | LoadedImages,
        scoring_images: int,
    ) -> None:
        self.trainer, self.module, self.judge, self.validation = trainer, module, judge, validation
        self.raced: dict[Genes, tuple[float, float]] = {}
        self.generator = generator_for(module.seed, "final round")
        indices = torch.randperm(len(validation), generator=self.generator)
        self.indices = indices[: FINAL_IMAGES_FACTOR * scoring_images]

    def _score(self, network: Network, cells: Sequence[Genes]) -> Scores:
        with self.trainer.precision_plugin.forward_context():
            return self.judge.score(network, cells, self.validation, self.indices)

    def _batches_from(self, step: int) -> Iterator[Batch]:
        trainer, data = self.trainer, self.trainer.datamodule  # type: ignore[attr-defined]
        if isinstance(data, ImageDataModule):
            return map(data.training_batch, itertools.count(trainer.global_step + step))
        batches = itertools.chain.from_iterable(itertools.repeat(trainer.train_dataloader or ()))
        return map(trainer.strategy.batch_to_device, batches)

    def _runner(self, genes: Genes) -> Stepper:
        child = self.module.network.finalist(self.judge.candidates.space.decode(genes))
        recipe: dict[str, Any] = self.module.recipe | {"schedule": "linear", "warmup": _LAP_WARMUP}
        module, trainer = TrainingModule(child, **recipe), self.trainer
        return Stepper(module, trainer.precision, trainer.gradient_clip_val)

    def _race(
        self,
        field: list[Genes],
        points: Tensor,
        steps_in_lap: race.StepsInLap,
        path: Path | None,
    ) -> tuple[list[Genes], Scores]:
        """The field from the winner down, and the winner's last scores."""
        judge, runners = self.judge, [*map(self._runner, field)]
        contest = race.Race(runners, points, path, (self.trainer.global_step, field))
        sizes, shown = race.lap_sizes(len(field)), self.trainer.progress_bar_callback is not None
        with progress_bar("final round", sum(sizes), sum(sizes[: contest.laps_run]), shown) as bar:

            def points_of(index: int) -> float:
                bar.update()
                scores = self._score(runners[index].module.network, [field[index]])
                contest.notes.setdefault(
                    index, (scores.accuracy.item(), judge.plain(scores).item())
                )
                return judge.points(judge.fitness([field[index]], scores)).item()

            order = contest.run(self._batches_from, steps_in_lap, points_of)
        self.raced = {field[index]: note for index, note in contest.notes.items()}
        last = self._score(runners[order[0]].module.network, [field[order[0]]])
        return [field[index] for index in order], last

    def _mixed(self, ranked: list[Genes]) -> list[Genes]:
        """Shared weights have favourites, so every second finalist is there for another reason."""
        if not (founders := [*filter(ranked.__contains__, self.judge.candidates.founders)]):
            return race.varied(ranked)
        return [*dict.fromkeys([*itertools.chain(*zip(founders, ranked, strict=False)), *ranked])]

    def run(
        self,
        members: list[Genes],
        founders: list[Genes],
        randoms: list[Genes],
        finalists: int | None,
        steps_in_lap: race.StepsInLap | None,
        checkpoint: Path | None,
    ) -> Standings:
        judge, candidates = self.judge, self.judge.candidates
        # Lightning has moved it to the CPU by now.
        supernet = self.module.to(self.trainer.strategy.root_device).network
        small = candidates.small(min(SMALL_BASELINES, len(randoms)), self.generator)
        small.insert(0, candidates.smallest)
        founders = candidates.founders[: 2 * len(members)] or founders
        rules: dict[Genes, str] = {}
        for name, genes in candidates.space.rules(candidates.fits).items():
            rules.setdefault(genes, name)
        kinds = dict.fromkeys(small, "small") | dict.fromkeys(founders, "founder")
        kinds |= dict.fromkeys(members, "population")
        kinds |= dict.fromkeys(randoms, "random") | {judge.largest: "largest"} | rules
        cells = list(kinds)
        scores = self._score(supernet, cells)
        judge.weigh_size(randoms, Scores(*(each[[*map(cells.index, randoms)]] for each in scores)))
        fitness, labels = judge.fitness(cells, scores), self.validation.labels.cpu()[self.indices]
        learned = beats_a_guess(scores, labels, judge.balanced) or not isinstance(
            judge.measure, str
        )
        if fitness.isnan().all():
            raise TrainingError(ALL_NAN)

        steps = min(candidates.space.tactics.race_share * self.trainer.global_step, race.MOST_STEPS)
        finalists = (
            race.finalists_for(steps, candidates.space.tactics.fewest_lap_steps)
            if finalists is None
            else finalists
        )
        order = comparable(fitness).argsort(descending=True, stable=True)
        ranked = [cells[index] for index in order[~fitness[order].isnan()]]
        ranked = [*filter(candidates.fits, ranked)]
        if not finalists:
            ranked = [*filter(ranked.__contains__, members), *ranked]
        else:
            ranked = by_family(self._mixed(ranked), candidates.space.family)
        clock = _Timekeeper(candidates)
        # No time is spent on racing those that the fittest shows to be too slow.
        clock.first_allowed(ranked)
        guests = [*rules][: max(0, finalists // 2 - bool(candidates.limits))]
        hopeful = (genes for genes in ranked if genes not in guests and clock.is_hopeful(genes))
        if len(field := [*itertools.islice(hopeful, finalists - len(guests)), *guests]) > 1:
            laps = race.lap_steps(finalists, steps)
            steps_in_lap = steps_in_lap or (lambda lap, _: laps[lap])
            start = judge.points(fitness[[*map(cells.index, field)]])
            if candidates.space.tactics.front_from_race:
                start.zero_()
            # One that breaks a limit runs the first lap for comparison, and no other.
            start[[not candidates.fits(genes) for genes in field]] = torch.nan
            field, raced = self._race(field, start, steps_in_lap, checkpoint)
            learned |= beats_a_guess(raced, labels, judge.balanced)
        winner = clock.first_allowed([judge.largest] * (not learned) + field + ranked)
        self.module.cpu()
        return Standings(kinds, scores, fitness, winner, learned, self.raced)
