"""Which plan a stage follows: that of the run being resumed, the one in `plan=`, or a new one."""

from collections.abc import Callable, Mapping
from copy import replace
from pathlib import Path
from typing import Any

from evo_nas.config import saved
from evo_nas.config.fields import seconds_in, validate, values, walk
from evo_nas.config.schema import TrainingConfig
from evo_nas.errors import InputError
from evo_nas.planning.plan import Plan, read_plan, saved_plan
from evo_nas.stages.run_folder import RunFolder

# Other images of the same kind and about the same number are fine: the plan is then the same work.
_MUST_MATCH, _COUNT, _MOST_CHANGE = (
    ("list of classes", "image shape"),
    "number of training images",
    0.2,
)


def filled[Config: TrainingConfig](config: Config, plan: Plan) -> Config:
    """Null settings take the plan's values. Those that name code never come from a file."""
    open_keys = {
        key for key, value, entry in walk(config) if value is None and not entry.metadata["code"]
    }
    chosen = {key: value for key, value in plan.settings.items() if key in open_keys}
    result = saved.build(type(config), values(config) | chosen)
    validate(result)
    return result


def _check_fit(path: str, made_for: Mapping[str, Any], inputs: Mapping[str, Any]) -> None:
    count = made_for.get(_COUNT, inputs[_COUNT])
    unlike = [name for name in _MUST_MATCH if made_for.get(name, inputs[name]) != inputs[name]]
    if unlike := unlike + [_COUNT] * (abs(inputs[_COUNT] - count) > _MOST_CHANGE * count):
        raise InputError(
            f"plan={path} is for other data: its {unlike[0]} is {made_for[unlike[0]]!s:.80}, "
            f"not {inputs[unlike[0]]!s:.80}"
        )


def obtain_plan(
    command: str,
    config: TrainingConfig,
    folder: RunFolder,
    inputs: Mapping[str, Any],
    make: Callable[[], Plan],
) -> Plan:
    if config.resume and (plan := saved_plan(folder.path, command)):
        before, epochs = saved.load(type(config), config.out), config.trainer.max_epochs
        if epochs and epochs != before.trainer.max_epochs:
            # The budget was for the epochs that were planned.
            plan = replace(plan.with_epochs(epochs), budget_seconds=None)
        if config.budget != before.budget:
            plan.budget_seconds = seconds_in(config.budget)
        return plan
    if config.plan is None:
        return make()
    if (plan := read_plan(Path(config.plan).expanduser(), command)) is None:
        raise InputError(f"{config.plan} is too old to repeat: use the settings in its config.yaml")
    _check_fit(config.plan, plan.inputs, inputs)
    return replace(plan, budget_seconds=None, seconds_spent=0.0, finished=False)


def record_stages(folder: RunFolder, inputs: Mapping[str, Any], stages: Mapping[str, Path]) -> None:
    """Record a command made of others, with the plans that their folders hold so far."""
    plans = {command: saved_plan(path, command) for command, path in stages.items()}
    content = {command: plan.to_json() for command, plan in plans.items() if plan}
    folder.record({"stages": content}, inputs)
