"""evo-nas search"""

import math
import shutil
from collections.abc import Sequence
from copy import replace
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from evo_nas import storage
from evo_nas.config.fields import seconds_in
from evo_nas.config.schema import SearchConfig
from evo_nas.errors import InputError
from evo_nas.planning.pacing import LapPacer
from evo_nas.planning.plan import Plan
from evo_nas.planning.search import (
    affordable_counts,
    choose_proxy,
    final_size,
    plan_search,
    share_worth_searching,
    typical_network,
)
from evo_nas.search.callback import GeneticSearch, settled
from evo_nas.search.dashboard import SearchDashboard
from evo_nas.search.founders import found_population
from evo_nas.search.module import SupernetModule
from evo_nas.search.results import search_metrics, verdict, write_scores
from evo_nas.seeding import generator_for, seeded_weights
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.network import Network
from evo_nas.spaces.space import Need, Proxy, Space, Task
from evo_nas.stages.fitting import PlannedRun, module_options
from evo_nas.stages.plans import filled, obtain_plan
from evo_nas.stages.plugins import Plugins, call_with_settings, resolved
from evo_nas.stages.run_folder import RunFolder, next_command, open_run
from evo_nas.stages.session import Data, Session, open_session, with_data

_OF_THE_POPULATION = (
    *("selection", "tournament_size", "crossover", "crossover_probability"),
    *("mutation_probability", "mutation_increment", "focus", "screening"),
)
_COUNTS = ("population_size", "generation_size", "baselines")
_OF_THE_PLAN = ("generation_size", "baselines", "warmup", "scoring_images", "finalists")
_OF_THE_CALLBACK = (*_OF_THE_PLAN, "scoring_batch_size", "exploration", "size_weight", "focus")
_SHARE_BEFORE_ENLARGING = 0.5


@dataclass(frozen=True)
class SearchResult:
    """`supernet` and `search` can score further children as the search did."""

    folder: Path
    architecture: Architecture
    metrics: dict[str, float]
    supernet: Network = field(repr=False)
    search: GeneticSearch = field(repr=False)


def _ga(config: SearchConfig, space: Space, names: Sequence[str]) -> dict[str, Any]:
    return settled(space, **{name: getattr(config.ga, name) for name in names})


def _proxies(config: SearchConfig, space: Space, layout: Any) -> Sequence[Proxy]:
    asked = vars(config.supernet) | {"near_identity": None}
    return call_with_settings(
        space.proxies, layout, section="supernet", owner=space.name, settings=asked
    )


def _layouts(config: SearchConfig, session: Session, seconds: float | None = None) -> Sequence[Any]:
    space, train = session.space, session.splits.train
    scarce = session.splits.has_scarce_exceptions()
    need = Need(len(train), config.limits.given(), seconds, session.device.type, scarce)
    about = Task(train.shape, len(session.splits.classes)), need
    return call_with_settings(
        space.layouts, *about, section="network", owner=space.name, settings=vars(config.network)
    )


def final_candidates(
    config: SearchConfig, session: Session, retraining_seconds: float | None = None
) -> Candidates:
    layouts, trained = _layouts(config, session, retraining_seconds), len(session.splits.train)
    allowed = session.candidates(session.space, layouts[-1], config.limits.given(), {})
    return final_size(session.machine(config), allowed, layouts, trained, retraining_seconds)


def _plan(
    config: SearchConfig,
    session: Session,
    candidates: Candidates,
    proxies: Sequence[Proxy],
    budget: float | None,
) -> Plan:
    splits, options, typical = session.splits, config.trainer, typical_network(candidates)
    machine = session.machine(config)
    scored = config.ga.scoring_batch_size or machine.scoring_batch_size(typical)
    common: dict[str, Any] = {"trained": len(splits.train), "budget": budget}
    proxy, speed = choose_proxy(
        machine,
        candidates,
        proxies,
        scoring_batch_size=scored,
        timed=not options.max_epochs,
        **common,
    )
    machine = machine.suited_to(replace(typical, layout=proxy), len(splits.train))
    common |= {"max_epochs": options.max_epochs, "most_steps": options.limit_train_batches}
    common |= _ga(config, session.space, ["population_size", *_OF_THE_PLAN])
    usual = {name: common[name] for name in _COUNTS if getattr(config.ga, name) is None}
    seconds = None if budget is None else budget - machine.elapsed()
    common |= (counts := affordable_counts(usual, seconds, speed.image_seconds))
    plan = plan_search(machine, candidates, speed, validated=len(splits.validation), **common)
    settings = plan.settings | {f"ga.{name}": count for name, count in counts.items()}
    settings |= machine.settings() | {"ga.scoring_batch_size": scored}
    layouts = {"network": asdict(candidates.layout), "supernet": asdict(proxy)}
    return replace(plan, layouts=layouts, settings=settings | config.limits.as_settings())


def _networks(config: SearchConfig, session: Session, plan: Plan) -> tuple[Candidates, Any]:
    """The candidates and the supernet's layout. Plans of format 2 hold these as settings."""
    space = session.space
    planned = {key: storage.parsed(space.layout_type, each) for key, each in plan.layouts.items()}
    layout = planned.get("network") or _layouts(config, session)[-1]
    proxy = planned.get("supernet") or _proxies(config, space, layout)[-1].layout
    for section, chosen in (("network", layout), ("supernet", proxy)):
        for key, asked in vars(getattr(config, section)).items():
            if asked is not None and asked != vars(chosen).get(key, asked):
                raise InputError(
                    f"{section}.{key}={asked}, but the plan is for {vars(chosen)[key]}"
                )
    return session.candidates(space, layout, config.limits.given(), plan.latencies), proxy


