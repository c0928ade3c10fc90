"""Weights as unsigned integers of a fixed number of bits."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from evo_nas.errors import InputError
from evo_nas.limits import MOST_BITS


@cache
def _constant(value: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    """torch makes a new tensor of a Python number each time, which costs as much as a small op."""
    with torch.inference_mode(False):
        return torch.tensor([value], dtype=dtype, device=device)


@dataclass(frozen=True)
class Coding:
    """Gene 0 is -`limit` and the largest gene is +`limit`. Past either, a gene wraps or clamps."""

    bits: int = 16
    limit: float = 32.0
    overflow: str = "wrap"

    def __post_init__(self) -> None:
        if not 2 <= self.bits <= MOST_BITS:
            raise InputError(f"a weight takes 2 to {MOST_BITS} bits, not {self.bits}")

    @property
    def largest(self) -> int:
        return 2**self.bits - 1

    @property
    def resolution(self) -> float:
        return 2 * self.limit / self.largest

    def check_holds(self, initial_limit: float) -> None:
        if initial_limit > self.limit:
            raise InputError(
                f"the coding holds weights up to ±{self.limit:g}, "
                f"but the initial ones reach ±{initial_limit:g}: widen the coded range"
            )
        if 0 < initial_limit < self.resolution:
            raise InputError(
                f"the coding moves in steps of {self.resolution:g}, but the initial weights lie "
                f"within ±{initial_limit:g}: use more bits or a narrower coded range"
            )

    def encode(self, weights: Tensor) -> Tensor:
        return ((weights + self.limit) / self.resolution).round().clamp(0, self.largest).int()

    def decode(self, genes: Tensor, dtype: torch.dtype) -> Tensor:
        return torch.add(_constant(-self.limit, dtype, genes.device), genes, alpha=self.resolution)

    def add(self, genes: Tensor, steps: Tensor) -> Tensor:
        moved = genes + steps
        if self.overflow == "wrap":
            return moved.bitwise_and_(_constant(self.largest, genes.dtype, genes.device))
        return moved.clamp_(0, self.largest)
