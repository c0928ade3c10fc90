"""A run's folder: never overwritten, written by one process, and resumed only as it was."""

import itertools
import shlex
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from evo_nas import storage
from evo_nas.config import saved
from evo_nas.config.schema import RunConfig
from evo_nas.errors import InputError

_WRITTEN = (
    saved.CONFIG_FILE,
    "plan.json",
    "metrics.json",
    "history.csv",
    "architecture.json",
    "model.pt",
    "features.csv",
    "filters.png",
    "reconstructions.png",
    "checkpoints",
    "tensorboard",
)


def command_line(name: str, settings: Mapping[str, object]) -> str:
    words = (f"{key}={shlex.quote(str(value))}" for key, value in settings.items())
    return " ".join(["evo-nas", name, *words])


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
        plan_path = self.path / "plan.json"
        if self.config.resume:
            before = storage.read_json(plan_path).get("inputs", {})
            if changed := [name for name in inputs if before.get(name) != inputs[name]]:
                raise InputError(f"cannot resume {self.path}: its {changed[0]} has changed")
        storage.write_json(plan_path, {"format": storage.FORMAT, **plan, "inputs": inputs})
        settings = replace(self.config, out=str(self.path), resume=False)
        storage.write_text(self.path / saved.CONFIG_FILE, saved.to_yaml(settings))


def _new_folder(name: str) -> Path:
    stem = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{name}"
    attempts = itertools.count(2)
    path = Path("outputs", stem)
    while True:
        try:
            path.mkdir(parents=True)
            return path
        except FileExistsError:
            path = Path("outputs", f"{stem}_{next(attempts)}")


def _check_unused(path: Path) -> None:
    if path.is_file():
        raise InputError(f"out={path} is a file, not a folder")
    if (path / saved.CONFIG_FILE).exists() and (path / "plan.json").exists():
        raise InputError(f"{path} already holds a run: add resume=true, or choose another out=")
    if found := [file for file in _WRITTEN if (path / file).exists()]:
        raise InputError(f"{path / found[0]} would be overwritten: choose another out=")


@contextmanager
def open_run(name: str, config: RunConfig) -> Iterator[RunFolder]:
    path = Path(config.out).expanduser() if config.out else _new_folder(name)
    if not config.resume:
        _check_unused(path)
    lock, folder = FileLock(path / ".lock", blocking=False), RunFolder(path, config)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{path} is in use by a run that is still going") from None
    try:
        yield folder
    except (KeyboardInterrupt, SystemExit):
        if (path / saved.CONFIG_FILE).exists():
            again = command_line(name, {"resume": "true", "out": path})
            print(f"\nStopped. To continue: {again}", file=sys.stderr)
        raise
    finally:
        lock.release()