def _attempt(config: SearchConfig, run: PlannedRun) -> tuple[GeneticSearch, Network]:
    session, plan = run.session, run.plan
    candidates, proxy = _networks(config, session, plan)
    with seeded_weights(config.seed):
        supernet = candidates.space.start(proxy, None, session.splits.train)
    if config.supernet.near_identity:
        supernet.start_near_identity()
    train, validation = (
        session.splits.train,
        session.splits.validation.shrunk_to(supernet.input_shape[1:]),
    )
    if session.batch_options(config)["crop"] == 1:
        train = train.shrunk_to(supernet.input_shape[1:])
    can_enlarge = proxy.input_shape != candidates.layout.input_shape
    can_enlarge &= not (config.plan or config.supernet.scale)
    module = SupernetModule(supernet, **module_options(config, session))
    pacer = LapPacer(
        plan.lap_steps,
        config.ga.finalists or 1,
        lambda: module.epoch_seconds / plan.steps_per_epoch[-1] or plan.step_seconds,
        run.seconds_left if plan.budget_seconds and not plan.finished else None,
    )

    def steps_in_lap(lap: int, slowing: float) -> int:
        steps = pacer(lap, slowing)
        run.save()
        return steps

    founders = generator_for(config.seed, "founders")
    search = GeneticSearch(
        candidates,
        validation,
        found_population(
            candidates,
            founders,
            size=_ga(config, session.space, _COUNTS)["population_size"],
            **_ga(config, session.space, _OF_THE_POPULATION),
        ),
        fitness=session.plugins.fitness or config.ga.fitness,
        balanced=session.balanced,
        seed=config.seed,
        race_checkpoint=run.folder.checkpoint.absolute().with_name("final_round.ckpt"),
        steps_in_lap=steps_in_lap,
        give_up_after=_SHARE_BEFORE_ENLARGING if can_enlarge else math.inf,
        **_ga(config, session.space, _OF_THE_CALLBACK),
    )
    print(
        f"Final network: {candidates.layout.describe()}. Supernet: {proxy.describe()}, "
        f"scored on {min(search.scoring_images, len(validation)):,} images."
    )
    shown = {"fitness/max": "best fitness", "train/loss": "loss"}
    run.fit(
        config,
        module,
        train,
        shown=shown,
        callbacks=[search],
        own_callbacks=[SearchDashboard(search)],
    )
    return search, supernet.to(session.device)


def _enlarged(config: SearchConfig, run: PlannedRun, search: GeneticSearch, proxy: Any) -> Plan:
    print(f"No child beats a guess with a supernet of {proxy.describe()}. Enlarging its images.")
    for name in ("checkpoints", "tensorboard"):
        shutil.rmtree(run.folder.path / name)
    whole = Proxy(replace(proxy, input_shape=search.candidates.layout.input_shape))
    before, budget = run.spent_before, run.plan.budget_seconds
    plan = _plan(config, run.session, search.candidates, [whole], budget and budget - before)
    return replace(plan, budget_seconds=budget, seconds_spent=before)


def _first_plan(
    config: SearchConfig,
    session: Session,
    folder: RunFolder,
    seconds: float | None,
    may_shorten: bool,
) -> Plan:
    def make() -> Plan:
        candidates = final_candidates(config, session, seconds)
        proxies = _proxies(config, candidates.space, candidates.layout)
        budget, trained = seconds_in(config.budget), len(session.splits.train)
        if budget and seconds and may_shorten:
            share = share_worth_searching(session.machine(config), candidates, trained, seconds)
            budget -= (1 - share) * max(0, budget - session.elapsed)
        return _plan(config, session, candidates, proxies, budget)

    return obtain_plan("search", config, folder, session.splits.identity(), make)


def search_in(
    session: Session,
    config: SearchConfig,
    retraining_seconds: float | None = None,
    may_shorten: bool = False,
) -> SearchResult:
    """If `retraining_seconds` is known, the final network is no larger than they can train.

    With `may_shorten`, the search leaves them some of its own time if they need it more.
    """
    with open_run("search", config, session.inner) as folder:
        run = PlannedRun(
            session,
            folder,
            _first_plan(config, session, folder, retraining_seconds, may_shorten),
            {},
        )
        search, supernet = _attempt(filled(config, run.plan), run)
        if search.gave_up:
            run = PlannedRun(session, folder, _enlarged(config, run, search, supernet.layout), {})
            search, supernet = _attempt(filled(config, run.plan), run)
        search.origin = folder.path / "architecture.json"
        search.best.save(search.origin)
        write_scores(folder.path, search)
        metrics = run.finish(filled(config, run.plan), search_metrics(search))
    print(verdict(search, metrics))
    return SearchResult(folder.path, search.best, metrics, supernet, search)


def search(
    config: SearchConfig,
    data: Data | None = None,
    *,
    started: float | None = None,
    plugins: Plugins | None = None,
) -> SearchResult:
    config = with_data(config, data)
    plugins = resolved(config, plugins)
    assert plugins.space
    with open_session(config, data, started, plugins, plugins.space) as session:
        result = search_in(session, config)
    if config.data.name == "memory":
        result.search.origin = data
    print(f"Next: {next_command(config, result.folder / 'architecture.json')}")
    return replace(result, architecture=result.search.best)
