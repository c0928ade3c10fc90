"""Fitness: a child's score under shared weights, with credit for its size.

A short training cannot show what extra weights would learn in a long one, so the score alone
undervalues large cells. Fitness therefore scales the loss by a power of the parameter count. That
power is not a constant: it is set so that, among random cells, size and loss have equal say.
"""

import torch
from torch import Tensor

_SMALLEST_LOSS = 1e-9


def _spread(values: Tensor) -> float:
    """The interquartile range, which the few cells that learn nothing do not move."""
    values = values[values.isfinite()].double()
    if len(values) < 2:
        return 0.0
    low, high = values.quantile(torch.tensor([0.25, 0.75], dtype=torch.float64))
    return float(high - low)


def size_exponent(scores: Tensor, params: Tensor, size_weight: float) -> float:
    """From the scores, in (0, 1], and the sizes of random cells."""
    losses, sizes = -scores.double().log(), _spread(params.double().log())
    return size_weight * _spread(losses.clamp(min=_SMALLEST_LOSS).log()) / sizes if sizes else 0.0


def with_size(scores: Tensor, params: Tensor, largest: int, exponent: float) -> Tensor:
    """It stays in [0, 1], and is the score itself for a cell of the `largest` size."""
    return scores.double() ** ((largest / params.double()) ** exponent)
