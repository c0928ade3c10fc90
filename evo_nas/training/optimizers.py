"""Optimisers that leave a weight without a gradient exactly as it is.

Muon is from Keller Jordan et al., "Muon: An optimizer for hidden layers in neural networks", 2024.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from evo_nas.config.schema import USUAL_RECIPE, RecipeConfig
from evo_nas.spaces.network import Network

_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
_NEWTON_SCHULZ_STEPS = 5


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of each of (count, rows, columns) matrices near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


class Muon(torch.optim.AdamW):
    """Muon for `matrices` and AdamW for `others`, at one learning rate.

    torch.optim.Muon takes matrices only and orthogonalises them one at a time. A network here has
    about a hundred small ones in a few shapes, so this one does each shape as a batch.
    """

    def __init__(
        self,
        matrices: list[nn.Parameter],
        others: list[nn.Parameter],
        learning_rate: float,
        momentum: float,
        weight_decay: float,
    ) -> None:
        groups: list[dict[str, Any]] = [
            {"params": matrices},
            {"params": [weight for weight in others if weight.ndim > 1]},
            {"params": [weight for weight in others if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        # Set by group, since Lightning will not clip for an optimiser that is fused as a whole.
        groups = [group | {"fused": True} for group in groups]
        super().__init__(groups, learning_rate, (momentum, 0.99), weight_decay=weight_decay)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        by_shape = defaultdict(list)
        for weight in self.param_groups[0]["params"]:
            if weight.grad is not None:
                by_shape[weight.shape].append(weight)
        for weights in by_shape.values():
            self._step_matrices(weights)
        super().step()
        return loss

    @torch.no_grad()
    def _step_matrices(self, weights: list[Any]) -> None:
        group = self.param_groups[0]
        momentum, gradients = group["betas"][0], [weight.grad for weight in weights]
        for weight in weights:
            if not self.state[weight]:
                # AdamW's loader expects a step count in every state.
                self.state[weight].update(step=torch.tensor(0.0), average=torch.zeros_like(weight))
            # Without a gradient, AdamW passes over it.
            weight.grad = None
        averages = [self.state[weight]["average"] for weight in weights]
        torch._foreach_lerp_(averages, gradients, 1 - momentum)
        directions = torch.stack(gradients).lerp_(torch.stack(averages), momentum)
        updates = orthogonalise(directions.flatten(2))
        # This gives the update AdamW's usual size (Liu et al., 2025), so one rate suits both.
        size = 0.2 * max(updates.shape[1:]) ** 0.5
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(
            weights, updates.contiguous().view(directions.shape).unbind(), alpha=-group["lr"] * size
        )


def make_optimizer(
    network: Network,
    name: str = RecipeConfig.optimizer,
    learning_rate: float = USUAL_RECIPE["learning_rate"],
    momentum: float = RecipeConfig.momentum,
    weight_decay: float = RecipeConfig.weight_decay,
) -> torch.optim.Optimizer:
    if name == "sgd":
        return torch.optim.SGD(
            network.parameters(),
            learning_rate,
            momentum,
            weight_decay=weight_decay,
            nesterov=momentum > 0,
            foreach=True,
        )
    matrices, (of_matrices, of_head) = network.matrices(), network.rate_shares()
    head = [*network.classifier.parameters()] if of_head != 1 else []
    taken = {*matrices, *head}
    others = [weight for weight in network.parameters() if weight not in taken]
    optimizer = Muon(matrices, others, learning_rate, momentum, weight_decay)
    # The training step multiplies a group's rate by this.
    optimizer.param_groups[0]["rate_share"] = of_matrices
    if head:
        optimizer.add_param_group({"params": head, "fused": True, "rate_share": of_head})
    return optimizer
