"""The weights from which the supernet and its children start on a user's images."""

from copy import deepcopy

import torch
from torch import Tensor

from evo_nas.data.images import ImageSet, resized
from evo_nas.seeding import generator_for
from evo_nas.spaces.pretrained.backbone import Weights
from evo_nas.spaces.pretrained.genotype import PretrainedGenotype, Size
from evo_nas.spaces.pretrained.head import fit_head
from evo_nas.spaces.pretrained.network import Child, Supernet
from evo_nas.spaces.pretrained.repair import repaired

_HEAD_IMAGES, _BATCH = 384, 32
# Sorting and repair hold the maps of one batch, of about 128 images of 128 x 128.
_PIXELS, _MOST_IMAGES = 2**21, 128
_SORTING_SIZE = 128, 128


class Starter:
    """Keeps the backbone, with its channels sorted by what they do on a sample of `train`.

    It works on the CPU, so that a start does not depend on the device.
    """

    def __init__(self, blank: Supernet, weights: Weights, train: ImageSet) -> None:
        rows = torch.randperm(len(train), generator=generator_for(0, "backbone"))[:_HEAD_IMAGES]
        self.pixels, self.labels = train.raw_batch(rows, torch.device("cpu"))
        self.backbone = blank
        blank.blocks.load_state_dict(weights | dict(blank.blocks.named_buffers()))
        blank.sort_channels(self._images(_SORTING_SIZE))

    def _images(self, size: Size) -> Tensor:
        count = min(_MOST_IMAGES, _PIXELS // (size[0] * size[1]))
        return resized(self.pixels[:count], size) / 255

    def _batches(self, size: Size) -> list[tuple[Tensor, Tensor]]:
        parts = torch.arange(len(self.labels)).tensor_split(-(-len(self.labels) // _BATCH))
        return [(resized(self.pixels[rows], size) / 255, self.labels[rows]) for rows in parts]

    def supernet(self) -> Supernet:
        supernet, sizes = deepcopy(self.backbone), self.backbone.layout.sizes
        supernet.fit_classifiers(self._batches(sizes[len(sizes) // 2]), sizes[len(sizes) // 2])
        supernet.prepare = self.child
        return supernet

    @torch.no_grad()
    def child(self, genotype: PretrainedGenotype) -> Child:
        child = repaired(self.backbone, genotype, self._images(genotype.size))
        child.freeze()
        features = torch.cat([child.features(images) for images, _ in self._batches(genotype.size)])
        fit_head(features, self.labels, child.layout.classes).copy_to(child.classifier)
        return child
