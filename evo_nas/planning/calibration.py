"""How fast a network trains and predicts on this machine."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from evo_nas import hardware
from evo_nas.config.schema.training import USUAL_GA
from evo_nas.seeding import seeded_weights
from evo_nas.spaces.architecture import Architecture
from evo_nas.training.module import TrainingModule
from evo_nas.training.steps import Stepper

_SECONDS_A_TIMING, _FEWEST_REPEATS, _MOST_REPEATS = 0.25, 2, 7
_MOST_GROWTH, _FEWEST_STEPS_A_PASS = 8, 32
# A layer's input and its output. Another child may need far more.
_KEPT_IN_TRAINING, _SHARE_OF_MEMORY = 2, 0.25


class Speed(NamedTuple):
    step_seconds: float
    image_seconds: float


@hardware.tuned_convolutions(True)
def _typical_seconds(work: Callable[[], Tensor]) -> float:
    # The first call starts CUDA, compiles kernels and claims memory. item() waits for a GPU.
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

    `elapsed()` is the time that has gone since the budget began. `open_settings` are those of
    `recipe.batch_size` and `recipe.learning_rate` that were null.
    """

    device: torch.device
    precision: str
    ranks: int
    batch_size: int
    recipe: Mapping[str, Any]
    elapsed: Callable[[], float]
    open_settings: frozenset[str] = frozenset()
    steps_timed: dict[tuple[Architecture, int], float] = field(default_factory=dict)

    def _growth(self, architecture: Architecture, most_images: float, kept: int) -> int:
        """The multiple of a usual batch for this device. A pass keeps each map `kept` times."""
        if self.device.type != "cuda":
            return 1
        room = _SHARE_OF_MEMORY * torch.cuda.mem_get_info(self.device)[0]
        size = kept * architecture.full_cost().values * (4 if self.precision == "32-true" else 2)
        times = min(most_images, room / size) / self.batch_size
        return min(2 ** math.floor(math.log2(max(1, times))), _MOST_GROWTH)

    def suited_to(self, architecture: Architecture, images: int) -> Machine:
        """A GPU waits for Python in a small batch. The rate grows as the root of the batch."""
        if "batch_size" not in self.open_settings:
            return self
        most = images / self.ranks / _FEWEST_STEPS_A_PASS
        times, recipe = self._growth(architecture, most, _KEPT_IN_TRAINING), {**self.recipe}
        if "learning_rate" in self.open_settings:
            recipe["learning_rate"] = round(recipe["learning_rate"] * times**0.5, 6)
        return replace(
            self, batch_size=times * self.batch_size, recipe=recipe, open_settings=frozenset()
        )

    def scoring_batch_size(self, architecture: Architecture) -> int:
        usual = replace(self, batch_size=USUAL_GA["scoring_batch_size"])
        return usual.batch_size * usual._growth(architecture, math.inf, 1)

    def settings(self) -> dict[str, Any]:
        """For a plan, so that a run goes on alike on another device."""
        rate = self.recipe["learning_rate"]
        return {"recipe.batch_size": max(2, self.batch_size), "recipe.learning_rate": rate}

    def steps_per_pass(self, images: int) -> int:
        return max(1, images // (self.batch_size * self.ranks))

    def _throwaway(self, architecture: Architecture, count: int) -> tuple[TrainingModule, Tensor]:
        """With so many images of noise. It leaves every random state alone."""
        with seeded_weights(0):
            module = TrainingModule(architecture.build().to(self.device), **self.recipe)
            return module, torch.rand(count, *architecture.input_shape).to(self.device)

    def step_seconds(self, architecture: Architecture) -> float:
        if (key := (architecture, self.batch_size)) not in self.steps_timed:
            module, images = self._throwaway(architecture, self.batch_size)
            labels = torch.arange(len(images), device=self.device) % architecture.layout.classes
            stepper = Stepper(module, self.precision)

            def step() -> Tensor:
                stepper.step((images, labels))
                return next(module.parameters()).sum()

            self.steps_timed[key] = _typical_seconds(step)
        return self.steps_timed[key]

    def speed_of(self, architecture: Architecture, scoring_batch_size: int | None = None) -> Speed:
        module, images = self._throwaway(architecture, scoring_batch_size or self.batch_size)
        with torch.no_grad(), hardware.autocast(self.device, self.precision):
            seconds = _typical_seconds(lambda: module.logits(images, None).sum())
        return Speed(self.step_seconds(architecture), seconds / len(images))
