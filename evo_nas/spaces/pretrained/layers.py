"""The modules of a block. Each holds the weights of one description, and runs any cut of it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evo_nas.spaces.pretrained.blocks import Activation, Block, Conv, Gate
from evo_nas.spaces.slices import part

ACTIVATIONS: dict[Activation, Callable[..., Tensor]] = {
    "none": lambda maps: maps,
    "relu": F.relu,
    "relu6": F.relu6,
    "hard_swish": F.hardswish,
    "silu": F.silu,
}


class ConvLayer(nn.Module):
    def __init__(self, conv: Conv, shared: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.kaiming_normal_(torch.empty(conv.weight_shape)))
        # Running statistics of shared weights would be wrong for every child.
        self.norm = nn.BatchNorm2d(conv.outputs, conv.epsilon, track_running_stats=not shared)
        self.frozen = False

    def fused(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of one convolution that also does the BatchNorm."""
        norm: Any = self.norm
        gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
        return self.weight * gain[:, None, None, None], norm.bias - norm.running_mean * gain

    def forward(self, maps: Tensor, conv: Conv, scale: Tensor | None = None) -> Tensor:
        weight, norm = part(self.weight, *conv.weight_shape), self.norm
        if scale is not None:
            weight = weight * part(scale, 1, conv.inputs)
        groups = conv.inputs if conv.depthwise else 1
        # update_bn clears the momentum while it gathers new statistics.
        fused, bias = self.frozen and self.training and norm.momentum is not None, None
        if fused:
            weight, bias = self.fused()
        maps = F.conv2d(maps, weight, bias, conv.stride, conv.kernel // 2, 1, groups)
        if norm.track_running_stats:
            maps = maps if fused else norm(maps)
        else:
            gain, bias = part(norm.weight, conv.outputs), part(norm.bias, conv.outputs)
            maps = F.batch_norm(maps, None, None, gain, bias, training=True, eps=norm.eps)
        # A new map costs more than the activation does. Only a gradient needs the old one.
        if conv.activation != "none" and (conv.activation == "relu" or not maps.requires_grad):
            return ACTIVATIONS[conv.activation](maps, inplace=True)
        return ACTIVATIONS[conv.activation](maps)


class GateLayer(nn.Module):
    def __init__(self, gate: Gate, channels: int) -> None:
        super().__init__()
        self.squeeze = nn.Conv2d(channels, gate.squeezed, 1)
        self.excite = nn.Conv2d(gate.squeezed, channels, 1)

    def forward(self, maps: Tensor, gate: Gate) -> Tensor:
        """Each image's factor for each channel."""
        channels, squeeze, excite = maps.shape[1], self.squeeze, self.excite
        assert excite.bias is not None
        means = F.adaptive_avg_pool2d(maps, 1)
        squeezed = F.conv2d(means, part(squeeze.weight, gate.squeezed, channels), squeeze.bias)
        squeezed = ACTIVATIONS[gate.activation](squeezed)
        excited = F.conv2d(squeezed, part(excite.weight, channels), part(excite.bias, channels))
        return F.hardsigmoid(excited) if gate.hard else excited.sigmoid()


class BlockLayer(nn.Module):
    def __init__(self, block: Block, shared: bool) -> None:
        super().__init__()
        self.convs = nn.ModuleList(ConvLayer(conv, shared) for conv in block.convs)
        self.gate = GateLayer(block.gate, block.convs[-1].inputs) if block.gate else None
        self.shortcut = ConvLayer(block.shortcut, shared) if block.shortcut else None
        # A child without the gate has the gate's mean folded into its last convolution.
        self.mean_gate: Tensor | None
        opened = torch.ones(1, block.convs[-1].inputs, 1, 1) if shared and block.gate else None
        self.register_buffer("mean_gate", opened)

    def hidden(self, maps: Tensor, block: Block) -> Tensor:
        """What the block's last convolution reads."""
        for layer, conv in zip(self.convs, block.convs[:-1], strict=False):
            maps = layer(maps, conv)
        return maps * self.gate(maps, block.gate) if self.gate and block.gate else maps

    def forward(self, inputs: Tensor, block: Block) -> Tensor:
        count = len(block.convs)
        scale = self.mean_gate if count == len(self.convs) and not block.gate else None
        maps = self.convs[count - 1](self.hidden(inputs, block), block.convs[-1], scale)
        if self.shortcut and block.shortcut:
            inputs = self.shortcut(inputs, block.shortcut)
        if block.residual:
            maps = ACTIVATIONS[block.activation](maps + inputs)
        return F.max_pool2d(maps, 3, 2, 1) if block.max_pool else maps


class Normalise(nn.Module):
    """Grey images come out in colour, by broadcasting."""

    mean: Tensor
    scale: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean)[:, None, None], persistent=False)
        self.register_buffer("scale", 1 / torch.tensor(std)[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return (images - self.mean) * self.scale
        # A training step takes half as long with the channels last. Three of them are too few to
        # vectorise over, so this works on whole rows.
        rows = images.expand(-1, 3, -1, -1).permute(0, 2, 3, 1).flatten(2)
        mean, scale = (each.flatten().repeat(images.shape[3]) for each in (self.mean, self.scale))
        return ((rows - mean) * scale).unflatten(2, (-1, 3)).permute(0, 3, 1, 2)
