"""evo-nas evolve"""

import statistics
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from evo_nas import hardware, storage
from evo_nas.config import saved
from evo_nas.config.schema import EvolveConfig, OptionalTableConfig
from evo_nas.data.table import Table
from evo_nas.data.table_encoder import listed
from evo_nas.errors import InputError
from evo_nas.neuroevolution.algorithms import ALGORITHMS
from evo_nas.neuroevolution.coding import Coding
from evo_nas.neuroevolution.evolution import Evolution
from evo_nas.neuroevolution.tasks import EvolvedModel, Task, parity_task, table_task
from evo_nas.neuroevolution.watching import run_watched
from evo_nas.stages.run_folder import RunFolder, open_run
from evo_nas.stages.tables import (
    load_table,
    refuse_unused_settings,
    split_table,
    with_target_to_learn,
)

_SECONDS_BETWEEN_CHECKPOINTS = 5
# Each class adds an output for every row and member, and weights that few mutations reach.
_MOST_CLASSES = 1000
# A generation launches dozens of kernels one after another. Below this many multiply-adds, which a
# CPU does in about a millisecond, there is too little in them for a GPU to speed up.
_LEAST_WORK_FOR_A_GPU = 10_000_000


@dataclass(frozen=True)
class EvolveResult:
    folder: Path
    model: EvolvedModel
    metrics: dict[str, Any]


def make_task(config: EvolveConfig) -> tuple[Task, Table | None, Table | None]:
    """The task and, for a table, its training and held-out rows."""
    data = config.data
    if data.name != "table":
        if data != OptionalTableConfig(version=data.version):
            raise InputError("add data=table to use the data.* settings")
        if config.task == "xor" and config.parity_bits != EvolveConfig.parity_bits:
            raise InputError("add task=parity to use parity_bits")
        bits = 3 if config.task == "xor" else config.parity_bits
        return parity_task(bits, config.hidden or bits), None, None
    refuse_unused_settings(data)
    table = load_table(data, learned=True)
    if table.target is None:
        raise InputError(
            f"data=table needs data.target=, one of {listed(table.features.columns, 20)}"
        )
    table, classify = with_target_to_learn(table, data)
    assert table.target is not None
    # A missing target has the code -1. For regression, all other rows form one stratum.
    codes = table.target.factorize()[0]
    strata = codes if classify else codes.clip(max=0)
    if strata.max() >= _MOST_CLASSES and data.version > 1:
        raise InputError(
            f"the target {data.target!r} has {strata.max() + 1:,} classes, past evolve's limit of "
            f"{_MOST_CLASSES:,}; is it a column of identifiers?"
        )
    train, test = map(table.rows, split_table(table, strata, data))
    return table_task(train.features, train.target, classify, config.hidden or 8), train, test


def _device(config: EvolveConfig, task: Task) -> torch.device:
    work = config.runs * config.population_size * task.model.perceptron.size * len(task.rows)
    small = config.device == "auto" and work < _LEAST_WORK_FOR_A_GPU
    return hardware.choose_device("cpu" if small else config.device)


def make_evolution(config: EvolveConfig, task: Task) -> Evolution:
    on_table, coding = config.data.name == "table", config.coding
    changes = {key: value for key, value in asdict(config.operators).items() if value is not None}
    if "base_rate" in changes:
        changes.setdefault("most_mutations", float("inf"))
    spread = coding.initial_limit or (1.0 if on_table else 10.0)
    return Evolution(
        task.problem(spread, _device(config, task)),
        replace(ALGORITHMS[config.algorithm], **changes),
        Coding(coding.bits, coding.limit, coding.overflow),
        runs=config.runs,
        population_size=config.population_size,
        max_generations=config.max_generations or (2000 if on_table else 40_000),
        target_error=config.target_error,
        seed=config.seed,
    )


def _run_with_checkpoints(evolution: Evolution, folder: RunFolder, progress: bool) -> None:
    last_saved = time.monotonic()

    def save_when_due() -> None:
        nonlocal last_saved
        if evolution.finished or time.monotonic() - last_saved > _SECONDS_BETWEEN_CHECKPOINTS:
            storage.write_csv(folder.path / "history.csv", evolution.history)
            storage.save_tensors(folder.checkpoint, storage.CHECKPOINT, evolution.state_dict())
            last_saved = time.monotonic()

    log_dir = folder.path / "tensorboard"
    run_watched(evolution, progress=progress, log_dir=log_dir, after_round=save_when_due)


def held_out_scores(model: EvolvedModel, train: Table, test: Table) -> dict[str, float]:
    """The model's score, and that of always guessing the commonest class or the mean."""
    assert train.target is not None and test.target is not None
    predicted, truth = model.predict(test.features), test.target.to_numpy()
    if model.classes is not None:
        return {
            "test_accuracy": float(np.mean(predicted == truth)),
            "baseline_accuracy": float(np.mean(truth == train.target.mode()[0])),
        }
    return {
        "test_rmse": float(np.sqrt(np.mean((predicted - truth) ** 2))),
        "baseline_rmse": float(np.sqrt(np.mean((train.target.mean() - truth) ** 2))),
    }


def _summary(metrics: dict[str, Any]) -> str:
    if "test_accuracy" in metrics:
        return (
            f"Held-out accuracy: {metrics['test_accuracy']:.2%} on {metrics['test_rows']:,} rows; "
            f"always guessing the commonest class gives {metrics['baseline_accuracy']:.2%}."
        )
    if "test_rmse" in metrics:
        return (
            f"Held-out RMSE: {metrics['test_rmse']:.4g} on {metrics['test_rows']:,} rows; "
            f"always guessing the mean gives {metrics['baseline_rmse']:.4g}."
        )
    generations = metrics["generations"]
    return (
        f"Solved {sum(metrics['solved'])} of {len(generations)} runs. Generations: mean "
        f"{statistics.mean(generations):,.0f}, median {statistics.median(generations):,.0f}. "
        f"Best error: {min(metrics['errors']):.3g}."
    )


def evolve(config: EvolveConfig) -> EvolveResult:
    started = time.perf_counter()
    saved.check(config)
    task, train, test = make_task(config)
    evolution = make_evolution(config, task)
    with open_run("evolve", config) as folder:
        if train and task.model.encoder:
            classes = task.model.classes
            kind = f"{len(classes)} classes ({listed(classes)})" if classes else "a number"
            print(task.model.encoder.describe(train.features))
            print(f"Predicting {kind}, from {len(train.features):,} training rows with a target.")
        if state := folder.saved_state():
            evolution.load_state_dict(state)
        plan = {
            "max_generations": evolution.max_generations,
            "weights": task.model.perceptron.size,
            "device": evolution.problem.start.device.type,
        }
        parts = {"data": train, "test data": test}
        folder.record(plan, {name: part.fingerprint() for name, part in parts.items() if part})
        _run_with_checkpoints(evolution, folder, config.progress)

        model = task.with_weights(evolution.best_weights())
        model.save(folder.path / "model.pt")
        metrics: dict[str, Any] = {
            "generations": evolution.generations(),
            "solved": evolution.solved(),
            "errors": evolution.results["error"].tolist(),
            "params": model.perceptron.size,
        }
        if train and test:
            metrics |= {**held_out_scores(model, train, test), "test_rows": len(test.features)}
        metrics["seconds"] = round(time.perf_counter() - started, 2)
        storage.write_json(folder.path / "metrics.json", metrics)
    print(f"{_summary(metrics)}\nModel: {folder.path / 'model.pt'}\nNext: {folder.watch_command}")
    return EvolveResult(folder.path, model, metrics)
