"""Scoring children with the shared weights. It changes no state."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from evo_nas.data.images import ImageSet
from evo_nas.spaces.network import Network
from evo_nas.spaces.space import Genotype


class Scores(NamedTuple):
    """One value a child, on the CPU. Both lie in [0, 1] and rise with quality, as roulette needs.

    `likelihood` is exp(-loss): the geometric mean of the probability given to the right class.
    """

    accuracy: Tensor
    likelihood: Tensor


@torch.no_grad()
def score_children(
    supernet: Network,
    genotypes: Sequence[Genotype],
    images: ImageSet,
    indices: Tensor,
    batch_size: int,
) -> Scores:
    """Score every child on the same batches. BatchNorm uses each batch's own statistics, so
    `indices` must be in an order that mixes the classes.
    """
    device = supernet.mean.device
    totals = torch.zeros(len(genotypes), 2, device=device)
    # Batches of equal size, since a small last one would have noisy statistics.
    batches = min(-(-len(indices) // batch_size), len(indices) // 2)
    for part in indices.tensor_split(batches) if genotypes else ():
        inputs, labels = images.batch(part, device)
        kernels = supernet.kernels_for(inputs)
        embedded = supernet.embed(kernels, inputs)
        for total, genotype in zip(totals, genotypes, strict=True):
            logits = supernet.classify(kernels, embedded, genotype).float()
            total[0] += (logits.argmax(1) == labels).sum()
            total[1] += F.cross_entropy(logits, labels, reduction="sum")
    accuracy, loss = (totals.cpu().double() / len(indices)).unbind(1)
    # argmax of NaN logits is class 0, which would otherwise pass for a real accuracy.
    return Scores(accuracy.where(loss.isfinite(), torch.nan), (-loss).exp())
