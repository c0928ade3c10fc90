"""A fitted EDL as an ordinary module."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from evo_nas.edl import rbm
from evo_nas.edl.rbm import RBM


class EDLModule(nn.Module):
    """Rows in their own units to features. The layers are trainable copies of those given."""

    low: Tensor
    span: Tensor

    def __init__(self, layers: Sequence[RBM], low: Tensor, span: Tensor) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.ParameterDict({name: part.clone() for name, part in layer._asdict().items()})
            for layer in layers
        )
        self.register_buffer("low", low.to(torch.float32, copy=True))
        self.register_buffer("span", span.to(torch.float32, copy=True))

    def _stack(self) -> list[RBM]:
        return [RBM(*(getattr(layer, name) for name in RBM._fields)) for layer in self.layers]

    def forward(self, rows: Tensor) -> Tensor:
        return rbm.encode(self._stack(), ((rows - self.low) / self.span).clamp(0, 1))

    def inverse(self, features: Tensor) -> Tensor:
        return rbm.decode_logits(self._stack(), features).sigmoid() * self.span + self.low
