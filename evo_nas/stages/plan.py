"""plan.json: the work that a run chose, from which it resumes and can be repeated."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from evo_nas import storage
from evo_nas.config import saved
from evo_nas.config.fields import seconds_in, validate, values
from evo_nas.config.schema import TrainingConfig
from evo_nas.errors import InputError
from evo_nas.stages.run_folder import PLAN_FILE, RunFolder


@dataclass
class Plan:
    """`settings` fills those that were null. With the steps of each epoch, and of each lap of
    a search's final round, and with the `latencies` that were measured, it fixes the result.

    The rest serves the clock: the expected seconds of a step, of each epoch's work outside its
    steps, and of what follows the last epoch.
    """

    command: str
    settings: dict[str, Any]
    steps_per_epoch: list[int]
    lap_steps: list[int] = field(default_factory=list)
    latencies: dict[str, float] = field(default_factory=dict)
    step_seconds: float = 0.0
    pause_seconds: list[float] = field(default_factory=list)
    closing_seconds: float = 0.0
    budget_seconds: float | None = None
    seconds_spent: float = 0.0
    finished: bool = False

    def __post_init__(self) -> None:
        self.pause_seconds = self.pause_seconds or [0.0] * self.epochs

    @property
    def epochs(self) -> int:
        return len(self.steps_per_epoch)

    def epoch_seconds(self) -> list[float]:
        pairs = zip(self.steps_per_epoch, self.pause_seconds, strict=True)
        return [steps * self.step_seconds + pause for steps, pause in pairs]

    def expected_seconds(self, epochs_done: int = 0) -> float:
        return sum(self.epoch_seconds()[epochs_done:]) + self.closing_seconds

    def with_epochs(self, epochs: int) -> Plan:
        def resized(items: list[Any]) -> list[Any]:
            return (items + items[-1:] * epochs)[:epochs]

        steps, pauses = resized(self.steps_per_epoch), resized(self.pause_seconds)
        return replace(self, steps_per_epoch=steps, pause_seconds=pauses, finished=False)

    def applied_to[Config: TrainingConfig](self, config: Config) -> Config:
        given = values(config)
        chosen = {key: value for key, value in self.settings.items() if given.get(key) is None}
        filled = saved.build(type(config), given | chosen)
        validate(filled)
        return filled

    def to_json(self) -> dict[str, Any]:
        pauses = [round(pause, 3) for pause in self.pause_seconds]
        return {"epochs": self.epochs, **asdict(self), "pause_seconds": pauses}


def read_plan(path: Path, command: str) -> Plan | None:
    """The plan for `command` in this file, which may hold those of several stages.

    None if it is from before plans could be repeated. Its config.yaml then leaves nothing open.
    """
    content = storage.read_json(path / PLAN_FILE if path.is_dir() else path)
    content = content.get("stages", {}).get(command, content)
    if type(content.get("steps_per_epoch")) is int:
        return None
    if content.get("command") != command:
        raise InputError(f"{path} holds no plan for evo-nas {command}")
    try:
        plan = Plan(**{entry.name: content[entry.name] for entry in fields(Plan)})
        sound = plan.epochs and all(type(n) is int and n > 0 for n in plan.steps_per_epoch)
        sound = sound and isinstance(plan.settings, dict) and isinstance(plan.latencies, dict)
    except KeyError, TypeError:
        sound = False
    if not sound:
        raise InputError(f"{path} is damaged: it lacks the steps or the settings of a plan")
    return plan.with_epochs(plan.epochs) if len(plan.pause_seconds) != plan.epochs else plan


def saved_plan(folder: Path, command: str) -> Plan | None:
    return read_plan(folder, command) if (folder / PLAN_FILE).exists() else None


def obtain_plan(
    command: str, config: TrainingConfig, folder: RunFolder, make: Callable[[], Plan]
) -> Plan:
    """The plan of the run that is being resumed, or the one in `plan=`, or a new one."""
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
    return replace(plan, budget_seconds=None, seconds_spent=0.0, finished=False)


def record_stages(folder: RunFolder, inputs: Mapping[str, Any], stages: Mapping[str, Path]) -> None:
    """Record a command made of others, with the plans that their folders hold so far."""
    plans = {command: saved_plan(path, command) for command, path in stages.items()}
    content = {command: plan.to_json() for command, plan in plans.items() if plan}
    folder.record({"stages": content}, inputs)


def as_duration(seconds: float) -> str:
    """A value for `budget`."""
    return f"{max(seconds, 0.1):.1f}s"


def in_words(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
