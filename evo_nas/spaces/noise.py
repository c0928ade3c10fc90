"""Drop-path and dropout, as factors that are drawn before the forward pass."""

from typing import NamedTuple

import torch
from torch import Tensor


class Noise(NamedTuple):
    """`branches` is (cells, branches, N) and `features` is (N, features). None drops nothing."""

    branches: Tensor | None = None
    features: Tensor | None = None


def keep_factors(probability: float, generator: torch.Generator, *shape: int) -> Tensor | None:
    """Zero with `probability`, and otherwise the factor that keeps the mean."""
    if not probability:
        return None
    draws = torch.rand(shape, generator=generator, device=generator.device)
    return (draws >= probability) / (1 - probability)
