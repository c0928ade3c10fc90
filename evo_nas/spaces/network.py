"""A stem, three stages of cells joined by reductions, and a classifier."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from evo_nas.kernels import Kernels, kernels_for
from evo_nas.spaces.cell import Cell, NormFactory
from evo_nas.spaces.genotype import Genotype
from evo_nas.spaces.noise import Noise

STAGES = 3
# Cells cost time and memory by the pixel, so the stem shrinks larger images to about CIFAR's size.
_MOST_CELL_PIXELS = 48 * 48


@dataclass(frozen=True)
class Skeleton:
    """Everything but the genotype that builds a network. `input_shape` is (C, H, W)."""

    channels: int
    cells_per_stage: int
    stem_stride: int
    input_shape: tuple[int, int, int]
    classes: int


def stem_stride_for(input_shape: tuple[int, int, int]) -> int:
    stride = 1
    while input_shape[1] * input_shape[2] > _MOST_CELL_PIXELS * stride**2:
        stride *= 2
    return stride


def _stem(skeleton: Skeleton, norm: NormFactory) -> nn.Sequential:
    layers: list[nn.Module] = []
    inputs = skeleton.input_shape[0]
    for stride in [2] * (skeleton.stem_stride.bit_length() - 1) or [1]:
        convolution = nn.Conv2d(inputs, skeleton.channels, 3, stride, padding=1, bias=False)
        layers += [convolution, norm(skeleton.channels), nn.ReLU(inplace=True)]
        inputs = skeleton.channels
    return nn.Sequential(*layers[:-1])


class Network(nn.Module):
    """Maps (N, C, H, W) images in [0, 1] to logits.

    Given a genotype as `held`, it is that stand-alone network. Given a number of blocks, it is the
    supernet of all genotypes, and each call names the child to run. A supernet keeps no running
    statistics, so one child leaves nothing behind for the next.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, skeleton: Skeleton, held: Genotype | int, running_statistics: bool = True
    ) -> None:
        super().__init__()
        self.skeleton, self.held = skeleton, held
        tracked = running_statistics and isinstance(held, Genotype)
        norm = partial(nn.BatchNorm2d, track_running_stats=tracked)
        normal, reduction = held if isinstance(held, Genotype) else (held, held)

        self.register_buffer("mean", torch.zeros(skeleton.input_shape[0], 1, 1))
        self.register_buffer("std", torch.ones(skeleton.input_shape[0], 1, 1))
        self.stem = _stem(skeleton, norm)
        self.cells = nn.ModuleList()
        channels = skeleton.channels
        for stage in range(STAGES):
            if stage:
                channels *= 2
                self.cells.append(Cell(channels, reduction, norm, reduces=True))
            self.cells.extend(
                Cell(channels, normal, norm, reduces=False) for _ in range(skeleton.cells_per_stage)
            )
        self.classifier = nn.Linear(channels, skeleton.classes)

    def set_normalisation(self, mean: Tensor, std: Tensor) -> None:
        self.mean.copy_(mean.view_as(self.mean))
        self.std.copy_(std.view_as(self.std))

    def forward(
        self, images: Tensor, genotype: Genotype | None = None, noise: Noise | None = None
    ) -> Tensor:
        if genotype is None:
            if not isinstance(self.held, Genotype):
                raise TypeError("a supernet needs the genotype of the child to run")
            genotype = self.held
        kernels = kernels_for(images)
        return self.classify(kernels, self.embed(kernels, images), genotype, noise)

    def embed(self, kernels: Kernels, images: Tensor) -> Tensor:
        """The part that every child has in common."""
        normalised = (images - self.mean) / self.std
        # Channels-last is faster, but pooling's gradient in it is not sound on Apple's GPUs.
        layout = torch.contiguous_format if images.is_mps else torch.channels_last
        return kernels.pack(self.stem(normalised.contiguous(memory_format=layout)))

    def classify(
        self, kernels: Kernels, embedded: Tensor, genotype: Genotype, noise: Noise | None = None
    ) -> Tensor:
        older = newer = embedded
        for cell in self.cells:
            chosen = genotype.reduction if cell.reduce_newer else genotype.normal
            keeps = None
            if noise and noise.drop_path:
                keeps = noise.keep_factors(noise.drop_path, 2 * len(chosen), kernels.images)
            older, newer = cell(kernels, older, newer, chosen, keeps)
        features = kernels.global_average(newer.relu())
        if noise and noise.dropout:
            features = features * noise.keep_factors(noise.dropout, *features.shape)
        return self.classifier(features)

    def extract(self, genotype: Genotype) -> "Network":
        """A stand-alone copy of one child: its weights alone, and the same logits."""
        child = Network(self.skeleton, genotype, running_statistics=False)
        shared = self.state_dict()
        child.load_state_dict({name: shared[name] for name in child.state_dict()})
        return child.to(self.mean.device)
