"""Latency on this machine: measured for a few networks, and estimated for the rest."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from evo_nas.seeding import seeded_weights
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.skeleton import Cost

# Timings wander from run to run, and a limit must hold in the user's run too.
HEADROOM = 1.1
_SECONDS_A_NETWORK = 0.06


def _terms(cost: Cost) -> tuple[int, ...]:
    return 1, cost.macs, cost.values, cost.layers


@dataclass
class Latencies:
    """`timings` keeps every measurement, so that a plan which holds them repeats its choices."""

    timings: dict[str, float] = field(default_factory=dict)
    _coefficients: tuple[float, ...] = ()

    def measure(self, architecture: Architecture) -> float:
        content = architecture.genotype.to_json(), *vars(architecture.skeleton).values()
        key = f"{zlib.crc32(json.dumps(content).encode()):08x}"
        if key not in self.timings:
            # Imported late, because most searches have no latency limit.
            from evo_nas.spaces import runtime

            with seeded_weights(0):
                model = runtime.to_onnx(architecture.build())
            self.timings[key] = round(runtime.latency_ms(model, _SECONDS_A_NETWORK), 4)
        return self.timings[key]

    def fit(self, architectures: Sequence[Architecture]) -> None:
        """A sum of costs with no negative term, so that a larger network is never the faster."""
        from scipy.optimize import nnls

        times = np.array([self.measure(architecture) for architecture in architectures])
        terms = np.array([_terms(each.full_cost()) for each in architectures]) / times[:, None]
        scales = terms.max(0)
        self._coefficients = tuple((nnls(terms / scales, np.ones(len(times)))[0] / scales).tolist())

    def estimate(self, cost: Cost) -> float:
        return sum(a * b for a, b in zip(self._coefficients, _terms(cost), strict=True))
