"""A narrow layer that shares the weights of a wide one."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn


def part(weight: Tensor, *shape: int) -> Tensor:
    """The first channels of `weight`, and the middle of its filters."""
    for axis, size in enumerate(shape):
        if spare := weight.shape[axis] - size:
            weight = weight.narrow(axis, spare // 2 if axis > 1 else 0, size)
    return weight


@lru_cache(maxsize=4096)
def _blank(build: Callable[..., nn.Module], *arguments: Any) -> nn.Module:
    with torch.device("meta"):
        return torch.func.replace_all_batch_norm_modules_(build(*arguments))


def _filled(blank: Any, wide: Any) -> Any:
    layer = object.__new__(type(blank))
    vars(layer).update(vars(blank), training=wide.training)
    for kind in "_parameters", "_buffers":
        vars(layer)[kind] = {
            name: None if like is None else part(vars(wide)[kind][name], *like.shape)
            for name, like in vars(blank)[kind].items()
        }
    vars(layer)["_modules"] = {
        name: _filled(child, wide._modules[name]) for name, child in blank._modules.items()
    }
    return layer


def narrowed(wide: nn.Module, build: Callable[..., nn.Module], *arguments: Any) -> nn.Module:
    """`build(*arguments)` for one call, on views of a supernet's weights of the same names."""
    return _filled(_blank(build, *arguments), wide)
