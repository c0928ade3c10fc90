"""A run's folder: never overwritten, written by one process, and resumed only as it was."""

import itertools
import json
import shlex
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from copy import replace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from evo_nas import storage
from evo_nas.config import saved
from evo_nas.config.fields import values
from evo_nas.config.schema import (
    CompareConfig,
    DataConfig,
    LimitsConfig,
    PipelineConfig,
    RetrainConfig,
    RunConfig,
    SearchConfig,
    TrainingConfig,
)
from evo_nas.errors import InputError
from evo_nas.planning.plan import PLAN_FILE

_OWN_SPACE = ("space._target_", "space.arguments")
_WRITTEN = (
    *(saved.CONFIG_FILE, PLAN_FILE, "metrics.json", "history.csv", "checkpoints", "tensorboard"),
    *(
        "architecture.json",
        "splits.csv",
        "model.pt",
        "features.csv",
        "filters.png",
        "reconstructions.png",
    ),
)
_ALSO_WRITTEN: dict[type, tuple[str, ...]] = {
    SearchConfig: ("pareto", "scores.csv"),
    RetrainConfig: ("model.onnx", "faster", "report.html"),
    CompareConfig: ("architectures", "comparison.csv", "winner", "largest"),
    PipelineConfig: ("search", "retrain", "model.onnx", "report.html"),
}


def command_line(name: str, settings: Mapping[str, object]) -> str:
    words = (f"{key}={shlex.quote(str(value))}" for key, value in settings.items())
    return " ".join(["evo-nas", name, *words])


def own_code(config: Any) -> dict[str, object]:
    """The settings without which the next command could not build a user's own space."""
    own = {key: getattr(config.space, key.removeprefix("space.")) for key in _OWN_SPACE}
    return {key: _as_typed(value) for key, value in own.items() if value}


def _as_typed(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{json.dumps(each)}" for key, each in value.items()) + "}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def next_command(config: TrainingConfig, architecture: Path) -> str:
    """A retraining under the same preset and limits, tested on images that this run never saw."""
    defaults = (
        values(DataConfig(), "data.") | values(LimitsConfig(), "limits.") | {"data.name": None}
    )
    changed = {
        key: value for key, value in values(config).items() if value != defaults.get(key, value)
    }
    settings = {key.removesuffix(".name"): _as_typed(value) for key, value in changed.items()}
    preset = {"experiment": config.preset} if config.preset else {}
    return command_line(
        "retrain", {"architecture": architecture, **preset, **settings, **own_code(config)}
    )


@dataclass(frozen=True)
class RunFolder:
    path: Path
    config: RunConfig

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    def saved_state(self) -> dict[str, Any] | None:
        """The checkpoint to continue from. A run stopped before its first has none."""
        if not (self.config.resume and self.checkpoint.exists()):
            return None
        return storage.load_tensors(self.checkpoint, storage.CHECKPOINT)

    @property
    def watch_command(self) -> str:
        return f"tensorboard --logdir {shlex.quote(str(self.path))}"

    def record(self, plan: Mapping[str, Any], inputs: Mapping[str, Any]) -> None:
        """Write the plan and the settings. A resumed run must have the `inputs` it began with."""
        if self.config.resume and (self.path / PLAN_FILE).exists():
            before = storage.read_json(self.path / PLAN_FILE).get("inputs", {})
            for name in (name for name in inputs if name in before):
                if _without_format(before[name]) == _without_format(inputs[name]):
                    continue
                change = _difference(before[name], inputs[name])
                raise InputError(f"cannot resume {self.path}: its {name} has changed{change}")
        settings = replace(self.config, out=str(self.path), resume=False)
        # A resumed run tells from its old settings what has changed, so they are replaced last.
        # A new one can resume from its settings alone, so they are written first.
        if self.config.resume:
            self.write_plan(plan, inputs)
        storage.write_text(self.path / saved.CONFIG_FILE, saved.to_yaml(settings))
        if not self.config.resume:
            self.write_plan(plan, inputs)

    def write_plan(self, plan: Mapping[str, Any], inputs: Mapping[str, Any]) -> None:
        content = {"format": storage.FORMAT, **plan, "inputs": inputs}
        storage.write_json(self.path / PLAN_FILE, content)


def _without_format(value: Any) -> Any:
    return value | {"format": None} if isinstance(value, dict) else value


def _difference(before: Any, now: Any) -> str:
    if isinstance(before, list) and all(isinstance(name, str) for name in before):
        return f": {', '.join(sorted(set(before) ^ set(now))[:5]) or 'their order'}"
    return f" from {before} to {now}" if isinstance(before, int | list) else ""


def new_folder(name: str) -> Path:
    stem = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{name}"
    attempts = itertools.count(2)
    path = Path("outputs", stem)
    while True:
        try:
            path.mkdir(parents=True)
            return path
        except FileExistsError:
            path = Path("outputs", f"{stem}_{next(attempts)}")


def check_unused(config: RunConfig) -> None:
    if config.resume or config.out is None:
        return
    path = Path(config.out).expanduser()
    if path.is_file():
        raise InputError(f"out={path} is a file, not a folder")
    if (path / saved.CONFIG_FILE).exists() and (path / PLAN_FILE).exists():
        raise InputError(f"{path} already holds a run: add resume=true, or choose another out=")
    for name in (*_WRITTEN, *_ALSO_WRITTEN.get(type(config), ())):
        if (path / name).exists():
            raise InputError(f"{path / name} would be overwritten: choose another out=")


def _remove_unstarted(path: Path, created: list[Path]) -> None:
    """A refused run leaves nothing that would stand in the way of the corrected command."""
    if not any(path.glob("*/config.yaml")) and not (path / "checkpoints").exists():
        for name in (
            saved.CONFIG_FILE,
            PLAN_FILE,
            "splits.csv",
            "given_architecture.json",
            ".lock",
        ):
            (path / name).unlink(missing_ok=True)
        with suppress(OSError):
            for folder in created:
                folder.rmdir()


@contextmanager
def open_run(name: str, config: RunConfig, inner: bool = False) -> Iterator[RunFolder]:
    """An `inner` run is part of another, which says how to resume."""
    check_unused(config)
    wanted = Path(config.out or "outputs").expanduser()
    created = [folder for folder in (wanted, *wanted.parents) if not folder.exists()]
    path = wanted if config.out else new_folder(name)
    lock = FileLock(path / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{path} is in use by a run that is still going") from None
    with ExitStack() as stack:
        stack.callback(lock.release)
        # Another run may have come and gone since the first look.
        check_unused(config)
        try:
            yield RunFolder(path, config)
        except InputError:
            # Windows deletes no file that is open.
            lock.release()
            if not config.resume:
                _remove_unstarted(path, created if config.out else [path, *created])
            raise
        except KeyboardInterrupt, SystemExit, OSError:
            if not inner and (path / saved.CONFIG_FILE).exists():
                again = command_line(
                    name, {"resume": "true", "out": path, **saved.code_settings(config)}
                )
                print(f"\nStopped. To continue: {again}", file=sys.stderr)
            raise
