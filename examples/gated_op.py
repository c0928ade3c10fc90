"""evo-nas run space._target_=examples.gated_op.GatedEnas"""

from torch import Tensor, nn

from evo_nas.spaces.enas.genotype import Enas


class Gate(nn.Conv2d):
    def forward(self, maps: Tensor) -> Tensor:
        return maps * super().forward(maps).sigmoid()


class GatedEnas(Enas):
    ops = {**Enas.ops, "gate": lambda channels: Gate(channels, channels, 1)}  # noqa: RUF012
