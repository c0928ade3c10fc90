"""plan.json: the work that a run chose, from which it resumes and can be repeated."""

from copy import replace
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge, MinLen

from evo_nas import migrations, storage
from evo_nas.errors import InputError

PLAN_FILE = "plan.json"


@dataclass
class Plan:
    """`settings` fills those that were null. With the steps of each epoch, and of each lap of
    a search's final round, the `layouts` of its networks and the `latencies` that were measured,
    it fixes the result for data such as `inputs` describes.

    The rest serves the clock: the expected seconds of a step, of each epoch's work outside its
    steps, and of what follows the last epoch.
    """

    command: str
    settings: dict[str, Any]
    steps_per_epoch: Annotated[list[Annotated[int, Ge(1)]], MinLen(1)]
    lap_steps: list[int] = field(default_factory=list)
    latencies: dict[str, float] = field(default_factory=dict)
    step_seconds: float = 0.0
    pause_seconds: list[float] = field(default_factory=list)
    closing_seconds: float = 0.0
    budget_seconds: float | None = None
    seconds_spent: float = 0.0
    finished: bool = False
    layouts: dict[str, dict[str, Any]] = field(default_factory=dict)
    inputs: dict[str, Any] = field(default_factory=dict)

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

    def to_json(self) -> dict[str, Any]:
        pauses = [round(pause, 3) for pause in self.pause_seconds]
        return {"epochs": self.epochs, **asdict(self), "pause_seconds": pauses}


def read_plan(path: Path, command: str) -> Plan | None:
    """The plan for `command` in this file, which may hold those of several stages.

    None if it is from before plans could be repeated.
    """
    content = storage.read_json(path / PLAN_FILE if path.is_dir() else path)
    content = content.get("stages", {}).get(command, content)
    if not migrations.is_repeatable(content):
        return None
    if content.get("command") != command:
        raise InputError(f"{path} holds no plan for evo-nas {command}")
    try:
        plan = storage.parsed(Plan, content, extra="ignore")
    except InputError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    return plan.with_epochs(plan.epochs) if len(plan.pause_seconds) != plan.epochs else plan


def saved_plan(folder: Path, command: str) -> Plan | None:
    return read_plan(folder, command) if (folder / PLAN_FILE).exists() else None


def as_duration(seconds: float) -> str:
    """A value for `budget`."""
    return f"{max(seconds, 0.1):.1f}s"


def in_words(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
