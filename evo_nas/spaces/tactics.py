"""The defaults that a space may set for itself."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Tactics:
    """How a space is best searched and trained. `recipe` and `ga` are what null settings become."""

    recipe: Mapping[str, Any] = field(default_factory=dict)
    ga: Mapping[str, Any] = field(default_factory=dict)
    # Of a run's time, without limits and with them, and then of the search's own.
    search_shares: tuple[float, float] = (0.3, 0.3)
    race_share: float = 0.25
    # Fewer finalists race, sooner than give each less than this in the first lap.
    fewest_lap_steps: int = 10
    # The least (passes, steps) that the final network's training must have time for.
    retraining: tuple[int, int] = (12, 500)
    # The credit for size without limits and with them. None sets it by random children's spread.
    size_exponents: tuple[float, float] | None = None
    # Each gene's values run from the cheapest up.
    ordered_genes: bool = False
    # A little training says so much more than shared weights do that the front is taken on it.
    front_from_race: bool = False
    # Its ops are added to their input, so starting them near the identity would only slow them.
    residual_ops: bool = False
    # The CPU kernels know enough of its layers to be of use.
    accelerated: bool = True
    # `timing_model` takes milliseconds, not an export's seconds, so more networks are timed.
    quick_timing: bool = False
    # More passes than these get a lower rate, to keep what the weights started with.
    passes_at_full_rate: float = math.inf
    # A folder's images are decoded to the area of this side squared.
    side: int | None = None
