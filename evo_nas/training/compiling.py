"""torch.compile, applied to a network from outside."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from evo_nas.spaces.network import Network
from evo_nas.spaces.ops import Choices
from evo_nas.training.optimizers import Muon

# torch counts variants by function, so all the networks of a process draw on one allowance.
_MOST_VARIANTS = 4096


def _allow_variants() -> None:
    limits: Any = torch._dynamo.config
    limits.recompile_limit = max(limits.recompile_limit, _MOST_VARIANTS)
    limits.accumulated_recompile_limit = max(limits.accumulated_recompile_limit, _MOST_VARIANTS)


def _call(op: nn.Module, maps: Tensor) -> Tensor:
    return op(maps)


def _compiled(function: Callable[..., Any], backend: Any, on_cuda: bool) -> Any:
    _allow_variants()
    mode = "reduce-overhead" if backend == "inductor" and on_cuda else None
    return torch.compile(function, backend=backend, mode=mode, dynamic=False)


def compile_ops(supernet: Network, backend: Any) -> None:
    """A supernet's child changes every step, so a compiled step would be compiled for ever.

    An op takes its weights as inputs, so all of one kind and one shape share a graph. Only training
    is compiled: scoring has few, large batches, and would need graphs of its own.
    """
    compiled = _compiled(_call, backend, on_cuda=False)
    for module in supernet.modules():
        if isinstance(module, Choices):
            module.training_call = compiled


def compiled_whole(network: Network, backend: Any) -> Callable[[Tensor], Tensor]:
    """The final network never changes, so on a GPU a whole pass can be replayed as one graph."""
    return _compiled(network.forward, backend, network.mean.is_cuda)


def compile_optimizer(optimizer: Any, backend: Any) -> None:
    """Its rate must be a tensor. The rest of a step is one fused call for each group."""
    if isinstance(optimizer, Muon):
        optimizer.is_fixed = True
        vars(optimizer)["update_matrices"] = _compiled(Muon.update_matrices, backend, on_cuda=False)
