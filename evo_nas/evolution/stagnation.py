"""A mutation rate that rises while a search stalls: eq. 1 of Zheng and Zheng (2000)."""

from torch import Tensor


def count_stall(stalled: Tensor, improved: Tensor) -> Tensor:
    """Generations since the last new best, given the count before this generation."""
    return (stalled + 1).masked_fill_(improved, 0)


def adaptive_rate(stalled: Tensor, base: float, increment: float) -> Tensor:
    return (stalled * float(increment)).add_(base).clamp_(max=1)
