"""A child's operations as an ONNX model with no real weights, for timing alone.

torch's exporter takes seconds for a child, and a search times dozens.
"""

from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from evo_nas.spaces.pretrained.blocks import Activation, Block, Conv
from evo_nas.spaces.runtime import INPUT, IR_VERSION, OPSET
from evo_nas.spaces.space import Shape


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[TensorProto] = []

    def constant(self, values: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(values, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def weight(self, *shape: int) -> str:
        """They differ, or a runtime would merge them, and keep maps far from denormal numbers."""
        values = np.random.default_rng(len(self.constants)).standard_normal(shape, np.float32)
        return self.constant(values / np.float32(np.prod(shape[1:]) ** 0.5))

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [f"map{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def activated(self, maps: str, activation: Activation) -> str:
        if activation == "silu":
            return self.node("Mul", maps, self.node("Sigmoid", maps))
        if activation == "relu6":
            return self.node("Clip", maps, *(self.constant(np.array(n, "f4")) for n in (0, 6)))
        kind = {"relu": "Relu", "hard_swish": "HardSwish"}.get(activation)
        return self.node(kind, maps) if kind else maps

    def pooled(self, maps: str) -> str:
        return self.node("ReduceMean", maps, self.constant(np.array([-1, -2])))

    def conv(self, maps: str, conv: Conv) -> str:
        weights = self.weight(*conv.weight_shape), self.weight(conv.outputs)
        form = {"strides": [conv.stride] * 2, "pads": [conv.kernel // 2] * 4}
        maps = self.node("Conv", maps, *weights, group=conv.inputs if conv.depthwise else 1, **form)
        return self.activated(maps, conv.activation)

    def block(self, inputs: str, block: Block) -> str:
        maps, (*first, last) = inputs, block.convs
        for conv in first:
            maps = self.conv(maps, conv)
        if gate := block.gate:
            squeeze = Conv(last.inputs, gate.squeezed, 1, 1, False, gate.activation)
            excite = Conv(gate.squeezed, last.inputs, 1, 1, False)
            factors = self.conv(self.conv(self.pooled(maps), squeeze), excite)
            maps = self.node(
                "Mul", maps, self.node("HardSigmoid" if gate.hard else "Sigmoid", factors)
            )
        maps = self.conv(maps, last)
        if block.residual:
            inputs = self.conv(inputs, block.shortcut) if block.shortcut else inputs
            maps = self.activated(self.node("Add", maps, inputs), block.activation)
        if block.max_pool:
            return self.node("MaxPool", maps, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        return maps


def timing_model(blocks: list[Block], input_shape: Shape, classes: int) -> ModelProto:
    graph, features = _Graph(), blocks[-1].convs[-1].outputs
    maps = graph.node("Mul", graph.node("Sub", INPUT, graph.weight(3, 1, 1)), graph.weight(3, 1, 1))
    for block in blocks:
        maps = graph.block(maps, block)
    rows = graph.node("Reshape", graph.pooled(maps), graph.constant(np.array([-1, features])))
    logits = graph.node(
        "Gemm", rows, graph.weight(classes, features), graph.weight(classes), transB=1
    )
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])]
        for name, shape in ((INPUT, input_shape), (logits, [classes]))
    )
    return helper.make_model(
        helper.make_graph(graph.nodes, "timing", inputs, outputs, graph.constants),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
