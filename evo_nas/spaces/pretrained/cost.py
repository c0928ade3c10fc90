"""What a child costs, by arithmetic alone."""

import math
from collections import Counter
from typing import NamedTuple

from evo_nas.spaces.pretrained.blocks import SMOOTH, Backbone, Conv
from evo_nas.spaces.pretrained.genotype import PretrainedGenotype, Size

_GATE_OPERATIONS = 5


class Cost(NamedTuple):
    """For one image. `operations` and `values` are what a runtime runs and writes, once fused."""

    params: int = 0
    macs: int = 0
    values: int = 0
    operations: int = 0
    # The values that pass an activation or a gate which is not fused.
    unfused_values: int = 0

    @property
    def latency_terms(self) -> tuple[int, ...]:
        """Latency is near a sum of these, with no negative coefficient."""
        return 1, self.macs, self.values, self.operations, self.unfused_values


def _strided(size: Size, stride: int) -> Size:
    return -(-size[0] // stride), -(-size[1] // stride)


def _conv_cost(conv: Conv, size: Size) -> dict[str, int]:
    """`size` is that of the output."""
    weights, pixels = math.prod(conv.weight_shape), math.prod(size)
    smooth = conv.activation in SMOOTH
    return {
        "params": weights + 2 * conv.outputs,
        "macs": weights * pixels,
        "values": conv.outputs * pixels,
        "operations": 1 + smooth,
        "unfused_values": conv.outputs * pixels * smooth,
    }


def cost_of(backbone: Backbone, genotype: PretrainedGenotype, classes: int) -> Cost:
    features, size = genotype.features(backbone), genotype.size
    total = Counter(params=(features + 1) * classes, macs=features * classes)
    for block in genotype.blocks(backbone).values():
        for conv in block.convs:
            before, size = size, _strided(size, conv.stride)
            total.update(_conv_cost(conv, size))
        if block.gate:
            weights = 2 * block.gate.squeezed * conv.inputs
            total.update(
                params=weights + block.gate.squeezed + conv.inputs,
                macs=weights,
                operations=_GATE_OPERATIONS,
                unfused_values=conv.inputs * math.prod(before),
            )
        if block.shortcut:
            total.update(_conv_cost(block.shortcut, size))
        if block.max_pool:
            size = _strided(size, 2)
            total.update(operations=1, values=conv.outputs * math.prod(size))
    return Cost(**total)
