"""The trade-offs that nothing else improves on."""

import math
from collections.abc import Sequence


def pareto_front(costs: Sequence[float], fitness: Sequence[float]) -> list[int]:
    """Indices in rising cost, each fitter than all that cost no more. NaN is never on it."""
    valid = (index for index, value in enumerate(fitness) if not math.isnan(value))
    front: list[int] = []
    for index in sorted(valid, key=lambda index: (costs[index], -fitness[index])):
        if not front or fitness[index] > fitness[front[-1]]:
            front.append(index)
    return front
