"""Keeping to a time budget, by changing the number of steps in the epochs still to come."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from lightning.pytorch import Callback, LightningModule, Trainer

from evo_nas.search.race import lap_sizes
from evo_nas.training.module import TrainingModule

_EPOCHS_REMEMBERED, _FEWEST_STEPS = 3, 12


def most_epochs(seconds: float, step_seconds: float) -> int:
    """An epoch of very few steps could not be shortened if the machine slowed down."""
    return max(3, int(seconds / step_seconds / _FEWEST_STEPS))


def steps_that_fit(seconds: float, pauses: Sequence[float], step_seconds: float) -> int:
    """Steps an epoch, for one epoch before each of `pauses`. There is always at least one."""
    return max(1, round((seconds - sum(pauses)) / len(pauses) / step_seconds))


class Pacer(Callback):
    """Rewrites `steps`, the list that the data module reads, at each epoch's end.

    The schedule runs over epochs, so it completes whatever their lengths. `pauses` holds the time
    that each epoch is expected to spend outside its steps. Epochs with equal expectations are
    taken to be alike, and the time measured for one stands for the others.
    """

    def __init__(
        self, steps: list[int], pauses: Sequence[float], seconds_left: Callable[[], float]
    ) -> None:
        self.steps, self.pauses, self.seconds_left = steps, pauses, seconds_left
        self._measured: dict[float, list[float]] = defaultdict(list)
        self._step_seconds: list[float] = []

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._last_end = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, TrainingModule)
        epoch, now = trainer.current_epoch, time.perf_counter()
        self._measured[self.pauses[epoch]].append(now - self._last_end - pl_module.epoch_seconds)
        self._step_seconds.append(pl_module.epoch_seconds / self.steps[epoch])
        self._last_end = now
        pauses = [_recent(self._measured[pause] or [pause]) for pause in self.pauses[epoch + 1 :]]
        if pauses:
            steps = steps_that_fit(self.seconds_left(), pauses, _recent(self._step_seconds))
            self.steps[epoch + 1 :] = [steps] * len(pauses)


class LapPacer:
    """Gives a runner's steps in each lap of a race, and keeps them in `steps`.

    With `seconds_left` it chooses them as the lap starts. Laps are of equal work, so each tells
    what a step of the next will cost, with its scoring.
    """

    def __init__(
        self,
        steps: list[int],
        finalists: int,
        step_seconds: Callable[[], float],
        seconds_left: Callable[[], float] | None,
    ) -> None:
        self.steps, self.runners = steps, lap_sizes(finalists)
        self.step_seconds, self.seconds_left, self._started = step_seconds, seconds_left, 0.0

    def __call__(self, lap: int, slowing: float = 1.0) -> int:
        # A plan may have been made for fewer finalists.
        self.steps += (self.steps[-1:] or [1]) * (lap + 1 - len(self.steps))
        if self.seconds_left:
            now, step = time.perf_counter(), self.step_seconds()
            if self._started:
                step = slowing * (now - self._started) / self.runners[lap - 1] / self.steps[lap - 1]
            self._started, seconds = now, self.seconds_left() / len(self.runners[lap:])
            self.steps[lap] = max(1, round(seconds / self.runners[lap] / step))
        return self.steps[lap]


def _recent(times: list[float]) -> float:
    return statistics.median_low(times[-_EPOCHS_REMEMBERED:])
