"""A stem, a space's stages of cells, and a classifier."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from evo_nas.kernels import AnyMaps, Kernels, kernels_for
from evo_nas.spaces.enas.cells import EnasCell, EnasCells
from evo_nas.spaces.nasbench201.cells import NasBench201Cell, NasBench201Cells
from evo_nas.spaces.noise import Noise, keep_factors
from evo_nas.spaces.skeleton import NormFactory, Skeleton
from evo_nas.spaces.space import Genotype, Space

_CELLS: dict[str, Any] = {"enas": EnasCells, "nasbench201": NasBench201Cells}
_NO_NOISE = Noise()


class Stem(nn.Sequential):
    def __init__(self, skeleton: Skeleton, norm: NormFactory) -> None:
        layers: list[nn.Module] = []
        inputs = skeleton.input_shape[0]
        for stride in skeleton.stem_strides:
            convolution = nn.Conv2d(inputs, skeleton.channels, 3, stride, padding=1, bias=False)
            layers += [convolution, norm(skeleton.channels), nn.ReLU()]
            inputs = skeleton.channels
        super().__init__(*layers[:-1])

    def apply_with(self, kernels: Kernels, maps: AnyMaps) -> AnyMaps:
        layers: list[Any] = list(self)
        for index, (convolution, norm) in enumerate(zip(layers[::3], layers[1::3], strict=True)):
            weight, stride = convolution.weight.flatten(1), convolution.stride[0]
            maps = kernels.dense_norm(maps, weight, norm, index > 0, stride)
        return maps


class Network(nn.Module):
    """Maps (N, C, H, W) images in [0, 1] to logits.

    Given a genotype as `held`, it is that stand-alone network. Given a space, it is the supernet of
    all its genotypes, and each call names the child to run. A supernet keeps no running statistics,
    so one child leaves nothing behind for the next.
    """

    mean: Tensor
    std: Tensor
    # Takes the place of the fastest kernels for each batch.
    fixed_kernels: Kernels | None = None

    def __init__(
        self, skeleton: Skeleton, held: Genotype | Space, running_statistics: bool = True
    ) -> None:
        super().__init__()
        self.skeleton, self.held = skeleton, held
        self.space = held if isinstance(held, Space) else held.space
        tracked = running_statistics and isinstance(held, Genotype)
        norm = partial(nn.BatchNorm2d, track_running_stats=tracked)

        self.register_buffer("mean", torch.zeros(skeleton.input_shape[0], 1, 1))
        self.register_buffer("std", torch.ones(skeleton.input_shape[0], 1, 1))
        self.stem = Stem(skeleton, norm)
        self.cells = _CELLS[self.space.name](skeleton, held, norm)
        self.classifier = nn.Linear(skeleton.stages()[-1][0], skeleton.classes)

    def set_normalisation(self, mean: Tensor, std: Tensor) -> None:
        self.mean.copy_(mean.view_as(self.mean))
        self.std.copy_(std.view_as(self.std))

    @torch.no_grad()
    def start_near_identity(self) -> Network:
        """Have every op with weights begin by passing on a little of its input.

        From random weights each op would mix the channels in a way of its own, and a layer could
        learn little that holds for all the children that may feed it.
        """
        for module in self.modules():
            if isinstance(module, EnasCell | NasBench201Cell):
                ops: Any = module.convolutions.values()
                for op in ops:
                    op.start_near_identity()
        return self

    def draw_noise(
        self, images: int, drop_path: float, dropout: float, generator: torch.Generator
    ) -> Noise:
        return Noise(
            keep_factors(drop_path, generator, len(self.cells), self.cells.branches, images),
            keep_factors(dropout, generator, images, self.classifier.in_features),
        )

    def forward(
        self, images: Tensor, genotype: Genotype | None = None, noise: Noise = _NO_NOISE
    ) -> Tensor:
        if genotype is None:
            if not isinstance(self.held, Genotype):
                raise TypeError("a supernet needs the genotype of the child to run")
            genotype = self.held
        kernels = self.kernels_for(images)
        return self.classify(kernels, self.embed(kernels, images), genotype, noise)

    def kernels_for(self, images: Tensor) -> Kernels:
        return self.fixed_kernels or kernels_for(images, self.mean.dtype)

    def embed(self, kernels: Kernels, images: Tensor) -> AnyMaps:
        """The part that every child has in common."""
        return self.stem.apply_with(kernels, kernels.pack(images, self.mean, self.std))

    def features(
        self, kernels: Kernels, embedded: AnyMaps, genotype: Genotype, keeps: Tensor | None = None
    ) -> Tensor:
        return kernels.relu_average(self.cells(kernels, embedded, genotype, keeps))

    def classify(
        self, kernels: Kernels, embedded: AnyMaps, genotype: Genotype, noise: Noise = _NO_NOISE
    ) -> Tensor:
        features = self.features(kernels, embedded, genotype, noise.branches)
        return self.classifier(features if noise.features is None else features * noise.features)

    def extract(self, genotype: Genotype) -> Network:
        """A stand-alone copy of one child: its weights alone, and the same logits."""
        child = Network(self.skeleton, genotype, running_statistics=False)
        shared = self.state_dict()
        child.load_state_dict({name: shared[name] for name in child.state_dict()})
        return child.to(self.mean.device)
