"""After the last generation: the baselines, the final round and the Pareto front."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from evo_nas import hardware, storage
from evo_nas.config.schema import SearchConfig, TrainerConfig
from evo_nas.data.datamodule import ImageDataModule
from evo_nas.errors import TrainingError
from evo_nas.evolution.operators import comparable
from evo_nas.evolution.pareto import pareto_front
from evo_nas.search.callback import ALL_NAN, GeneticSearch
from evo_nas.search.module import SupernetModule
from evo_nas.search.race import Runner, lap_sizes, race, varied
from evo_nas.search.scoring import Scores, score_children
from evo_nas.seeding import generator_for
from evo_nas.spaces.architecture import front_measure
from evo_nas.spaces.candidates import Genes
from evo_nas.spaces.network import Network
from evo_nas.stages.fitting import PlannedRun
from evo_nas.stages.search_plan import FINAL_IMAGES_FACTOR, SMALL_CELLS
from evo_nas.training.pacing import LapPacer
from evo_nas.watching import progress_bar

_SECONDS_FOR_THE_FILES = 0.2


@dataclass(frozen=True)
class Standings:
    """Scores under the shared weights, all on the same images. `kinds` says where each is from."""

    kinds: dict[Genes, str]
    scores: Scores
    fitness: Tensor
    winner: Genes

    def accuracy(self, cells: Sequence[Genes]) -> Tensor:
        return self.scores.accuracy[[list(self.kinds).index(genes) for genes in cells]]


def _run_race(
    finalists: list[Genes],
    fitness: Tensor,
    module: SupernetModule,
    datamodule: ImageDataModule,
    run: PlannedRun,
    fitness_of: Callable[[Network, Genes], Tensor],
    options: TrainerConfig,
) -> list[Genes]:
    plan, sizes = run.plan, lap_sizes(len(finalists))
    children = [module.network.extract(module.network.space.decode(genes)) for genes in finalists]
    runners = [
        Runner(each, module.make_optimizer(each), run.session.precision, options.gradient_clip_val)
        for each in children
    ]
    # A plan may have been made for fewer finalists.
    plan.lap_steps += (plan.lap_steps[-1:] or [1]) * (len(sizes) - len(plan.lap_steps))
    steps_in_lap: Callable[[int], int] = plan.lap_steps.__getitem__
    if (budget := plan.budget_seconds) and not plan.finished:
        steps_in_lap = LapPacer(
            plan.lap_steps,
            sizes,
            module.epoch_seconds / plan.steps_per_epoch[-1] or plan.step_seconds,
            lambda: budget - run.seconds_spent - _SECONDS_FOR_THE_FILES,
        ).steps_in

    def loss_at(child: Network, step: int) -> Tensor:
        step += sum(plan.steps_per_epoch)
        return module.loss(datamodule.training_batch(step), step, child)

    with progress_bar("final round", sum(sizes), 0, options.enable_progress_bar) as bar:

        def scored(index: int) -> Tensor:
            bar.update()
            return fitness_of(children[index], finalists[index])

        order = race(runners, fitness, loss_at, steps_in_lap, scored)
    return [finalists[index] for index in order]


def conclude(
    config: SearchConfig,
    search: GeneticSearch,
    module: SupernetModule,
    datamodule: ImageDataModule,
    run: PlannedRun,
) -> Standings:
    candidates, generator = search.candidates, generator_for(config.seed, "final round")
    indices = torch.randperm(len(search.validation), generator=generator)
    indices = indices[: FINAL_IMAGES_FACTOR * search.scoring_images]

    def score(network: Network, cells: Sequence[Genes]) -> Scores:
        genotypes = [candidates.space.decode(genes) for genes in cells]
        with hardware.autocast(run.session.device, run.session.precision):
            return score_children(
                network, genotypes, search.validation, indices, search.scoring_batch_size
            )

    small = [candidates.space.smallest, *candidates.distinct(SMALL_CELLS, generator, size_bias=-8)]
    kinds = dict.fromkeys(small, "small") | dict.fromkeys(search.members, "population")
    kinds |= dict.fromkeys(search.randoms, "random") | {search.largest: "largest"}
    cells = list(kinds)
    scores = score(module.network, cells)
    randoms = [cells.index(genes) for genes in search.randoms]
    search.weigh_size(Scores(*(column[randoms] for column in scores)))
    fitness = search.fitness(cells, scores)
    if fitness.isnan().all():
        raise TrainingError(ALL_NAN)

    order = comparable(fitness).argsort(descending=True, stable=True)
    ranked = [cells[index] for index in order[~fitness[order].isnan()]]
    if config.ga.finalists:
        ranked = varied(ranked)
    else:
        ranked = [*(genes for genes in search.members if genes in ranked), *ranked]
    # So far latency was estimated. From here on, only what is measured to be fast enough counts.
    allowed = {genes for genes in cells if candidates.usage(genes, measured=True) <= 1}
    finalists = [genes for genes in ranked if genes in allowed][: config.ga.finalists or 1]
    if len(finalists) > 1:
        finalists = _run_race(
            finalists,
            fitness[[cells.index(genes) for genes in finalists]],
            module,
            datamodule,
            run,
            lambda child, genes: search.fitness([genes], score(child, [genes])),
            config.trainer,
        )
    return Standings(kinds, scores, fitness, (finalists or [candidates.space.smallest])[0])


def write_scores(folder: Path, search: GeneticSearch, standings: Standings) -> None:
    """scores.csv, and in pareto/ an architecture for each point of the front."""
    candidates, cells = search.candidates, list(standings.kinds)
    rows: list[dict[str, Any]] = []
    for index, genes in enumerate(cells):
        architecture = candidates.architecture(genes)
        row = {"kind": standings.kinds[genes], "winner": int(genes == standings.winner)}
        row |= architecture.cost()
        if "latency_ms" in candidates.limits:
            row["latency_ms"] = candidates.latencies.measure(architecture)
        row["supernet_accuracy"] = round(standings.scores.accuracy[index].item(), 6)
        rows.append(row | {"fitness": standings.fitness[index].item(), "pareto": ""})
    measure = front_measure(candidates.limits)
    fitness = [
        row["fitness"] if candidates.usage(genes, measured=True) <= 1 else float("nan")
        for genes, row in zip(cells, rows, strict=True)
    ]
    for earlier in (folder / "pareto").glob("point_*.json"):
        earlier.unlink()
    for number, index in enumerate(pareto_front([row[measure] for row in rows], fitness), 1):
        rows[index]["pareto"] = f"point_{number:02}.json"
        candidates.architecture(cells[index]).save(folder / "pareto" / rows[index]["pareto"])
    storage.write_csv(folder / "scores.csv", rows)
