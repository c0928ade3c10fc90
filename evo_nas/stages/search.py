"""evo-nas search"""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from evo_nas import storage
from evo_nas.config import saved
from evo_nas.config.fields import values
from evo_nas.config.schema import DataConfig, SearchConfig, SizeConfig
from evo_nas.data.images import Splits
from evo_nas.errors import InputError
from evo_nas.evolution.operators import roulette_selection, tournament_selection
from evo_nas.evolution.population import Population, Selection
from evo_nas.search.callback import GeneticSearch
from evo_nas.search.dashboard import SearchDashboard
from evo_nas.search.module import SupernetModule
from evo_nas.seeding import generator_for, seeded_weights
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.genotype import GENES_PER_BLOCK, gene_choices
from evo_nas.spaces.network import Network, Skeleton, stem_stride_for
from evo_nas.stages import fitting
from evo_nas.stages.run_folder import command_line, open_run


@dataclass(frozen=True)
class SearchResult:
    folder: Path
    architecture: Architecture
    metrics: dict[str, float]


def _skeleton(size: SizeConfig, splits: Splits) -> Skeleton:
    shape = splits.train.shape
    return Skeleton(
        size.channels, size.cells_per_stage, stem_stride_for(shape), shape, len(splits.classes)
    )


def make_supernet(config: SearchConfig, splits: Splits) -> SupernetModule:
    with seeded_weights(config.seed):
        supernet = Network(_skeleton(config.supernet, splits), config.space.blocks)
    return SupernetModule(supernet, **fitting.module_options(config))


def make_genetic_search(config: SearchConfig, splits: Splits) -> GeneticSearch:
    ga = config.ga
    selection: Selection = roulette_selection
    if ga.selection == "tournament":
        selection = partial(tournament_selection, size=ga.tournament_size)
    population = Population(
        torch.tensor(gene_choices(config.space.blocks)),
        ga.population_size,
        generator_for(config.seed, "founders"),
        selection=selection,
        crossover_block_size=GENES_PER_BLOCK if ga.crossover == "block" else 1,
        crossover_probability=ga.crossover_probability,
        mutation_probability=ga.mutation_probability,
        mutation_increment=ga.mutation_increment,
    )
    return GeneticSearch(
        population,
        splits.validation,
        generation_size=ga.generation_size,
        fitness=ga.fitness,
        scoring_images=ga.scoring_images,
        scoring_batch_size=ga.scoring_batch_size,
        warmup=ga.warmup,
        seed=config.seed,
    )


def _retrain_command(data: DataConfig, architecture: Path) -> str:
    """It repeats the data's settings, so that retraining tests on images the search never saw."""
    defaults = values(DataConfig())
    changed = {
        "data" if key == "name" else f"data.{key}": str(value).lower() if key == "flip" else value
        for key, value in values(data).items()
        if value != defaults[key]
    }
    return command_line("retrain", {"architecture": architecture, **changed})


@fitting.quiet_lightning()
def search(config: SearchConfig) -> SearchResult:
    started = time.perf_counter()
    saved.check(config)
    splits = fitting.load_splits(config.data)
    genetic_search = make_genetic_search(config, splits)
    with open_run("search", config) as folder:
        module = make_supernet(config, splits)
        fitting.fit(
            config,
            folder,
            module,
            fitting.make_datamodule(config, splits.train),
            splits,
            shown={"fitness/max": "best fitness", "train/loss": "loss"},
            callbacks=[genetic_search, SearchDashboard(genetic_search)],
        )
        if not genetic_search.generations:
            raise InputError("no generation has run yet: resume with a higher trainer.max_epochs")
        architecture = Architecture(genetic_search.best, _skeleton(config.network, splits))
        path = folder.path / "architecture.json"
        architecture.save(path)
        last = module.history[-1]
        metrics = {
            "fitness": last["fitness/max"],
            "supernet_accuracy": last["best_accuracy/whole_validation"],
            "generations": genetic_search.generations,
            **architecture.cost(),
            "seconds": round(time.perf_counter() - started, 1),
        }
        storage.write_json(folder.path / "metrics.json", metrics)
    print(
        f"Best cells: {metrics['supernet_accuracy']:.2%} validation accuracy with shared weights, "
        "a supernet estimate.\n"
        f"Final network: {metrics['params']:,} parameters, {metrics['macs']:,} multiply-adds.\n"
        f"Next: {_retrain_command(config.data, path)}"
    )
    return SearchResult(folder.path, architecture, metrics)
