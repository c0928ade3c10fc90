"""Shares with 95% intervals, among images that come in groups of near copies."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

_LEVEL = 0.975
_Z = float(ndtri(_LEVEL))


class Share(NamedTuple):
    value: float
    low: float
    high: float

    def named(self, name: str) -> dict[str, float]:
        keys = name, f"{name}_low", f"{name}_high"
        return {key: round(value, 6) for key, value in zip(keys, self, strict=True)}

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


def _effective_count(hits: np.ndarray, groups: np.ndarray) -> float:
    """Korn and Graubard's, kept between that of exact copies and that of independent images."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    count, mean = len(hits), hits.mean()
    fewest = count**2 / (sizes**2).sum()
    variance = (np.bincount(groups, hits - mean) ** 2).sum() / count**2
    if len(sizes) < 2 or mean in (0, 1):
        return fewest
    variance *= len(sizes) / (len(sizes) - 1) * (stdtrit(len(sizes) - 1, _LEVEL) / _Z) ** 2
    return float(np.clip(mean * (1 - mean) / max(variance, 1e-12), fewest, count))


def share_of(hits: np.ndarray, groups: np.ndarray) -> Share | None:
    """Wilson's interval, for as many independent images as these are worth. None of no images."""
    if not len(hits):
        return None
    mean, pull = float(hits.mean()), _Z**2 / float(_effective_count(hits, groups))
    centre, half = mean + pull / 2, math.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
    return Share(
        mean, max(0.0, (centre - half) / (1 + pull)), min(1.0, (centre + half) / (1 + pull))
    )


def mean_of(shares: Sequence[Share]) -> Share:
    """The distances to the ends add as errors do (Zou and Donner's method)."""
    values, lows, highs = np.array(shares).T
    below, above = (math.dist(values, ends) / len(values) for ends in (lows, highs))
    mean = float(values.mean())
    return Share(mean, mean - below, mean + above)
