"""evo-nas compare"""

from copy import replace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evo_nas import storage
from evo_nas.config import saved
from evo_nas.config.fields import seconds_in
from evo_nas.config.schema import CompareConfig, LimitsConfig, ResizeConfig, RetrainConfig
from evo_nas.errors import InputError
from evo_nas.planning.comparison import first_budget
from evo_nas.planning.plan import as_duration, in_words
from evo_nas.planning.retraining import default_epochs
from evo_nas.planning.sizing import like_sized
from evo_nas.report.comparison import summary, verdict
from evo_nas.seeding import generator_for
from evo_nas.spaces.architecture import Architecture
from evo_nas.stages.found import GIVEN_FILE, fitted, starting_point
from evo_nas.stages.handover import wanted_recall
from evo_nas.stages.inner import inner_config, is_finished
from evo_nas.stages.plans import record_stages
from evo_nas.stages.plugins import Plugins, resolved
from evo_nas.stages.retrain import images_scored, plan_for, retrain_in
from evo_nas.stages.run_folder import next_command, open_run
from evo_nas.stages.session import Data, Session, open_session

_SHARE_OF_A_RETRAINING = 1 / 6
_COLUMNS = ("params", "macs", "test_accuracy", "test_accuracy_low", "test_accuracy_high")


@dataclass(frozen=True)
class CompareResult:
    """`rows` is the content of comparison.csv."""

    folder: Path
    rows: list[dict[str, Any]]
    metrics: dict[str, float]


def _contestants(
    config: CompareConfig, session: Session, given: Architecture, files: Path
) -> dict[str, Architecture]:
    """They are kept in `files`. Under a latency limit they would come out differently again."""
    if not files.exists():
        winner = fitted(given, config, session, {})
        allowed = session.candidates(winner.space, winner.layout, winner.limits, {})
        largest = max(
            replace(winner, genotype=winner.space.decode(allowed.largest())),
            winner,
            key=lambda each: each.cost()["params"],
        )
        randoms = like_sized(winner, config.randoms, generator_for(config.seed, "rivals"))
        if len(randoms) < 2:
            raise InputError("this space has too few networks for a comparison")
        names = ["winner", "largest", *(f"random{n + 1}" for n in range(len(randoms)))]
        for name, architecture in zip(names, [winner, largest, *randoms], strict=True):
            architecture.save(files.with_name(".architectures") / f"{name}.json")
        files.with_name(".architectures").rename(files)
    names = [
        "winner",
        "largest",
        *(f"random{n + 1}" for n in range(len([*files.glob("random*.json")]))),
    ]
    return {name: Architecture.load(files / f"{name}.json", given.space) for name in names}


def _with_length(
    config: CompareConfig, session: Session, networks: list[Architecture], folder: Path
) -> CompareConfig:
    """The settings for the winner, whose plan the others repeat."""
    budget, trained = seconds_in(config.budget), len(session.splits.train)
    machine = session.machine(config).suited_to(networks[0], trained)
    if (folder / saved.CONFIG_FILE).exists() and budget:
        return replace(config, budget=saved.load(RetrainConfig, str(folder)).budget)
    if budget and not config.plan:
        seconds = first_budget(machine, networks, images_scored(session.splits), budget)
        return replace(config, budget=as_duration(seconds))
    if config.trainer.max_epochs:
        return config
    epochs = max(1, round(_SHARE_OF_A_RETRAINING * default_epochs(machine, trained)))
    if not (config.resume or config.plan):
        whole = (plan_for(config, session, each) for each in networks)
        seconds = sum(plan.with_epochs(epochs).expected_seconds() for plan in whole)
        print(f"Training {len(networks)} networks is expected to take {in_words(seconds)}.")
    return replace(config, trainer=replace(config.trainer, max_epochs=epochs))


def compare(
    config: CompareConfig,
    data: Data | None = None,
    *,
    started: float | None = None,
    plugins: Plugins | None = None,
    architecture: Architecture | None = None,
) -> CompareResult:
    if config.model:
        raise InputError("compare trains every network anew: give architecture=, not model=")
    if not config.report.photos:
        raise InputError("compare writes no report, so leave out report.photos=")
    plugins = resolved(config, plugins)
    config, data, given = starting_point(config, data, plugins, architecture)
    with (
        open_session(config, data, started, plugins, given.space) as session,
        open_run("compare", config) as folder,
    ):
        wanted_recall(config, session.splits)
        path, files = folder.path, folder.path / "architectures"
        inputs = {**session.splits.identity(), "architecture": given.to_json()}
        record_stages(folder, inputs, {"retrain": path / "winner"})
        session.splits.save(path)
        if config.architecture is None and not config.resume:
            given.save(path / GIVEN_FILE)
        networks = _contestants(config, session, given, files)
        # A winner that is the largest is trained once.
        trained = {each: name for name, each in reversed(networks.items())}
        order = [name for name in networks if name in trained.values()]
        shared = _with_length(config, session, [networks[name] for name in order], path / "winner")
        for number, name in enumerate(order, 1):
            unset = {"limits": LimitsConfig(), "network": ResizeConfig()}
            stage = inner_config(
                RetrainConfig,
                shared,
                path / name,
                architecture=str(files / f"{name}.json"),
                **unset,
            )
            if not is_finished("retrain", stage):
                print(f"\nRetraining {name}, {number} of {len(order)}")
                retrain_in(session.inner_stage(), stage, networks[name])
            record_stages(folder, inputs, {"retrain": path / "winner"})
            shared = replace(shared, budget=None, plan=str(path / "winner"))
        measured = {
            name: storage.read_metrics(path / trained[each]) for name, each in networks.items()
        }
        figure = "test_balanced_accuracy" if session.balanced else "test_accuracy"
        rows = [
            {"name": name} | {key: each[key] for key in (*_COLUMNS, figure)}
            for name, each in measured.items()
        ]
        metrics = {
            "test_accuracy": measured["winner"]["test_accuracy"],
            "largest_test_accuracy": measured["largest"]["test_accuracy"],
            **summary(
                [each[figure] for each in measured.values()], len(session.splits.test), figure
            ),
        }
        metrics["seconds"] = round(session.elapsed, 1)
        storage.write_csv(path / "comparison.csv", rows)
        storage.write_json(path / "metrics.json", metrics)
    print(verdict(rows, metrics, networks["winner"] == networks["largest"], figure))
    print(f"Next: {next_command(config, files / 'winner.json')}")
    return CompareResult(path, rows, metrics)
