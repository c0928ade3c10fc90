"""evo-nas compare"""

import statistics
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evo_nas import storage
from evo_nas.config import saved
from evo_nas.config.fields import seconds_in
from evo_nas.config.schema import CompareConfig, LimitsConfig, ResizeConfig, RetrainConfig
from evo_nas.errors import InputError
from evo_nas.seeding import generator_for
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.latency import Latencies
from evo_nas.spaces.rivals import like_sized
from evo_nas.spaces.sizing import choose_candidates
from evo_nas.stages.fitting import speed_of
from evo_nas.stages.inner import inner_config, is_finished
from evo_nas.stages.plan import as_duration, in_words, record_stages
from evo_nas.stages.retrain import fitted, load_architecture, retrain_in
from evo_nas.stages.retrain_plan import default_epochs, plan_retraining
from evo_nas.stages.run_folder import command_line, data_settings, open_run
from evo_nas.stages.session import Data, Session, open_session, with_data

_SHARE_OF_A_RETRAINING = 1 / 6
_COLUMNS = ("params", "macs", "test_accuracy", "test_accuracy_low", "test_accuracy_high")


@dataclass(frozen=True)
class CompareResult:
    """`rows` is the content of comparison.csv."""

    folder: Path
    rows: list[dict[str, Any]]
    metrics: dict[str, float]


def _contestants(winner: Architecture, config: CompareConfig) -> dict[str, Architecture]:
    space = winner.genotype.space
    allowed = choose_candidates(space, [winner.skeleton], winner.limits, Latencies())
    largest = allowed.architecture(allowed.largest())
    randoms = like_sized(winner, config.randoms, generator_for(config.seed, "rivals"))
    if len(randoms) < 2:
        raise InputError("this space has too few cells for a comparison")
    return {
        "winner": winner,
        "largest": max(largest, winner, key=lambda each: each.cost()["params"]),
        **{f"random{number}": rival for number, rival in enumerate(randoms, 1)},
    }


def _winners_budget(
    config: CompareConfig, session: Session, networks: dict[str, Architecture], folder: Path
) -> str | None:
    """The others repeat its plan, so its share of the time is its share of a step's time."""
    if not (budget := seconds_in(config.budget)) or config.plan:
        return None
    if (folder / saved.CONFIG_FILE).exists():
        return saved.load(RetrainConfig, str(folder)).budget
    steps = {name: speed_of(each, config.recipe, session)[0] for name, each in networks.items()}
    return as_duration((budget - session.elapsed) * steps["winner"] / sum(steps.values()))


def _summary(rows: list[dict[str, Any]]) -> dict[str, float]:
    winner, largest, *randoms = (row["test_accuracy"] for row in rows)
    figures = {
        "test_accuracy": winner,
        "largest_test_accuracy": largest,
        "random_mean": statistics.mean(randoms),
        "random_std": statistics.stdev(randoms),
        "lead_over_random": winner - statistics.mean(randoms),
        "lead_over_largest": winner - largest,
        "randoms_beaten": sum(winner > random for random in randoms),
        "randoms": len(randoms),
    }
    return {name: round(value, 6) for name, value in figures.items()}


def _print_verdict(rows: list[dict[str, Any]], metrics: dict[str, float], is_largest: bool) -> None:
    print(f"\n{'Network':<10}{'Parameters':>12}{'Multiply-adds':>16}{'Test accuracy':>16}")
    for row in rows:
        print(
            f"{row['name']:<10}{row['params']:>12,}{row['macs']:>16,}{row['test_accuracy']:>16.2%}"
        )
    lead, spread = 100 * metrics["lead_over_random"], 100 * metrics["random_std"]
    verdict = "ahead by more than that" if lead > spread else "not clearly ahead of a guess"
    largest = "itself" if is_largest else f"{100 * metrics['lead_over_largest']:+.2f} points from"
    print(
        f"The winner is {lead:+.2f} points from the mean of {metrics['randoms']} random networks, "
        f"whose standard deviation is {spread:.2f}: it is {verdict}.\n"
        f"It is {largest} the largest. Each network was trained once."
    )


def compare(
    config: CompareConfig, data: Data | None = None, *, started: float | None = None
) -> CompareResult:
    config = with_data(config, data)
    given = load_architecture(config)
    with open_session(config, data, started) as session, open_run("compare", config) as folder:
        path, trainer = folder.path, config.trainer
        inputs = {**session.splits.identity(), "architecture": given.to_json()}
        if not (files := path / "architectures").exists():
            contestants = _contestants(fitted(given, config, session, Latencies()), config)
            record_stages(folder, inputs, {})
            # Under a latency limit they would come out differently a second time.
            for name, architecture in contestants.items():
                architecture.save(path / ".architectures" / f"{name}.json")
            (path / ".architectures").rename(files)
        record_stages(folder, inputs, {"retrain": path / "winner"})
        session.splits.save(path)
        randoms = len(list(files.glob("random*.json")))
        names = ["winner", "largest", *(f"random{n}" for n in range(1, randoms + 1))]
        networks = {name: Architecture.load(files / f"{name}.json") for name in names}
        if not (trainer.max_epochs or config.budget):
            epochs = max(1, round(_SHARE_OF_A_RETRAINING * default_epochs(config, session)))
            trainer = replace(trainer, max_epochs=epochs)
            if not (config.resume or config.plan):
                whole = (plan_retraining(config, session, each) for each in networks.values())
                seconds = sum(plan.expected_seconds(plan.epochs - epochs) for plan in whole)
                print(f"Training {len(networks)} networks is expected to take {in_words(seconds)}.")

        rows: list[dict[str, Any]] = []
        budget, plan = _winners_budget(config, session, networks, path / "winner"), config.plan
        for name, architecture in networks.items():
            stage = inner_config(
                RetrainConfig,
                config,
                path / name,
                architecture=str(files / f"{name}.json"),
                trainer=trainer,
                budget=budget,
                plan=plan,
                limits=LimitsConfig(),
                network=ResizeConfig(),
            )
            if not is_finished("retrain", stage):
                print(f"\nRetraining {name}, {len(rows) + 1} of {len(networks)}")
                retrain_in(session.inner_stage(), stage, architecture)
            record_stages(folder, inputs, {"retrain": path / "winner"})
            budget, plan = None, str(path / "winner")
            measured = storage.read_metrics(path / name)
            rows.append({"name": name, **{column: measured[column] for column in _COLUMNS}})
        metrics = {**_summary(rows), "seconds": round(session.elapsed, 1)}
        storage.write_csv(path / "comparison.csv", rows)
        storage.write_json(path / "metrics.json", metrics)
    _print_verdict(rows, metrics, networks["winner"].genotype == networks["largest"].genotype)
    settings = {"architecture": files / "winner.json", **data_settings(config.data)}
    print(f"Next: {command_line('retrain', settings)}")
    return CompareResult(path, rows, metrics)
