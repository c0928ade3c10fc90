"""A child as an ONNX model, written directly.

torch.onnx.export takes seconds for each network, and a latency limit needs dozens of them timed.
"""

from typing import Any

import torch
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor

from evo_nas.spaces.pretrained.blocks import Activation, Block, Conv
from evo_nas.spaces.pretrained.network import Child

# Old enough for the runtimes on phones and boards.
_OPSET, _IR_VERSION = 17, 8


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []

    def node(self, op: str, *inputs: str | Tensor, name: str = "", **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._weight(each) for each in inputs]
        name = name or f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [name], **attributes))
        return name

    def _weight(self, weight: Tensor) -> str:
        name = f"weight_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(weight.detach().float().cpu().numpy(), name))
        return name

    def activate(self, maps: str, activation: Activation) -> str:
        match activation:
            case "none":
                return maps
            case "relu":
                return self.node("Relu", maps)
            case "relu6":
                return self.node("Clip", maps, torch.tensor(0.0), torch.tensor(6.0))
            case "hard_swish":
                return self.node("HardSwish", maps)
            case "silu":
                return self.node("Mul", maps, self.node("Sigmoid", maps))

    def conv(self, maps: str, layer: Any, conv: Conv, scale: Tensor | float = 1.0) -> str:
        weight, bias = layer.fused()
        maps = self.node(
            "Conv",
            maps,
            weight * scale,
            bias,
            strides=[conv.stride] * 2,
            pads=[conv.kernel // 2] * 4,
            group=conv.inputs if conv.depthwise else 1,
        )
        return self.activate(maps, conv.activation)

    def block(self, inputs: str, layer: Any, block: Block, scale: Tensor | float) -> str:
        maps = inputs
        for index, conv in enumerate(block.convs):
            if block.gate and index == len(block.convs) - 1:
                gate = self.node("GlobalAveragePool", maps)
                gate = self.node("Conv", gate, *layer.gate.squeeze.parameters())
                gate = self.activate(gate, block.gate.activation)
                gate = self.node("Conv", gate, *layer.gate.excite.parameters())
                hard = block.gate.hard
                gate = (
                    self.node("HardSigmoid", gate, alpha=1 / 6)
                    if hard
                    else self.node("Sigmoid", gate)
                )
                maps = self.node("Mul", maps, gate)
            maps = self.conv(maps, layer.convs[index], conv, 1.0 if index else scale)
        if block.shortcut:
            inputs = self.conv(inputs, layer.shortcut, block.shortcut)
        if block.residual:
            maps = self.activate(self.node("Add", maps, inputs), block.activation)
        if block.max_pool:
            maps = self.node("MaxPool", maps, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        return maps


@torch.no_grad()
def to_onnx(child: Child, channels: int = 3) -> ModelProto:
    """From `images`, with 1 or 3 `channels` and any batch, to `logits`."""
    graph, head = _Graph(), child.classifier
    # The deviation goes into the stem's weights. The mean cannot, because of the padding.
    maps = graph.node("Sub", "images", child.normalise.mean)
    for at, block in child.plan.items():
        maps = graph.block(maps, child.blocks[str(at)], block, 1.0 if at else child.normalise.scale)
    features = graph.node("Flatten", graph.node("GlobalAveragePool", maps))
    graph.node("Gemm", features, head.weight, head.bias, transB=1, name="logits")
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])]
        for name, shape in (
            ("images", (channels, *child.genotype.size)),
            ("logits", head.bias.shape),
        )
    )
    return helper.make_model(
        helper.make_graph(graph.nodes, "classifier", inputs, outputs, graph.weights),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="evo-nas",
    )
