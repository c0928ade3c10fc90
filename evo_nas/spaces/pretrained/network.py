"""The supernet, and the stand-alone child that is taken from it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evo_nas.spaces.pretrained.blocks import Backbone, Block
from evo_nas.spaces.pretrained.genotype import PretrainedGenotype, Size
from evo_nas.spaces.pretrained.head import fit_head
from evo_nas.spaces.pretrained.importance import sort_block, sort_last_block
from evo_nas.spaces.pretrained.layers import BlockLayer, ConvLayer, Normalise, part
from evo_nas.spaces.pretrained.space import Pretrained

_FEWEST_TRAINED_BLOCKS = 3


def resized(images: Tensor, size: Size) -> Tensor:
    if images.shape[2:] == size:
        return images
    return F.interpolate(images, size, mode="bilinear", antialias=True)


def _pooled(maps: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(maps, 1).flatten(1)


class Child(nn.Module):
    """Takes grey or colour images in [0, 1], at the genotype's size."""

    def __init__(self, backbone: Backbone, genotype: PretrainedGenotype, classes: int) -> None:
        super().__init__()
        self.backbone, self.genotype, self.plan = backbone, genotype, genotype.blocks(backbone)
        self.normalise = Normalise(backbone.mean, backbone.std)
        self.blocks = nn.ModuleDict(
            {str(at): BlockLayer(block, False) for at, block in self.plan.items()}
        )
        self.classifier = nn.Linear(genotype.features(backbone), classes)

    def features(self, images: Tensor) -> Tensor:
        maps = self.normalise(images)
        for at, block in self.plan.items():
            maps = self.blocks[str(at)](maps, block)
        return _pooled(maps)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.features(images))

    def freeze(self) -> None:
        """Stop training what takes most of a step and gains nothing on a few thousand images.

        That is the depthwise filters, and the early blocks. Those blocks also keep
        their running statistics, since a small batch's would shift every image's colours.
        """
        for at in [*self.plan][:-_FEWEST_TRAINED_BLOCKS]:
            if at < self.backbone.early:
                for module in self.blocks[str(at)].requires_grad_(False).modules():
                    if isinstance(module, ConvLayer):
                        module.frozen = True
        for module in self.modules():
            if isinstance(module, ConvLayer) and module.weight.shape[1] == 1:
                module.weight.requires_grad_(False)

    def matrices(self) -> list[nn.Parameter]:
        """The trained weights that a BatchNorm follows: those for Muon, once flattened."""
        layers = (module for module in self.modules() if isinstance(module, ConvLayer))
        return [layer.weight for layer in layers if layer.weight.requires_grad]


class Supernet(nn.Module):
    """Takes images of any size, and always normalises by the batch's own statistics."""

    def __init__(
        self, backbone: Backbone, classes: int, weights: dict[str, Tensor] | None = None
    ) -> None:
        """`weights` are from `load_backbone`. Leave them out if a checkpoint is to be loaded."""
        super().__init__()
        self.backbone, self.classes, self.space = backbone, classes, Pretrained(backbone)
        self.normalise = Normalise(backbone.mean, backbone.std)
        self.blocks = nn.ModuleList(BlockLayer(block, True) for block in backbone.blocks)
        if weights:
            self.blocks.load_state_dict(weights | dict(self.blocks.named_buffers()))
        # One for each block at which a child may end.
        self.classifiers = nn.ModuleDict()
        for genotype in self._truncations():
            classifier = nn.Linear(genotype.features(backbone), classes)
            self.classifiers[str(len(genotype.cuts))] = classifier
            for weight in classifier.parameters():
                nn.init.zeros_(weight)

    def _truncations(self) -> list[PretrainedGenotype]:
        """The whole backbone, and then each shorter start of it."""
        return [*map(self.space.decode, self.space.simple_rules(0)["last blocks cut"])]

    def _classifier(self, genotype: PretrainedGenotype) -> Any:
        return self.classifiers[str(len(genotype.cuts))]

    def _classify(self, features: Tensor, genotype: PretrainedGenotype) -> Tensor:
        head = self._classifier(genotype)
        return F.linear(features, head.weight[:, : features.shape[1]], head.bias)

    def forward(self, images: Tensor, genotype: PretrainedGenotype) -> Tensor:
        return self.logits_of_each(images, [genotype])[0]

    def logits_of_each(self, images: Tensor, genotypes: Sequence[PretrainedGenotype]) -> Tensor:
        """(children, images, classes)."""
        return torch.stack(
            [*map(self._classify, self.features_of_each(images, genotypes), genotypes, strict=True)]
        )

    def features_of_each(
        self, images: Tensor, genotypes: Sequence[PretrainedGenotype]
    ) -> list[Tensor]:
        """Each child's pooled features. The blocks that children start with alike run once."""
        plans = [[*genotype.blocks(self.backbone).items()] for genotype in genotypes]
        features: dict[int, Tensor] = {}

        def descend(maps: Tensor, children: Iterable[int], depth: int) -> None:
            branches: dict[tuple[int, Block], list[int]] = {}
            for child in children:
                if depth == len(plans[child]):
                    features[child] = _pooled(maps)
                else:
                    branches.setdefault(plans[child][depth], []).append(child)
            for (at, block), branch in branches.items():
                descend(self.blocks[at](maps, block), branch, depth + 1)

        for size in dict.fromkeys(genotype.size for genotype in genotypes):
            children = [child for child, each in enumerate(genotypes) if each.size == size]
            descend(self.normalise(resized(images, size)), children, 0)
        return [features[child] for child in range(len(genotypes))]

    @torch.no_grad()
    def extract(self, genotype: PretrainedGenotype) -> Child:
        """The child with copies of its weights. Its running statistics are yet to be gathered."""
        with torch.random.fork_rng(devices=[]):
            child = Child(self.backbone, genotype, self.classes).to(self.normalise.mean.device)
        sources = dict(self.blocks.named_parameters(prefix="blocks"))
        sources |= self._classifier(genotype).named_parameters(prefix="classifier")
        for at, block in child.plan.items():
            layer: Any = self.blocks[at]
            if layer.gate and not block.gate:
                name = f"blocks.{at}.convs.{len(layer.convs) - 1}.weight"
                sources[name] = sources[name] * layer.mean_gate
        for name, weight in child.named_parameters():
            weight.copy_(part(sources[name], *weight.shape))
        return child

    @torch.no_grad()
    def sort_channels(self, images: Tensor) -> None:
        """Put each block's most important hidden channels first, and measure the gates' means.

        Call it once, before anything else, on about 128 images of at most 128 x 128 pixels.
        """
        maps = self.normalise(images)
        *blocks, last = zip(self.blocks, self.backbone.blocks, strict=True)
        for layer, block in blocks:
            sort_block(layer, block, maps)
            maps = layer(maps, block)
        sort_last_block(*last, maps)

    @torch.no_grad()
    def fit_classifiers(self, batches: Sequence[tuple[Tensor, Tensor]], size: Size) -> None:
        """Fit the classifier of every end in closed form, to (images, labels) at `size`."""
        genotypes = [replace(genotype, size=size) for genotype in self._truncations()]
        features = [self.features_of_each(images, genotypes) for images, _ in batches]
        labels = torch.cat([labels for _, labels in batches])
        for genotype, *parts in zip(genotypes, *features, strict=True):
            fit_head(torch.cat(parts), labels, self.classes).copy_to(self._classifier(genotype))
