"""MLPerf Tiny's ResNet-8 (Banbury et al., 2021), as a space of one network.

That way it is trained by our own recipe. It has 78,000 parameters and 12.5M multiply-adds.
"""

import torch.nn.functional as F
from torch import nn

from evo_nas.spaces.ops import convolution
from evo_nas.spaces.space import Space


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.path = nn.Sequential(
            *(convolution(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs), nn.ReLU()),
            *(convolution(outputs, outputs, 3), nn.BatchNorm2d(outputs)),
        )
        self.shortcut = nn.Identity() if stride == 1 else nn.Conv2d(inputs, outputs, 1, stride)

    def forward(self, maps):
        return F.relu(self.path(maps) + self.shortcut(maps))


class Body(nn.Module):
    features = 64

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(convolution(inputs, 16, 3), nn.BatchNorm2d(16), nn.ReLU())
        self.blocks = nn.Sequential(Block(16, 16), Block(16, 32), Block(32, 64))

    def forward(self, maps, genotype):
        return self.blocks(self.stem(maps)).mean((2, 3))


class ResNet8(Space):
    name, choices = "resnet8", (1,)

    def body(self, layout, genotype=None):
        return Body(layout.input_shape[0])
