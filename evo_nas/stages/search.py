"""evo-nas search"""

from dataclasses import dataclass, field
from pathlib import Path

from evo_nas import storage
from evo_nas.config.schema import SearchConfig
from evo_nas.data.images import ImageSet
from evo_nas.errors import InputError, counted
from evo_nas.search.callback import GeneticSearch, found_population
from evo_nas.search.dashboard import SearchDashboard
from evo_nas.search.module import SupernetModule
from evo_nas.seeding import generator_for, seeded_weights
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.latency import Latencies
from evo_nas.spaces.network import Network
from evo_nas.stages.fitting import PlannedRun, module_options
from evo_nas.stages.plan import obtain_plan
from evo_nas.stages.run_folder import command_line, data_settings, open_run
from evo_nas.stages.search_finish import Standings, conclude, write_scores
from evo_nas.stages.search_plan import final_candidates, plan_search, supernet_skeleton
from evo_nas.stages.session import Data, Session, open_session, with_data


@dataclass(frozen=True)
class SearchResult:
    """`supernet` and `search` can score further cells as the search did."""

    folder: Path
    architecture: Architecture
    metrics: dict[str, float]
    supernet: Network = field(repr=False)
    search: GeneticSearch = field(repr=False)


def _make_supernet(config: SearchConfig, candidates: Candidates) -> Network:
    size = config.supernet
    assert size.channels and size.cells_per_stage and size.scale
    skeleton = supernet_skeleton(
        candidates.skeleton, size.channels, size.cells_per_stage, size.scale
    )
    with seeded_weights(config.seed):
        supernet = Network(skeleton, candidates.space)
    return supernet.start_near_identity() if size.near_identity else supernet


def _make_genetic_search(
    config: SearchConfig, candidates: Candidates, validation: ImageSet
) -> GeneticSearch:
    ga = config.ga
    assert ga.scoring_images
    population = found_population(
        candidates,
        generator_for(config.seed, "founders"),
        size=ga.population_size,
        selection=ga.selection,
        tournament_size=ga.tournament_size,
        crossover=ga.crossover,
        crossover_probability=ga.crossover_probability,
        mutation_probability=ga.mutation_probability,
        mutation_increment=ga.mutation_increment,
    )
    return GeneticSearch(
        candidates,
        validation,
        population,
        generation_size=ga.generation_size,
        fitness=ga.fitness,
        scoring_images=ga.scoring_images,
        scoring_batch_size=ga.scoring_batch_size,
        warmup=ga.warmup,
        exploration=ga.exploration,
        size_weight=ga.size_weight,
        baselines=ga.baselines,
        seed=config.seed,
    )


def _describe_networks(final: Candidates, supernet: Network, search: GeneticSearch) -> str:
    sizes = (
        f"{counted(each.channels, 'channel')} and {counted(each.cells_per_stage, 'cell')} a stage "
        f"on {each.input_shape[1]} x {each.input_shape[2]}"
        for each in (final.skeleton, supernet.skeleton)
    )
    return "Final network: {}. Supernet: {}, scored on {:,} images.".format(
        *sizes, min(search.scoring_images, len(search.validation))
    )


def _metrics(search: GeneticSearch, standings: Standings) -> dict[str, float]:
    winner, largest = standings.accuracy([standings.winner, search.largest]).nan_to_num().tolist()
    randoms = standings.accuracy(search.randoms).nan_to_num()
    architecture = search.candidates.architecture(standings.winner)
    metrics = {
        "fitness": standings.fitness[list(standings.kinds).index(standings.winner)].item(),
        "supernet_accuracy": winner,
        "largest_supernet_accuracy": largest,
        "random_supernet_accuracy": randoms.mean().item(),
        "random_supernet_accuracy_std": randoms.std(correction=len(randoms) > 1).item(),
        "generations": search.generations,
        **architecture.cost(),
    }
    if "latency_ms" in search.candidates.limits:
        metrics["latency_ms"] = search.candidates.latencies.measure(architecture)
    return {name: round(value, 6) for name, value in metrics.items()}


def search_in(
    session: Session, config: SearchConfig, retraining_seconds: float | None = None
) -> SearchResult:
    """If `retraining_seconds` is known, the final network is no larger than they can train."""
    with open_run("search", config, session.inner) as folder:
        plan = obtain_plan(
            "search", config, folder, lambda: plan_search(config, session, retraining_seconds)
        )
        config = plan.applied_to(config)
        candidates = final_candidates(config, session, Latencies(plan.latencies))
        supernet = _make_supernet(config, candidates)
        train, validation = (
            images.shrunk_to(supernet.skeleton.input_shape[1:])
            for images in (session.splits.train, session.splits.validation)
        )
        search = _make_genetic_search(config, candidates, validation)
        print(_describe_networks(candidates, supernet, search))
        module = SupernetModule(supernet, **module_options(config))
        run = PlannedRun(session, folder, plan, {})
        datamodule = run.fit(
            config,
            module,
            train,
            shown={"fitness/max": "best fitness", "train/loss": "loss"},
            callbacks=[search],
            own_callbacks=[SearchDashboard(search)],
        )
        if not search.generations:
            raise InputError("no generation has run yet: resume with a higher trainer.max_epochs")
        standings = conclude(config, search, module, datamodule, run)
        architecture = candidates.architecture(standings.winner)
        architecture.save(folder.path / "architecture.json")
        write_scores(folder.path, search, standings)
        metrics = _metrics(search, standings) | {"seconds": run.seconds_spent}
        storage.write_json(folder.path / "metrics.json", metrics)
        run.finish()
    which = "the largest allowed cell, with " * (standings.winner == search.largest)
    print(
        f"Winner: {which}{metrics['params']:,} parameters and {metrics['macs']:,} multiply-adds.\n"
        f"Validation accuracy with shared weights: winner {metrics['supernet_accuracy']:.1%}, "
        f"largest allowed {metrics['largest_supernet_accuracy']:.1%}, {len(search.randoms)} random "
        f"{metrics['random_supernet_accuracy']:.1%} "
        f"+/- {metrics['random_supernet_accuracy_std']:.1%}.\n"
        "These supernet estimates underrate large cells, so the winner need not lead them. "
        "For trained results, evo-nas compare retrains all three."
    )
    return SearchResult(folder.path, architecture, metrics, supernet, search)


def search(
    config: SearchConfig, data: Data | None = None, *, started: float | None = None
) -> SearchResult:
    config = with_data(config, data)
    with open_session(config, data, started) as session:
        result = search_in(session, config)
    settings = {"architecture": result.folder / "architecture.json", **data_settings(config.data)}
    print(f"Next: {command_line('retrain', settings)}")
    return result
