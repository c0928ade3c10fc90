"""What every command has."""

from dataclasses import dataclass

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
