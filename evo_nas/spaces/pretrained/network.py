"""The supernet, and the stand-alone child that is taken from it."""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evo_nas.data.images import resized
from evo_nas.spaces.network import Network
from evo_nas.spaces.pretrained.blocks import Block
from evo_nas.spaces.pretrained.genotype import PretrainedGenotype, Size
from evo_nas.spaces.pretrained.head import fit_head
from evo_nas.spaces.pretrained.importance import sort_block, sort_last_block
from evo_nas.spaces.pretrained.layers import BlockLayer, ConvLayer, Normalise
from evo_nas.spaces.slices import part

_FEWEST_TRAINED_BLOCKS, _PIXELS_IN_CACHE = 3, 2**17
# Muon's rate suits weights of this root mean square. Backbones differ fourfold in theirs.
_USUAL_WEIGHT, _HEAD_RATE = 0.0286, 3.0


def _pooled(maps: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(maps, 1).flatten(1)


class _Inherited(Network):
    """Takes grey or colour images in [0, 1], and resizes any that are not of a child's size."""

    def build(self) -> None:
        self.backbone = self.layout.backbone
        self.normalise = Normalise(self.backbone.mean, self.backbone.std)

    @property
    def mean(self) -> Tensor:  # type: ignore[override]
        return self.normalise.mean

    def set_normalisation(self, mean: Tensor, std: Tensor) -> None:
        """The backbone's own stays."""

    def standardise(self, images: Tensor) -> Tensor:
        """That waits until the images have a child's size."""
        return images

    def classify(self, maps: Tensor, genotype: Any = None) -> Tensor:
        return next(self.classify_each(maps, [genotype]))

    def _convolutions(self) -> list[ConvLayer]:
        return [module for module in self.modules() if isinstance(module, ConvLayer)]

    def matrices(self) -> list[nn.Parameter]:
        return [layer.weight for layer in self._convolutions() if layer.weight.requires_grad]

    def rate_shares(self) -> tuple[float, float]:
        sizes = [weight.detach().square().mean().sqrt().item() for weight in self.matrices()]
        return statistics.median(sizes) / _USUAL_WEIGHT, _HEAD_RATE

    def _freeze(self, early: Iterable[nn.Module]) -> None:
        """Stop training what takes most of a step and gains nothing on a few thousand images.

        That is the depthwise filters, and the early blocks. In a child those also keep their
        running statistics, since a small batch's would shift every image's colours.
        """
        for block in early:
            for module in block.requires_grad_(False).modules():
                if isinstance(module, ConvLayer):
                    module.frozen = module.norm.track_running_stats
        for layer in self._convolutions():
            if layer.weight.shape[1] == 1:
                layer.weight.requires_grad_(False)


class Child(_Inherited):
    def build(self) -> None:
        super().build()
        self.frozen: list[int] = []
        self.plan = self.genotype.blocks(self.backbone)
        self.blocks = nn.ModuleDict(
            {str(at): BlockLayer(block, False) for at, block in self.plan.items()}
        )
        self.classifier = nn.Linear(self.genotype.features(self.backbone), self.layout.classes)

    def features(self, images: Tensor) -> Tensor:
        def through(maps: Tensor, places: Iterable[int]) -> Tensor:
            for at in places:
                maps = self.blocks[str(at)](maps, self.plan[at])
            return maps

        maps, places = resized(images, self.genotype.size), [*self.plan]
        # The frozen blocks have the largest maps and no batch statistics, so a few images at a time
        # can pass through them within a CPU's cache.
        if self.frozen and self.training and maps.is_cpu and not torch.compiler.is_compiling():
            parts = maps.split(max(1, _PIXELS_IN_CACHE // math.prod(self.genotype.size)))
            maps = torch.cat([through(self.normalise(part), self.frozen) for part in parts])
            return _pooled(through(maps, places[len(self.frozen) :]))
        return _pooled(through(self.normalise(maps), places))

    def classify_each(self, maps: Tensor, genotypes: Sequence[Any]) -> Iterator[Tensor]:
        yield self.classifier(self.dropout(self.features(maps)))

    def freeze(self) -> None:
        early = [at for at in [*self.plan][:-_FEWEST_TRAINED_BLOCKS] if at < self.backbone.early]
        self._freeze(self.blocks[str(at)] for at in early)
        self.frozen = early


class Supernet(_Inherited):
    """Always normalises by the batch's own statistics."""

    has_fixed_shapes = False
    # Makes a finalist from the backbone's own weights. Shared training gives it no better a start.
    prepare: Callable[[PretrainedGenotype], Child] | None = None

    def build(self) -> None:
        super().build()
        self.blocks = nn.ModuleList(BlockLayer(block, True) for block in self.backbone.blocks)
        # One for each block at which a child may end.
        self.classifier: Any = nn.ModuleDict()
        for genotype in self._truncations():
            head = nn.Linear(genotype.features(self.backbone), self.layout.classes)
            self.classifier[str(len(genotype.cuts))] = head

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return self.layout.input_shape[0], *self.layout.sizes[-1]

    def freeze(self) -> None:
        self._freeze(self.blocks[: self.backbone.early])

    def finalist(self, genotype: PretrainedGenotype) -> Child:
        return (
            self.prepare(genotype).to(self.mean.device) if self.prepare else self.extract(genotype)
        )

    def _truncations(self) -> list[PretrainedGenotype]:
        """The whole backbone, and then each shorter start of it."""
        genes = self.layout.genes
        return [*map(genes.decode, genes.simple_rules(0)["last blocks cut"])]

    def _classifier(self, genotype: PretrainedGenotype) -> Any:
        return self.classifier[str(len(genotype.cuts))]

    def _classify(self, features: Tensor, genotype: PretrainedGenotype) -> Tensor:
        head = self._classifier(genotype)
        return F.linear(self.dropout(features), head.weight[:, : features.shape[1]], head.bias)

    def classify_each(self, maps: Tensor, genotypes: Sequence[Any]) -> Iterator[Tensor]:
        return map(self._classify, self.features_of_each(maps, genotypes), genotypes, strict=True)

    def features_of_each(
        self, images: Tensor, genotypes: Sequence[PretrainedGenotype]
    ) -> list[Tensor]:
        """Each child's pooled features. The blocks that children start with alike run once."""
        plans = [[*genotype.blocks(self.backbone).items()] for genotype in genotypes]
        features: dict[int, Tensor] = {}
        for size in dict.fromkeys(genotype.size for genotype in genotypes):
            children = [child for child, each in enumerate(genotypes) if each.size == size]
            # Unlike a recursion, this keeps only the maps at which children part.
            waiting: list[Any] = [(self.normalise(resized(images, size)), None, children, 0)]
            while waiting:
                maps, step, children, depth = waiting.pop()
                maps = self.blocks[step[0]](maps, step[1]) if step else maps
                branches: dict[tuple[int, Block], list[int]] = {}
                for child in children:
                    if depth == len(plans[child]):
                        features[child] = _pooled(maps)
                    else:
                        branches.setdefault(plans[child][depth], []).append(child)
                waiting += [(maps, step, branch, depth + 1) for step, branch in branches.items()]
        return [features[child] for child in range(len(genotypes))]

    @torch.no_grad()
    def extract(self, genotype: PretrainedGenotype) -> Child:
        """The child with copies of its weights. Its running statistics are yet to be gathered."""
        with torch.random.fork_rng(devices=[]):
            child = Child(self.layout, self.space, genotype).to(self.mean.device)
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
            fit_head(torch.cat(parts), labels, self.layout.classes).copy_to(
                self._classifier(genotype)
            )
