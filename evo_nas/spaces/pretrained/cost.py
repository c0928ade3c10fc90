"""What a child costs, by arithmetic alone.

`layers` counts a runtime's operations once fused, and `values` those that pass an activation, a
gate or a pooling which it cannot fuse. With the multiply-adds, they foretell latency best.
"""

import math
from collections import Counter

from evo_nas.spaces.cost import Cost
from evo_nas.spaces.pretrained.blocks import SMOOTH, Backbone, Conv
from evo_nas.spaces.pretrained.genotype import PretrainedGenotype, Size

_GATE_OPERATIONS = 5


def _strided(size: Size, stride: int) -> Size:
    return -(-size[0] // stride), -(-size[1] // stride)


def _conv_cost(conv: Conv, size: Size) -> dict[str, int]:
    """`size` is that of the output."""
    weights, pixels = math.prod(conv.weight_shape), math.prod(size)
    smooth = conv.activation in SMOOTH
    return {
        "params": weights + 2 * conv.outputs,
        "macs": weights * pixels,
        "layers": 1 + smooth,
        "values": conv.outputs * pixels * smooth,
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
                layers=_GATE_OPERATIONS,
                values=conv.inputs * math.prod(before),
            )
        if block.shortcut:
            total.update(_conv_cost(block.shortcut, size))
        if block.max_pool:
            size = _strided(size, 2)
            total.update(layers=1, values=conv.outputs * math.prod(size))
    return Cost(**total)
