"""Dividing a budget among networks that must all take the same steps."""

from collections.abc import Sequence

from evo_nas.planning.calibration import Machine
from evo_nas.spaces.architecture import Architecture

# Building a network and its Trainer, its checkpoints, and its files.
_SECONDS_A_NETWORK = 1.0
# Only the first is paced. The others cannot make up for a calibration that flattered them.
_SAFETY = 0.98


def first_budget(
    machine: Machine, networks: Sequence[Architecture], tested: int, budget: float
) -> float:
    """The seconds for the first network, whose plan the others repeat."""
    before = machine.elapsed()
    speeds = [machine.speed_of(network) for network in networks]
    fixed = [_SECONDS_A_NETWORK + tested * speed.image_seconds for speed in speeds]
    # The first is timed once more, for its plan.
    fixed[0] += (machine.elapsed() - before) / len(networks)
    training = _SAFETY * (budget - machine.elapsed() - sum(fixed))
    return fixed[0] + max(0, training) * speeds[0].step_seconds / sum(
        each.step_seconds for each in speeds
    )
