"""The plain operations under torch.compile, one at a time.

A supernet's child changes every step, so a compiled step would be compiled for ever. An op sees
only shapes, which are the same in every child: each is compiled once, with the weights as inputs.
"""

from typing import Any

import torch

from evo_nas.kernels.plain import PlainKernels

_FUSED = ("separable", "pointwise_norm", "dense_norm", "average_pool", "max_pool")
# A variant for each stage, filter size, batch size and number of inputs, with gradients and not.
_MOST_VARIANTS = 512


class CompiledKernels(PlainKernels):
    def __init__(self, backend: Any = "inductor") -> None:
        limits: Any = torch._dynamo.config
        limits.recompile_limit = max(limits.recompile_limit, _MOST_VARIANTS)
        limits.accumulated_recompile_limit = max(limits.accumulated_recompile_limit, _MOST_VARIANTS)
        plain = PlainKernels()
        for name in _FUSED:
            compiled = torch.compile(
                getattr(plain, name), backend=backend, dynamic=False, fullgraph=True
            )
            setattr(self, name, compiled)
