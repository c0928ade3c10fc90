"""torch.compile, applied to a network from outside."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from evo_nas.spaces.network import Network
from evo_nas.spaces.ops import Choices

# torch counts variants by function, so all the networks of a process draw on one allowance.
_MOST_VARIANTS = 4096


def _allow_variants() -> None:
    limits: Any = torch._dynamo.config
    limits.recompile_limit = max(limits.recompile_limit, _MOST_VARIANTS)
    limits.accumulated_recompile_limit = max(limits.accumulated_recompile_limit, _MOST_VARIANTS)


def compile_ops(supernet: Network, backend: Any) -> None:
    """A supernet's child changes every step, so a compiled step would be compiled for ever.

    An op sees only shapes, which are the same in every child, and takes its weights as inputs.
    """
    _allow_variants()
    for module in supernet.modules():
        for op in module.values() if isinstance(module, Choices) else ():
            if any(op.children()):
                op.compile(backend=backend, dynamic=False)


def compiled_whole(network: Network, backend: Any) -> Callable[[Tensor], Tensor]:
    """The final network never changes, so on a GPU a whole pass can be replayed as one graph."""
    _allow_variants()
    mode = "reduce-overhead" if backend == "inductor" and network.mean.is_cuda else None
    return torch.compile(network.forward, backend=backend, mode=mode, dynamic=False)
