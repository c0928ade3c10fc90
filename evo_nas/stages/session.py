"""What the stages of one command have in common: the data, the devices and the clock."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from evo_nas import hardware
from evo_nas.config import saved
from evo_nas.config.schema import IN_MEMORY, USUAL_RECIPE, SpaceConfig, TrainingConfig
from evo_nas.data.datamodule import is_uneven
from evo_nas.data.images import Splits
from evo_nas.data.sources import InMemory
from evo_nas.errors import printable
from evo_nas.planning.calibration import Machine
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.latency import Latencies
from evo_nas.spaces.space import Space
from evo_nas.stages.images import load_splits
from evo_nas.stages.plugins import Plugins
from evo_nas.stages.run_folder import check_unused
from evo_nas.training import acceleration
from evo_nas.training.team import Team, open_team

type Data = str | os.PathLike[str] | InMemory

_FOR_THE_BATCHES = ("batch_size", "shift", "cutout", "crop", "rotation", "brightness", "contrast")


@dataclass(frozen=True)
class Session:
    """`started` is the reading of `time.perf_counter` from which a budget counts.

    An `inner` stage is part of a longer command, which says itself how to go on.
    """

    splits: Splits
    device: torch.device
    precision: str
    team: Team
    started: float
    plugins: Plugins
    space: Space
    balanced: bool
    inner: bool = False
    steps_timed: dict[Any, float] = field(default_factory=dict)

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.started

    def inner_stage(self, from_now: bool = True) -> Session:
        started = time.perf_counter() if from_now else self.started
        return replace(self, inner=True, started=started, steps_timed={})

    def _recipe(self, config: TrainingConfig) -> dict[str, Any]:
        given = {key: value for key, value in vars(config.recipe).items() if value is not None}
        return {**USUAL_RECIPE, **self.space.tactics.recipe, **given, "seed": config.seed}

    def module_options(self, config: TrainingConfig) -> dict[str, Any]:
        """The keywords of a `TrainingModule`."""
        return {
            key: value for key, value in self._recipe(config).items() if key not in _FOR_THE_BATCHES
        }

    def batch_options(self, config: TrainingConfig) -> dict[str, Any]:
        """The keywords of an `ImageDataModule`."""
        recipe, data = self._recipe(config), config.data
        options = {key: recipe[key] for key in (*_FOR_THE_BATCHES, "seed") if key in recipe}
        symmetries = {"flip_vertical": data.flip_vertical, "quarter_turns": data.quarter_turns}
        return options | symmetries | {"flip": data.flips, "balanced": self.balanced}

    def machine(self, config: TrainingConfig) -> Machine:
        batch_size = min(self._recipe(config)["batch_size"], len(self.splits.train))
        return Machine(
            self.device,
            self.precision,
            self.team.size,
            batch_size,
            self.module_options(config),
            lambda: self.elapsed,
            frozenset(key for key, value in vars(config.recipe).items() if value is None),
            self.steps_timed,
        )

    def candidates(
        self, space: Space, layout: Any, limits: Any, timings: dict[str, float]
    ) -> Candidates:
        return Candidates(space, layout, limits, Latencies(timings), self.plugins.cost)


def with_data[Config: TrainingConfig](config: Config, data: Data | None) -> Config:
    """Checked settings that name `data` as their source."""
    if isinstance(data, str | os.PathLike):
        name = "folder" if Path(data).expanduser().is_dir() else "npz"
        config = replace(config, data=replace(config.data, name=name, path=os.fspath(data)))
    elif data is not None:
        config = replace(config, data=replace(config.data, name=IN_MEMORY, path=None))
    if isinstance(space := getattr(config, "space", None), SpaceConfig) and space.name == "auto":
        is_pretrained = space.backbone or (config.data.name == "folder" and not space._target_)
        config = copy(config)
        vars(config)["space"] = replace(space, name="pretrained" if is_pretrained else "enas")
    saved.check(config)
    return config


@contextmanager
def open_session(
    config: TrainingConfig, data: Data | None, started: float | None, plugins: Plugins, space: Space
) -> Iterator[Session]:
    started, options = started or time.perf_counter(), config.trainer
    device = hardware.choose_device(options.accelerator)
    precision = hardware.choose_precision(options.precision, device)
    with open_team(options.devices, options.num_nodes, device.type) as team:
        check_unused(config)
        space.check_ready()
        in_memory = None if isinstance(data, str | os.PathLike) else data
        splits = load_splits(
            config.data, in_memory, options.enable_progress_bar, side=space.tactics.side
        )
        named = printable(", ".join(splits.classes[:3])) + ", ..." * (len(splits.classes) > 3)
        flips = "on" if config.data.flips else "off"
        print(f"{config.data.name}: {splits.describe()} ({named}), flips {flips}", flush=True)
        if (
            (device.type, precision) == ("cpu", "32-true")
            and space.tactics.accelerated
            and not options.compile
        ):
            # Otherwise the first stage alone would pay for it, out of its share of a budget.
            acceleration.precompile()
        balanced = config.balance and is_uneven(splits.train.labels)
        yield Session(splits, device, precision, team, started, plugins, space, balanced)
