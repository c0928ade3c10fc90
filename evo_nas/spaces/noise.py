"""Drop-path and dropout, drawn from a generator that the caller seeds."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Noise:
    """Probabilities of dropping. A network that is given no Noise drops nothing."""

    drop_path: float
    dropout: float
    generator: torch.Generator

    def keep_factors(self, probability: float, *shape: int) -> Tensor:
        """Zero with `probability`, and otherwise the factor that keeps the mean."""
        draws = torch.rand(shape, generator=self.generator, device=self.generator.device)
        return (draws >= probability) / (1 - probability)

    def branch_keeps(self, branches: int, images: int) -> Tensor | None:
        return self.keep_factors(self.drop_path, branches, images) if self.drop_path else None
