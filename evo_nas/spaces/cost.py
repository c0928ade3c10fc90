"""What a network costs for one image, counted by running it."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from evo_nas.spaces.ops import DropPath

# A runtime folds these into their neighbours.
_FREE = nn.BatchNorm2d, nn.Identity, nn.ReLU, nn.Dropout, DropPath
_NARROW = 64


class Cost(NamedTuple):
    """`values` and `layers` stand for memory traffic and for the number of calls.

    `worth` is the sum of `_worth` over the layers that have weights.
    """

    params: int
    macs: int
    values: int
    layers: int
    worth: float = 0.0


def _worth(macs: int, values: int, channels: int) -> float:
    """What a layer may learn, from its work and its outputs.

    The roots give diminishing returns, so that two layers count for more than one twice as large.
    That stops where they would be so narrow as to lose what passes through them.
    """
    return macs**0.5 * values**0.25 * min(1, channels / _NARROW)


@lru_cache(maxsize=2**16)
def measured(shape: tuple[int, ...], build: Callable[..., nn.Module], *arguments: Any) -> Cost:
    """Of `build(*arguments)`, on one input of this shape."""
    sizes: list[int] = []
    worths: list[float] = []

    def count(module: nn.Module, inputs: Any, output: Any) -> None:
        sizes.extend([output.numel()] if isinstance(output, Tensor) else [])
        if isinstance(module, nn.Conv2d | nn.Linear):
            values, channels = output.numel(), len(module.weight)
            worths.append(_worth(values * module.weight[0].numel(), values, channels))

    with torch.random.fork_rng(devices=[]), torch.no_grad():
        module = build(*arguments).eval()
        for layer in module.modules():
            if not any(layer.children()) and not isinstance(layer, _FREE):
                layer.register_forward_hook(count)
        with FlopCounterMode(display=False) as counter:
            module(torch.zeros(1, *shape))
    params = sum(weight.numel() for weight in module.parameters())
    return Cost(params, counter.get_total_flops() // 2, sum(sizes), len(sizes), sum(worths))


def total(parts: Iterable[tuple[int, Cost]]) -> Cost:
    """Of so many copies of each part."""
    params = macs = values = layers = 0
    worth = 0.0
    for copies, cost in parts:
        params, macs = params + copies * cost.params, macs + copies * cost.macs
        values, layers = values + copies * cost.values, layers + copies * cost.layers
        worth += copies * cost.worth
    return Cost(params, macs, values, layers, worth)
