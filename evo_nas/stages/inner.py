"""Stages that run as parts of a longer command, each in a folder of its own."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from evo_nas.config import saved
from evo_nas.config.schema import OwnSpaceConfig, RetrainConfig, TrainingConfig
from evo_nas.planning.plan import saved_plan

_COMMON = ("metrics.json", "history.csv", "architecture.json")
_RESULTS = {"search": (*_COMMON, "scores.csv"), "retrain": (*_COMMON, "model.pt")}


def inner_config[Config: TrainingConfig](
    schema: type[Config], outer: TrainingConfig, folder: Path, **changes: Any
) -> Config:
    """The settings of `outer` that `schema` has too. A stage that has begun is resumed."""
    names = {entry.name for entry in fields(schema)} & set(vars(outer))
    shared: dict[str, Any] = {name: getattr(outer, name) for name in names}
    if schema is RetrainConfig:
        shared["space"] = OwnSpaceConfig(
            _target_=shared["space"]._target_, arguments=shared["space"].arguments
        )
    begun = (folder / saved.CONFIG_FILE).exists()
    return replace(schema(**shared | changes), out=str(folder), resume=begun)


def is_finished(command: str, config: TrainingConfig, whatever_the_epochs: bool = False) -> bool:
    """Whether resuming it would train no further."""
    if not config.resume or not (plan := saved_plan(Path(str(config.out)), command)):
        return False
    # Resuming writes them again.
    results = [Path(str(config.out), name) for name in _RESULTS[command]]
    if not all(path.is_file() and path.stat().st_size for path in results):
        return False
    epochs = saved.load(type(config), config.out).trainer.max_epochs
    return plan.finished and (whatever_the_epochs or epochs == config.trainer.max_epochs)


def seconds_spent(command: str, folder: Path) -> float:
    plan = saved_plan(folder, command)
    return plan.seconds_spent if plan else 0.0
