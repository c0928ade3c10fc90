"""How fast a network trains and predicts on this machine."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from evo_nas import hardware
from evo_nas.seeding import seeded_weights
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.network import Network
from evo_nas.training.steps import Stepper

_SECONDS_A_TIMING, _MOST_REPEATS = 0.25, 7


class Speed(NamedTuple):
    step_seconds: float
    image_seconds: float


def _typical_seconds(work: Callable[[], Tensor]) -> float:
    # The first call compiles kernels and claims memory. item() waits for a GPU to finish.
    work().item()
    times: list[float] = []
    while sum(times) < _SECONDS_A_TIMING and len(times) < _MOST_REPEATS:
        started = time.perf_counter()
        work().item()
        times.append(time.perf_counter() - started)
    return statistics.median_low(times)


def measure_speed(
    architecture: Architecture,
    make_optimizer: Callable[[Network], torch.optim.Optimizer],
    batch_size: int,
    device: torch.device,
    precision: str,
) -> Speed:
    """It trains a throwaway copy on noise, and leaves every random state alone."""
    with seeded_weights(0):
        network = architecture.build().to(device)
        images = torch.rand(batch_size, *architecture.skeleton.input_shape).to(device)
    labels = torch.arange(batch_size, device=device) % architecture.skeleton.classes
    stepper = Stepper(network, make_optimizer(network), precision)

    def loss() -> Tensor:
        return F.cross_entropy(network(images), labels)

    def step() -> Tensor:
        stepper.step(loss)
        return network.classifier.bias.sum()

    step_seconds = _typical_seconds(step)
    with torch.no_grad(), hardware.autocast(device, precision):
        return Speed(step_seconds, _typical_seconds(loss) / batch_size)
