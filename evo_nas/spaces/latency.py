"""Latency on this machine: measured for a few networks, and estimated for the rest."""

import json
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from evo_nas.spaces.architecture import Architecture

# Timings wander from run to run, and a limit must hold in the user's run too.
HEADROOM = 1.1


def _terms(architecture: Architecture) -> tuple[int, ...]:
    cost = architecture.full_cost()
    return 1, cost.params, cost.macs, cost.values, cost.layers


@dataclass
class Latencies:
    """`timings` keeps every measurement, so that a plan which holds them repeats its choices."""

    timings: dict[str, float] = field(default_factory=dict)
    _coefficients: dict[object, list[float]] = field(default_factory=dict)

    def _key(self, architecture: Architecture) -> str:
        content = architecture.to_json()
        parts = [content["genotype"], *content["network"].values()]
        return f"{zlib.crc32(json.dumps(parts).encode()):08x}"

    def has(self, architecture: Architecture) -> bool:
        return self._key(architecture) in self.timings

    def measure(self, architecture: Architecture) -> float:
        if (key := self._key(architecture)) not in self.timings:
            # Imported late, because most searches have no latency limit.
            from evo_nas.spaces import runtime

            model = architecture.space.timing_model(architecture.layout, architecture.genotype)
            self.timings[key] = round(runtime.latency_ms(model), 4)
        return self.timings[key]

    def estimate(self, architecture: Architecture, timed: Sequence[Architecture]) -> float:
        """A sum of costs with no negative term, so that a larger network is never the faster."""
        if (key := timed[0].layout) not in self._coefficients:
            from scipy.optimize import nnls

            terms = np.array([np.divide(_terms(each), self.measure(each)) for each in timed])
            scales = terms.max(0).clip(min=1e-12)
            self._coefficients[key] = (
                nnls(terms / scales, np.ones(len(timed)))[0] / scales
            ).tolist()
        return math.sumprod(self._coefficients[key], _terms(architecture))
