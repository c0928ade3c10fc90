"""The final round: finalists train on weights of their own, and the worse half drops out each lap.

Shared weights suit the kind of cell that was trained most. A little training alone removes that
bias. This is successive halving (Jamieson and Talwalkar, 2016), with equal work in every lap.
"""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from evo_nas import storage
from evo_nas.evolution.operators import comparable
from evo_nas.spaces.space import Genes
from evo_nas.training.module import Batch
from evo_nas.training.steps import Stepper

# A runner's steps in a lap, given its number and its runners' step time over the last lap's.
type StepsInLap = Callable[[int, float], int]

MOST_STEPS = 10_000
_MOST_FINALISTS = 16


def lap_sizes(finalists: int) -> list[int]:
    """How many run in each lap."""
    return [math.ceil(finalists / 2**lap) for lap in range((finalists - 1).bit_length())]


def lap_steps(finalists: int, steps: float) -> list[int]:
    """A runner's steps in each lap, of `steps` in all."""
    sizes = lap_sizes(finalists) if finalists else []
    return [max(1, round(steps / len(sizes) / size)) for size in sizes]


def finalists_for(steps: float, fewest_lap_steps: int) -> int:
    finalists = _MOST_FINALISTS
    while finalists > 1 and lap_steps(finalists, steps)[0] < fewest_lap_steps:
        finalists //= 2
    return finalists


def varied(ranked: Sequence[Genes]) -> list[Genes]:
    """The same cells, taking in turn the fittest and the fittest with the most untried genes.

    The fittest are near copies of each other, and share whatever the supernet has wrong.
    """
    waiting, order, tried = list(ranked), list[Genes](), set[tuple[int, int]]()
    while waiting:
        close = waiting[: 1 + len(order) % 2 * len(ranked) // 2]
        order.append(max(close, key=lambda genes: len(set(enumerate(genes)) - tried)))
        tried |= set(enumerate(order[-1]))
        waiting.remove(order[-1])
    return order


@dataclass
class Race:
    """Each runner has weights of its own, and `points` from every score that it has had.

    It keeps a checkpoint at `path` after each lap, and goes on from one that is of this `identity`.
    """

    runners: Sequence[Stepper]
    points: Tensor
    path: Path | None = None
    identity: Any = None
    # By runner, what `points_of` has noted of it after the first lap.
    notes: dict[int, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.order, self.laps_run, self.steps_run = list(range(len(self.runners))), 0, 0
        if not (self.path and self.path.exists()):
            return
        saved = storage.load_tensors(self.path, storage.CHECKPOINT)
        if saved["identity"] == self.identity:
            self.order, self.points, self.laps_run, self.steps_run = saved["standing"]
            self.notes = saved["notes"]
            for index, state in saved["runners"].items():
                self.runners[index].load_state_dict(state)

    def _save(self, still_running: int) -> None:
        if self.path:
            content = {
                "identity": self.identity,
                "standing": (self.order, self.points, self.laps_run, self.steps_run),
                "notes": self.notes,
                "runners": {n: self.runners[n].state_dict() for n in self.order[:still_running]},
            }
            storage.save_tensors(self.path, storage.CHECKPOINT, content)

    def run(
        self,
        batches_from: Callable[[int], Iterator[Batch]],
        steps_in_lap: StepsInLap,
        points_of: Callable[[int], float],
    ) -> list[int]:
        """Indices from the winner down. All the runners of a lap take the same batches.

        One score is noisy, so each lap's `points_of(index)` is added to those before.
        """
        seconds = dict.fromkeys(self.order, 1.0)
        for size in lap_sizes(len(self.runners))[self.laps_run :]:
            running = self.order[:size]
            # Those that stay in are often the largest.
            slowing = statistics.fmean(map(seconds.__getitem__, running)) / statistics.fmean(
                seconds.values()
            )
            steps, seconds = steps_in_lap(self.laps_run, slowing), dict.fromkeys(running, 0.0)
            # The schedule spans one lap, so that a score is never one of noisy weights.
            for position, batch in zip(range(steps), batches_from(self.steps_run), strict=False):
                for index in running:
                    started = time.perf_counter()
                    self.runners[index].step(batch, self.steps_run + position, (position, steps))
                    seconds[index] += time.perf_counter() - started
            for index in running:
                self.points[index] += points_of(index)
            places = comparable(self.points[running]).argsort(descending=True, stable=True)
            self.order[:size] = [running[place] for place in places]
            self.laps_run, self.steps_run = self.laps_run + 1, self.steps_run + steps
            self._save(math.ceil(size / 2))
        return self.order
