"""How fast a network trains and predicts on this machine."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from evo_nas import hardware
from evo_nas.seeding import seeded_weights
from evo_nas.spaces.architecture import Architecture
from evo_nas.training.module import TrainingModule
from evo_nas.training.steps import Stepper

_SECONDS_A_TIMING, _FEWEST_REPEATS, _MOST_REPEATS = 0.25, 2, 7


class Speed(NamedTuple):
    step_seconds: float
    image_seconds: float


def _typical_seconds(work: Callable[[], Tensor]) -> float:
    # The first call compiles kernels and claims memory. item() waits for a GPU to finish.
    work().item()
    times: list[float] = []
    while len(times) < (_MOST_REPEATS if sum(times) < _SECONDS_A_TIMING else _FEWEST_REPEATS):
        started = time.perf_counter()
        work().item()
        times.append(time.perf_counter() - started)
    return statistics.median_low(times)


@dataclass(frozen=True)
class Machine:
    """What a plan is made for. `recipe` holds a `TrainingModule`'s keywords.

    `elapsed()` is the time that has gone since the budget began.
    """

    device: torch.device
    precision: str
    ranks: int
    batch_size: int
    recipe: Mapping[str, Any]
    elapsed: Callable[[], float]

    def steps_per_pass(self, images: int) -> int:
        return max(1, images // (self.batch_size * self.ranks))

    def speed_of(self, architecture: Architecture, scoring_batch_size: int | None = None) -> Speed:
        """It trains a throwaway copy on noise, and leaves every random state alone."""
        scored = scoring_batch_size or self.batch_size
        with seeded_weights(0):
            module = TrainingModule(architecture.build().to(self.device), **self.recipe)
            images = torch.rand(max(scored, self.batch_size), *architecture.input_shape).to(
                self.device
            )
        labels = torch.arange(self.batch_size, device=self.device) % architecture.layout.classes
        stepper = Stepper(module, self.precision)

        def step() -> Tensor:
            stepper.step((images[: self.batch_size], labels))
            return next(module.parameters()).sum()

        step_seconds = _typical_seconds(step)
        with torch.no_grad(), hardware.autocast(self.device, self.precision):
            seconds = _typical_seconds(lambda: module.logits(images[:scored], None).sum())
        return Speed(step_seconds, seconds / scored)
