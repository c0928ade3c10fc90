"""Choosing the final network's size under limits, and random rivals of a like size."""

import math
import statistics
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from copy import replace
from pathlib import Path
from typing import Any

from torch import Generator

from evo_nas.errors import InputError
from evo_nas.seeding import generator_for
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.latency import Latencies

_TYPICAL_DRAWS = 31
# Below its round sizes a network learns badly, so a tight limit is met by cheaper genes first.
_SHARE_FOR_THE_SMALLEST = 0.4
_RIVALS_TOLERANCE, _DRAWS_A_RIVAL = 0.05, 200


def last_that_fits[Item](options: Sequence[Item], fits: Callable[[Item], bool]) -> Item:
    """Of `options` in rising size, the largest that fits, or else the first."""
    return options[max(0, bisect_left(options, True, 1, key=lambda option: not fits(option)) - 1)]


def _worth_timing(allowed: Candidates, layouts: Sequence[Any]) -> Sequence[Any]:
    if "latency_ms" not in allowed.limits:
        return layouts
    first = next((n for n, layout in enumerate(layouts) if layout.is_round), len(layouts))
    below = [layouts[n - 1] for n in range(1, first + 1) if n.bit_count() == 1]
    return list(dict.fromkeys([*below, *(each for each in layouts if each.is_round), layouts[-1]]))


def _refuse_excess(allowed: Candidates, smallest: Architecture) -> None:
    for name, least in allowed.needs(smallest, measured=True).items():
        if least > allowed.limits[name]:
            shown = f"{least:.0f}" if least % 1 == 0 else f"{math.ceil(least * 1000) / 1000:g}"
            raise InputError(
                f"limits.{name}={allowed.limits[name]:.12g} cannot be met: the smallest value "
                f"possible for this space, size and data is {shown}"
            )


def sized(allowed: Candidates, layouts: Sequence[Any]) -> Candidates:
    """`allowed` at the largest of `layouts` at which a typical child is within the limits.

    The limit then divides the space in half, and the search has many children of about its size.
    """
    if not allowed.limits:
        return replace(allowed, layout=layouts[-1])
    layouts, space = _worth_timing(allowed, layouts), allowed.space

    def fits(genes: Sequence[int], layout: Any, share: float = 1.0) -> bool:
        return replace(allowed, layout=layout).usage(genes, measured=True) <= share

    layout = layouts[-1]
    if len(layouts) > 1:
        free = Candidates(space, layout)
        drawn = free.distinct(_TYPICAL_DRAWS, generator_for(0, "typical"))
        typical = statistics.median_low((free.params(genes), genes) for genes in drawn)[1]
        layout = last_that_fits(layouts, lambda option: fits(typical, option, option.overshoot))
        first_round = next((n for n, each in enumerate(layouts) if each.is_round), len(layouts))
        narrow = layouts[layouts.index(layout) : first_round + 1] or [layout]
        layout = last_that_fits(
            narrow, lambda each: fits(free.smallest, each, _SHARE_FOR_THE_SMALLEST)
        )
    chosen = replace(allowed, layout=layout)
    _refuse_excess(chosen, chosen.architecture(chosen.smallest))
    return chosen


def narrowed(architecture: Architecture, allowed: Candidates) -> Architecture:
    """`architecture`, with as much of its width as the limits of `allowed` leave room for."""
    if allowed.share_taken(architecture, measured=True) <= 1:
        return architecture
    widths = list(architecture.space.widths(architecture.layout))
    narrower = _worth_timing(allowed, widths[: widths.index(architecture.layout) + 1])
    options = [replace(architecture, layout=layout) for layout in narrower]
    chosen = last_that_fits(options, lambda option: allowed.share_taken(option, measured=True) <= 1)
    _refuse_excess(allowed, chosen)
    return chosen


def faster_than(slow: Architecture, share: float) -> Architecture:
    """One that takes at most this share of its time: narrower, or from its Pareto front."""
    latencies = Latencies()
    allowed = Candidates(
        slow.space, slow.layout, {"latency_ms": share * latencies.measure(slow)}, latencies
    )
    if len(slow.space.widths(slow.layout)) > 1 or not isinstance(slow.origin, Path):
        return narrowed(slow, allowed)
    front = [
        Architecture.load(path, slow.space)
        for path in sorted(slow.origin.parent.glob("pareto/*.json"))
    ]
    chosen = last_that_fits(
        front or [slow], lambda option: allowed.share_taken(option, measured=True) <= 1
    )
    _refuse_excess(allowed, chosen)
    return chosen


def like_sized(model: Architecture, count: int, generator: Generator) -> list[Architecture]:
    """Uniformly random children within 5% of `model`'s size, or the nearest that were drawn.

    Where the space allows it, each is given the width that brings it nearest. Size is parameters,
    unless `model` was chosen under a limit on time or multiply-adds alone.
    """
    measure = "macs" if model.limits and "params" not in model.limits else "params"
    target, free = model.cost()[measure], Candidates(model.space, model.layout)
    layouts = model.space.widths(model.layout)

    def widths(drawn: Architecture) -> Iterator[Architecture]:
        above = bisect_left(
            layouts, target, key=lambda each: replace(drawn, layout=each).cost()[measure]
        )
        return (replace(drawn, layout=layout) for layout in layouts[max(0, above - 1) : above + 1])

    def distance(rival: Architecture) -> float:
        cost = rival.cost()
        past_a_limit = any(cost[name] > model.limits.get(name, cost[name]) for name in cost)
        return max(_RIVALS_TOLERANCE, abs(cost[measure] / target - 1)) + past_a_limit

    rivals: dict[Architecture, float] = {}
    for _ in range(_DRAWS_A_RIVAL * count):
        rival = min(widths(free.architecture(free.draw(generator))), key=distance)
        if rival.genotype != model.genotype:
            rivals[rival] = distance(rival)
        if list(rivals.values()).count(_RIVALS_TOLERANCE) == count:
            break
    return sorted(rivals, key=rivals.__getitem__)[:count]
