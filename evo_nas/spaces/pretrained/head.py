"""A classifier in closed form, and how well it does on images that it has not seen."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_PENALTIES = 0.01, 0.03, 0.1, 0.3, 1, 3
_SHARPNESSES = torch.logspace(0, 1.4, 15).tolist()


class Head(NamedTuple):
    weight: Tensor
    bias: Tensor
    # The mean negative log-likelihood of each image's label, under the head fitted to the others.
    loss: float

    def copy_to(self, classifier: nn.Linear) -> None:
        classifier.load_state_dict({"weight": self.weight, "bias": self.bias})


def fit_head(features: Tensor, labels: Tensor, classes: int) -> Head:
    """Ridge regression, with the penalty and the logits' scale that leave-one-out favours."""
    device, count = features.device, len(features)
    features, labels = features.detach().cpu().double(), labels.cpu()
    targets = F.one_hot(labels, classes).double()
    mean, spread, prior = features.mean(0), features.std(0, correction=0), targets.mean(0)
    # A channel that is nearly dead must not be blown up to the size of the others.
    spread = spread + 0.1 * spread.mean() + 1e-8
    left, singular, right = torch.linalg.svd((features - mean) / spread, full_matrices=False)
    projected, trials = left.T @ (targets - prior), []
    for penalty in _PENALTIES:
        shrink = singular**2 / (singular**2 + penalty * count)
        leverage = (left**2 @ shrink + 1 / count).clamp(max=1 - 1e-6)
        errors = targets - prior - left @ (shrink[:, None] * projected)
        held_out = targets - errors / (1 - leverage[:, None])
        trials += [(F.cross_entropy(held_out * s, labels).item(), penalty, s) for s in _SHARPNESSES]
    loss, penalty, sharpness = min(trials)
    inverse = singular / (singular**2 + penalty * count)
    weight = sharpness * (projected.T * inverse) @ right / spread
    bias = sharpness * prior - weight @ mean
    return Head(weight.float().to(device), bias.float().to(device), loss)
