"""Random networks of the same size as a given one."""

from bisect import bisect_left
from collections.abc import Iterator

from torch import Generator

from evo_nas.limits import MOST_CHANNELS
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.candidates import Candidates

_TOLERANCE = 0.05
_DRAWS_A_RIVAL = 200


def like_sized(model: Architecture, count: int, generator: Generator) -> list[Architecture]:
    """Uniformly random cells within 5% of `model`'s size, or the nearest that were drawn.

    Where the space allows it, each is given the width that brings it nearest. Size is parameters,
    unless `model` was chosen under a limit on time or multiply-adds alone.
    """
    space = model.genotype.space
    measure = "macs" if model.limits and "params" not in model.limits else "params"
    target, cells = model.cost()[measure], Candidates(space, model.skeleton)

    def widths(drawn: Architecture) -> Iterator[Architecture]:
        if space.fixed_size:
            yield drawn
            return
        above = bisect_left(
            range(MOST_CHANNELS), target, 1, key=lambda n: drawn.resized(channels=n).cost()[measure]
        )
        yield from (drawn.resized(channels=width) for width in (max(1, above - 1), above))

    def distance(rival: Architecture) -> float:
        cost = rival.cost()
        past_a_limit = any(cost[name] > model.limits.get(name, cost[name]) for name in cost)
        return max(_TOLERANCE, abs(cost[measure] / target - 1)) + past_a_limit

    rivals: dict[Architecture, float] = {}
    for _ in range(_DRAWS_A_RIVAL * count):
        rival = min(widths(cells.architecture(cells.draw(generator))), key=distance)
        if rival.genotype != model.genotype:
            rivals[rival] = distance(rival)
        if list(rivals.values()).count(_TOLERANCE) == count:
            break
    return sorted(rivals, key=rivals.__getitem__)[:count]
