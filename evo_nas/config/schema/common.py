"""What every command has."""

from dataclasses import dataclass
from typing import Any

from evo_nas.config.fields import (
    setting,
)

DEVICES = ("auto", "cpu", "gpu", "cuda", "mps")


@dataclass
class CommandConfig:
    out: str | None = setting(None, "the run's folder; null: a new one in outputs/", path=True)


@dataclass
class RunConfig(CommandConfig):
    resume: bool = setting(False, "continue the run in out", resumable=True)
    seed: int = setting(0, "fixes every random draw but the splits")


@dataclass(kw_only=True)
class OwnSpaceConfig:
    _target_: str | None = setting(None, "a space of your own, as MODULE.NAME", code=True)
    arguments: dict[str, Any] | None = setting(None, "its keywords, as {KEY:VALUE}")
