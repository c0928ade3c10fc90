"""Confidence that matches how often a model is right."""

import torch
import torch.nn.functional as F
from torch import Tensor

_TEMPERATURES = torch.logspace(-1, 1, 121)
_SHARES = [step / 8 for step in range(9)]
_BINS, _SUREST = 10, 1 - 1e-6


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """What to divide the logits by, for the least log loss of the confidence on held-out images."""
    correct = logits.argmax(1) == labels
    # Platt's targets: a few images that are all right do not show that every image will be.
    right, wrong = int(correct.sum()), int((~correct).sum())
    targets = torch.where(correct, (right + 1) / (right + 2), 1 / (wrong + 2))

    def loss(temperature: float) -> float:
        confidences = (logits / temperature).softmax(1).amax(1).clamp(max=_SUREST)
        return -(targets * confidences.log() + (1 - targets) * (-confidences).log1p()).sum().item()

    return round(min(_TEMPERATURES.tolist(), key=loss), 4)


def balancing_offsets(logits: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
    """What to add to the logits, so that every class counts alike on held-out images.

    Once a network knows its few rare images by heart, showing them more often no longer keeps it
    from favouring the common classes. This takes back a share of the log of the training `counts`,
    as in Menon et al. (2021). It is one number, since rare classes have too few images for more.
    """
    lean, weights = counts.clamp(min=1).log(), 1 / labels.bincount()[labels]
    lean = lean - lean.mean()

    def loss(share: float) -> float:
        moved = logits - share * lean
        losses = (F.cross_entropy(moved / t, labels, reduction="none") for t in _TEMPERATURES[::6])
        return min(float(weights @ each) for each in losses)

    return -min(_SHARES, key=loss) * lean


def calibration_error(confidences: Tensor, correct: Tensor) -> float:
    """The expected calibration error: the mean gap to the accuracy, in bins of equal width."""
    bins = (confidences * _BINS).long().clamp(max=_BINS - 1)
    return bins.bincount(confidences.double() - correct.double()).abs().sum().item() / len(bins)
