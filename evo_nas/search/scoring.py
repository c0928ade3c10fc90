"""Scoring children with the shared weights. It changes no state."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from evo_nas.data.images import ImageSet
from evo_nas.spaces.network import Network
from evo_nas.training.acceleration import Accelerated

# Of a child's place in the list, its logits for all the images, and their labels.
type OwnScore = Callable[[int, Tensor, Tensor], float]

# Standard errors.
_ERRORS_FOR_ONE, _ERRORS_FOR_MANY = 2, 3


class Scores(NamedTuple):
    """One value a child, on the CPU. The first two lie in [0, 1] and rise with quality.

    `likelihood` is exp(-loss): the geometric mean of the probability given to the right class.
    """

    accuracy: Tensor
    likelihood: Tensor
    own: Tensor


def image_weights(labels: Tensor, balanced: bool) -> Tensor:
    """Their mean is 1."""
    weights = (
        1 / labels.bincount().double()[labels] if balanced else torch.ones(len(labels)).double()
    )
    return weights / weights.mean()


def beats_a_guess(scores: Scores, labels: Tensor, balanced: bool) -> bool:
    """Whether any child is right more often than always naming the commonest class would be.

    Among dozens, luck puts some a little ahead, so the lead must be large or show in the loss too.
    """
    weights = image_weights(labels, balanced)
    shares, images = labels.bincount(weights) / len(labels), len(labels) / weights.square().mean()
    guess, likelihood = shares.max(), shares.xlogy(shares).sum().exp()
    errors = _ERRORS_FOR_MANY if len(scores.accuracy) > 1 else _ERRORS_FOR_ONE
    by_far = scores.accuracy > guess + errors * (guess * (1 - guess) / images).sqrt()
    # On a handful of images, a gain of under one nat in all is luck.
    likelier = scores.likelihood > likelihood * (1 / images).exp().clamp(min=1.01)
    return bool((by_far | (scores.accuracy > guess) & likelier).any())


@dataclass(frozen=True)
class LoadedImages:
    """A Dataset or a DataLoader, read once so that every child sees the same images."""

    images: Tensor
    labels: Tensor

    @classmethod
    def read(cls, source: Any) -> Self:
        with torch.random.fork_rng(devices=[]):
            loader = DataLoader(source, 256) if isinstance(source, Dataset) else source
            images, labels = zip(*loader, strict=True)
        return cls(torch.cat(images), torch.cat(labels))

    def __len__(self) -> int:
        return len(self.labels)

    def batch(self, indices: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        return self.images[indices].to(device), self.labels[indices].to(device)


@contextmanager
def _without_noise(network: Network) -> Iterator[None]:
    """`eval()`, and back. On a supernet, torch's own takes several times as long."""
    active = [module for module in network.layers() if module.training]
    for module in active:
        object.__setattr__(module, "training", False)
    try:
        yield
    finally:
        for module in active:
            object.__setattr__(module, "training", True)


@torch.no_grad()
def score_children(
    supernet: Network,
    genotypes: Sequence[Any],
    images: ImageSet | LoadedImages,
    indices: Tensor,
    batch_size: int,
    own: OwnScore | None = None,
    balanced: bool = False,
) -> Scores:
    """Score every child on the same batches. BatchNorm uses each batch's own statistics, so
    `indices` must be in an order that mixes the classes.
    """
    device, accelerated = supernet.mean.device, Accelerated(supernet)
    totals = torch.zeros(len(genotypes), 2, device=device)
    kept: list[list[Tensor]] = [[] for _ in genotypes]
    # Batches of equal size, since a small last one would have noisy statistics.
    batches = min(-(-len(indices) // batch_size), len(indices) // 2)
    truth = images.labels.cpu()[indices]
    weights = image_weights(truth, balanced).float().to(device).tensor_split(batches)
    with _without_noise(supernet):
        for part, weight in (
            zip(indices.tensor_split(batches), weights, strict=True) if genotypes else ()
        ):
            inputs, labels = images.batch(part, device)
            logits = torch.stack([*accelerated.each(inputs, genotypes)], 2).float()
            labels = labels[:, None].expand(-1, len(genotypes))
            totals[:, 0] += (weight[:, None] * (logits.argmax(1) == labels)).sum(0)
            totals[:, 1] += (
                weight[:, None] * F.cross_entropy(logits, labels, reduction="none")
            ).sum(0)
            for parts, each in zip(kept, logits.cpu().unbind(2), strict=True) if own else ():
                parts.append(each)
    accuracy, loss = (totals.cpu().double() / len(indices)).unbind(1)
    owns = torch.zeros_like(loss)
    for number, parts in enumerate(kept if own else ()):
        owns[number] = float(own(number, torch.cat(parts), truth))  # type: ignore[misc]
    # argmax of NaN logits is class 0, which would otherwise pass for a real accuracy.
    return Scores(
        *(each.where(loss.isfinite(), torch.nan) for each in (accuracy, (-loss).exp(), owns))
    )
