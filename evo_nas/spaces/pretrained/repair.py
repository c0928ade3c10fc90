"""Making a child ready to train, with the harm of its cuts undone as far as least squares can."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.swa_utils import update_bn

from evo_nas.data.images import resized
from evo_nas.spaces.pretrained.blocks import Block
from evo_nas.spaces.pretrained.genotype import PretrainedGenotype
from evo_nas.spaces.pretrained.importance import pixels, with_ridge
from evo_nas.spaces.pretrained.network import Child, Supernet


def _ends_linearly(block: Block) -> bool:
    last = block.convs[-1]
    return last.kernel == last.stride == 1 and last.activation == block.activation == "none"


def _refit(layer: Any, inputs: Tensor, targets: Tensor) -> None:
    """Make a pointwise ConvLayer give `targets`, as nearly as it can."""
    rows = pixels(inputs)
    covariance, cross = rows.T @ rows / len(rows), rows.T @ pixels(targets) / len(rows)
    weight = torch.linalg.solve(with_ridge(covariance), cross).T
    # BatchNorm undoes any scale, so keep the one that the learning rate suits.
    scale = layer.weight.flatten(1).norm(dim=1) / weight.norm(dim=1).clamp(min=1e-12)
    variance = ((weight @ covariance) * weight).sum(1).clamp(min=0)
    layer.weight.copy_((weight * scale[:, None])[:, :, None, None])
    layer.norm.weight.copy_((variance + layer.norm.eps / scale.clamp(min=1e-3) ** 2).sqrt())
    layer.norm.bias.copy_(targets.mean((0, 2, 3)))


@torch.no_grad()
def repaired(supernet: Supernet, genotype: PretrainedGenotype, images: Tensor) -> Child:
    """The child, with the running statistics of about 128 `images`.

    From the first cut on, each block's projection is refitted to give the whole backbone's maps,
    as in He et al., "Channel pruning for accelerating very deep neural networks", 2017. That also
    makes up for skipped blocks, gates and activations. A ResNet has no such projection.
    """
    child, images = supernet.extract(genotype), resized(images, genotype.size)
    maps = whole = supernet.normalise(images)
    cut = [block != child.plan.get(at) for at, block in enumerate(supernet.backbone.blocks)]
    for at, block in enumerate(supernet.backbone.blocks[: len(genotype.cuts) - 1]):
        whole = supernet.blocks[at](whole, block)
        if not any(cut[: at + 1]):
            maps = whole
        elif kept := child.plan.get(at):
            layer: Any = child.blocks[str(at)]
            if _ends_linearly(kept):
                targets = whole - maps if kept.residual else whole
                _refit(layer.convs[-1], layer.hidden(maps, kept), targets)
            maps = layer(maps, kept)
    update_bn([images], child)
    return child
