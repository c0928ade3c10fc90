"""The final round: finalists train on weights of their own, and the worse half drops out each lap.

Shared weights suit the kind of cell that was trained most. A little training alone removes that
bias. This is successive halving (Jamieson and Talwalkar, 2016), with equal work in every lap.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor

from evo_nas.evolution.operators import comparable
from evo_nas.spaces.candidates import Genes
from evo_nas.spaces.network import Network
from evo_nas.training.schedules import rate_factor
from evo_nas.training.steps import Stepper

_WARMUP = 0.1

# A network's loss on the batch of a given step.
type LossAt = Callable[[Network, int], Tensor]


def lap_sizes(finalists: int) -> list[int]:
    """How many run in each lap."""
    return [math.ceil(finalists / 2**lap) for lap in range((finalists - 1).bit_length())]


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


class Runner(Stepper):
    """A finalist's own copy of its weights."""

    def train(self, loss_at: LossAt, steps: range) -> None:
        """The rate falls to zero in each lap, so that a score is never one of noisy weights."""
        for position, step in enumerate(steps):
            factor = rate_factor(position, len(steps), "linear", _WARMUP)
            self.step(partial(loss_at, self.network, step), factor)


def race(
    runners: list[Runner],
    fitness: Tensor,
    loss_at: LossAt,
    steps_in_lap: Callable[[int], int],
    fitness_of: Callable[[int], Tensor],
) -> list[int]:
    """Indices from the winner down. All the runners of a lap take the same steps.

    `steps_in_lap(lap)` is for each runner, and `fitness_of(index)` scores one as it now stands.
    One score is noisy, so runners go by the product of all theirs, from `fitness` at the start on.
    """
    order, done, points = list(range(len(runners))), 0, fitness.log()
    for lap, size in enumerate(lap_sizes(len(runners))):
        steps = range(done, done := done + steps_in_lap(lap))
        for index in order[:size]:
            runners[index].train(loss_at, steps)
            points[index] += fitness_of(index).log().item()
        places = comparable(points[order[:size]]).argsort(descending=True, stable=True)
        order[:size] = [order[place] for place in places]
    return order
