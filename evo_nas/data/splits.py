"""Holding out a share of each class."""

import numpy as np
import torch
from torch import Tensor

from evo_nas.seeding import derive_seed

# A group that alone is this many times its class's quota is held out only if nothing else can be.
_OVERSIZED = 1.5


def stratified_split(
    classes: Tensor, fraction: float, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Indices to keep and to hold out, both in shuffled order.

    Each class gives up `fraction` of its members, but at least one and never its last.
    scikit-learn's split refuses a class of one and can leave a small class out of either side.
    """
    counts = classes.bincount()
    quotas = (counts * fraction).round().long().clamp(min=1).minimum(counts - 1)
    shuffled = torch.randperm(len(classes), generator=generator)
    ordered, positions = classes[shuffled].sort(stable=True)
    rank_in_class = torch.arange(len(classes)) - (counts.cumsum(0) - counts)[ordered]
    held = torch.empty(len(classes), dtype=torch.bool)
    held[positions] = rank_in_class < quotas[ordered]
    return shuffled[~held], shuffled[held]


def _shuffled(keys: np.ndarray, seed: int) -> np.ndarray:
    """SplitMix64: a random place in line for each key, whatever the others are."""
    mixed = keys + np.uint64(seed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def held_out(
    keys: np.ndarray, strata: np.ndarray, fraction: float, seed: int, name: str
) -> np.ndarray:
    """Whether each item is in the part called `name`. Items with equal uint64 `keys` stay together.

    A key follows from its item's content, so other items coming and going seldom move this one.
    Each stratum gives `fraction` of its items: at least one group, and never its last.
    """
    if not len(keys):
        return np.zeros(0, bool)
    keys, groups, sizes = np.unique(keys.astype("u8"), return_inverse=True, return_counts=True)
    _, strata, counts = np.unique(strata, return_inverse=True, return_counts=True)
    # A group with several classes stands in line with the rarest, which can least do without it.
    by_rarity = counts.argsort(stable=True).argsort()[strata]
    lines = np.full(len(keys), len(counts))
    np.minimum.at(lines, groups, by_rarity)
    totals = np.bincount(lines, sizes, len(counts))
    quotas, seed = fraction * totals[lines], derive_seed(seed, name)
    oversized = sizes > np.maximum(_OVERSIZED * quotas, 1)
    # A key's high half leads, so that a source can keep that half steadier than the whole.
    places = _shuffled(keys, seed), _shuffled(keys >> np.uint64(32), seed)
    order = np.lexsort((*places, oversized, lines))
    ahead = np.empty(len(keys))
    ahead[order] = sizes[order].cumsum() - sizes[order] - (totals.cumsum() - totals)[lines[order]]
    held = (ahead == 0) | (ahead + sizes / 2 < quotas)
    # A class whose every group is held out gets back the last in line.
    emptied = np.flatnonzero(~np.isin(strata, strata[~held[groups]]))
    emptied = emptied[np.lexsort((groups[emptied], -ahead[groups[emptied]]))]
    held[groups[emptied[np.unique(strata[emptied], return_index=True)[1]]]] = False
    return held[groups]
