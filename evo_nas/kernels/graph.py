"""The operations of `plain.py` as ONNX nodes, for a network in evaluation mode.

torch's exporter needs seconds for a network, and a search under a latency limit times dozens.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from onnx import NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor, nn

from evo_nas.kernels.plain import compose_separable

_WINDOW: dict[str, Any] = {"kernel_shape": [3, 3], "pads": [1] * 4}


@dataclass(frozen=True)
class Value:
    """Stands in for a tensor, in a sum or a ReLU."""

    graph: GraphKernels
    name: str

    def __add__(self, other: Value | None) -> Value:
        return self if other is None else self.graph.node("Add", self, other)

    def relu(self) -> Value:
        return self.graph.node("Relu", self)


class GraphKernels:
    """Nothing is dropped in evaluation, so each `keep` is None."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []

    def node(self, op: str, *inputs: Value | Tensor, name: str = "", **attributes: Any) -> Value:
        names = []
        for operand in inputs:
            if isinstance(operand, Tensor):
                array = operand.numpy(force=True)
                self.weights.append(numpy_helper.from_array(array, f"weight{len(self.weights)}"))
            names.append(self.weights[-1].name if isinstance(operand, Tensor) else operand.name)
        name = name or f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [name], **attributes))
        return Value(self, name)

    def pack(self, images: Value, mean: Tensor, std: Tensor) -> Value:
        return self.node("Div", self.node("Sub", images, mean), std)

    def _convolve(
        self, maps: Value, filters: Tensor, *bias: Tensor, stride: int = 1, groups: int = 1
    ) -> Value:
        pads, strides = [filters.shape[-1] // 2] * 4, [stride] * 2
        return self.node("Conv", maps, filters, *bias, pads=pads, strides=strides, group=groups)

    def _convolve_norm(
        self, maps: Value, filters: Tensor, norm: nn.BatchNorm2d, stride: int = 1
    ) -> Value:
        scale, bias = _folded(norm)
        return self._convolve(maps, filters * scale.view(-1, 1, 1, 1), bias, stride=stride)

    def relu_depthwise(self, maps: Value, weight: Tensor) -> Value:
        return self._convolve(maps.relu(), weight, groups=len(weight))

    separable = compose_separable

    def pointwise_norm(
        self,
        inputs: Sequence[Value],
        weights: Sequence[Tensor],
        norm: nn.BatchNorm2d,
        relu: bool = False,
        keep: None = None,
        addend: Value | None = None,
    ) -> Value:
        maps = self.node("Concat", *inputs, axis=1) if len(inputs) > 1 else inputs[0]
        filters = torch.cat(list(weights), 1)[:, :, None, None]
        return self._convolve_norm(maps.relu() if relu else maps, filters, norm) + addend

    def dense_norm(
        self,
        maps: Value,
        weight: Tensor,
        norm: nn.BatchNorm2d,
        relu: bool = True,
        stride: int = 1,
        keep: None = None,
        addend: Value | None = None,
    ) -> Value:
        filters = weight.unflatten(1, (-1, 3, 3))
        return self._convolve_norm(maps.relu() if relu else maps, filters, norm, stride) + addend

    def pointwise(self, maps: Value, weight: Tensor) -> Value:
        return self._convolve(maps, weight[:, :, None, None])

    def normalise(self, maps: Value, norm: nn.BatchNorm2d) -> Value:
        scale, bias = (term.view(-1, 1, 1) for term in _folded(norm))
        return self.node("Add", self.node("Mul", maps, scale), bias)

    def average_pool(
        self, maps: Value, keep: None, addend: Value | None, count_padding: bool = True
    ) -> Value:
        pooled = self.node("AveragePool", maps, count_include_pad=int(count_padding), **_WINDOW)
        return pooled + addend

    def max_pool(self, maps: Value, keep: None, addend: Value | None) -> Value:
        return self.node("MaxPool", maps, **_WINDOW) + addend

    def halve(self, maps: Value) -> Value:
        # Padding that is not counted rounds odd sizes up. Runtimes disagree about ceil_mode.
        return self.node(
            "AveragePool", maps, kernel_shape=[2, 2], strides=[2, 2], pads=[0, 0, 1, 1]
        )

    def relu_average(self, maps: Value) -> Value:
        return self.node("Flatten", self.node("GlobalAveragePool", maps.relu()))


def _folded(norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """BatchNorm with its running statistics, as a scale and a bias."""
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    return scale, norm.bias - norm.running_mean * scale
