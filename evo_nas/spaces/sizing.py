"""Choosing the final network's width and depth under limits."""

import math
import statistics
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from evo_nas.errors import InputError
from evo_nas.seeding import generator_for
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.candidates import Candidates, amounts_used
from evo_nas.spaces.latency import Latencies
from evo_nas.spaces.skeleton import Skeleton
from evo_nas.spaces.space import Space

_CHANNELS_A_CELL = 24
_TYPICAL_CELLS, _TIMED_CELLS = 31, 6
# Narrower networks learn badly, so a tight limit is met by cheaper cells first.
_FEWEST_USEFUL_CHANNELS, _SHARE_FOR_THE_SMALLEST = 8, 0.4
_BLOCK = 8


def depth_for(channels: int) -> int:
    """Width and depth grow together, as in EfficientNet (Tan and Le, 2019)."""
    return max(1, channels // _CHANNELS_A_CELL)


def last_that_fits[Item](options: Sequence[Item], fits: Callable[[Item], bool]) -> Item:
    """Of `options` in rising size, the largest that fits, or else the first."""
    return options[max(0, bisect_left(options, True, key=lambda option: not fits(option)) - 1)]


def excess(
    architecture: Architecture, limits: Mapping[str, float], latencies: Latencies
) -> tuple[str, float] | None:
    """The first limit that `architecture` breaks, and the least value that would allow it."""
    used = amounts_used(architecture, limits, latencies, measured=True)
    return next(((name, used[name]) for name in limits if used[name] > limits[name]), None)


def refuse_excess(
    smallest: Architecture, limits: Mapping[str, float], latencies: Latencies
) -> None:
    if broken := excess(smallest, limits, latencies):
        name, least = broken
        shown = f"{math.ceil(least * 1000) / 1000:g}" if name == "latency_ms" else f"{least:.0f}"
        raise InputError(
            f"limits.{name}={limits[name]:.12g} cannot be met: the smallest value possible "
            f"for this space, size and data is {shown}"
        )


def choose_candidates(
    space: Space, skeletons: Sequence[Skeleton], limits: Mapping[str, float], latencies: Latencies
) -> Candidates:
    """Take the largest of `skeletons` at which a typical cell is within the limits.

    The limit then divides the space in half, and the search has many cells of about its size.
    """
    free = Candidates(space, skeletons[-1])
    if not limits:
        return free
    refuse_excess(Architecture(space.decode(space.smallest), skeletons[0]), limits, latencies)
    cells = free.distinct(_TYPICAL_CELLS, generator_for(0, "typical"))
    typical = statistics.median_low((free.params(genes), genes) for genes in cells)[1]

    if "latency_ms" in limits:
        # onnxruntime works on blocks of channels, so a width between two multiples is no faster.
        whole = [
            each
            for each in skeletons[:-1]
            if math.gcd(each.channels, _BLOCK) in (each.channels, _BLOCK)
        ]
        skeletons = [*whole, skeletons[-1]]

    def largest_for(genes: Sequence[int], options: Sequence[Skeleton], share: float) -> Skeleton:
        genotype, caps = space.decode(genes), {name: share * cap for name, cap in limits.items()}
        return last_that_fits(
            options, lambda option: not excess(Architecture(genotype, option), caps, latencies)
        )

    skeleton = largest_for(typical, skeletons, 1)
    if skeleton.channels < _FEWEST_USEFUL_CHANNELS:
        narrow = [
            each
            for each in skeletons
            if skeleton.channels <= each.channels <= _FEWEST_USEFUL_CHANNELS
        ]
        skeleton = largest_for(space.smallest, narrow, _SHARE_FOR_THE_SMALLEST)
    free = replace(free, skeleton=skeleton)
    if "latency_ms" in limits:
        timed = [space.smallest, typical, free.largest(), *cells[:_TIMED_CELLS]]
        latencies.fit([free.architecture(genes) for genes in timed])
    return Candidates(space, skeleton, limits, latencies)


def narrowed(
    architecture: Architecture, limits: Mapping[str, float], latencies: Latencies
) -> Architecture:
    """`architecture`, with as many of its channels as the limits allow."""
    if not excess(architecture, limits, latencies):
        return architecture
    most = architecture.skeleton.channels
    widths = [most] if architecture.genotype.space.fixed_size else range(1, most + 1)
    options = [architecture.resized(channels=width) for width in widths]
    refuse_excess(options[0], limits, latencies)
    return last_that_fits(options, lambda option: not excess(option, limits, latencies))
