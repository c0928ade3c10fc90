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

# Weights of one shape, and their momentum.
type _Batch = tuple[list[Tensor], list[Tensor]]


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
    about a hundred small ones in a few shapes, so this one does each shape as a batch. Once it
    `is_fixed`, it no longer looks for which of them have a gradient.
    """

    def __init__(
        self,
        matrices: list[nn.Parameter],
        others: list[nn.Parameter],
        learning_rate: float,
        momentum: float,
        weight_decay: float,
    ) -> None:
        self.is_fixed, self._batches = False, list[_Batch]()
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
        matrices, *others = self.param_groups
        if not (self.is_fixed and self._batches):
            self._batches = self._prepared(matrices["params"])
        with torch.no_grad():
            self.update_matrices(self._batches, matrices)
        try:
            self.param_groups = others
            super().step()
        finally:
            self.param_groups = [matrices, *others]
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._batches = []

    def _prepared(self, weights: list[Tensor]) -> list[_Batch]:
        """Those that the network used, by shape."""
        by_shape: dict[Any, _Batch] = defaultdict(lambda: ([], []))
        for weight in weights:
            if weight.grad is not None:
                if not (state := self.state[weight]):
                    # AdamW's loader expects a step count in every state.
                    state.update(step=torch.tensor(0.0), average=torch.zeros_like(weight))
                by_shape[weight.shape][0].append(weight)
                by_shape[weight.shape][1].append(state["average"])
        return [*by_shape.values()]

    @staticmethod
    def update_matrices(batches: list[_Batch], group: dict[str, Any]) -> None:
        momentum, rate = group["betas"][0], group["lr"]
        for weights, averages in batches:
            gradients: list[Any] = [weight.grad for weight in weights]
            torch._foreach_lerp_(averages, gradients, 1 - momentum)
            directions = torch.stack(gradients).lerp_(torch.stack(averages), momentum)
            updates = orthogonalise(directions.flatten(2))
            # This gives the update AdamW's usual size (Liu et al., 2025), so one rate suits both.
            updates = updates.contiguous() * (0.2 * max(updates.shape[1:]) ** 0.5 * rate)
            torch._foreach_mul_(weights, 1 - rate * group["weight_decay"])
            torch._foreach_sub_(weights, updates.view(directions.shape).unbind())


def set_rate(optimizer: torch.optim.Optimizer, rate: float, device: torch.device) -> None:
    """On CUDA it goes into a tensor that stays, where a replayed graph reads it."""
    on_cuda = device.type == "cuda"
    for group in optimizer.param_groups:
        value, held = rate * group.get("rate_share", 1.0), group["lr"]
        if not on_cuda:
            group["lr"] = value
        elif isinstance(held, Tensor) and held.is_cuda:
            held.fill_(value)
        else:
            group["lr"] = torch.full((), value, device=device)
        # A checkpoint brings these along, from whatever device it was made on.
        if "capturable" in group:
            group["capturable"] = on_cuda
        else:
            group.update(fused=on_cuda, foreach=not on_cuda)


def make_optimizer(
    network: Network,
    name: str = RecipeConfig.optimizer,
    learning_rate: float = USUAL_RECIPE["learning_rate"],
    momentum: float = RecipeConfig.momentum,
    weight_decay: float = RecipeConfig.weight_decay,
) -> torch.optim.Optimizer:
    if name == "sgd":
        sgd = torch.optim.SGD(
            network.parameters(),
            learning_rate,
            momentum,
            weight_decay=weight_decay,
            nesterov=momentum > 0,
            foreach=True,
        )
        # The fused kernel cannot start the momentum of some weights and not of others.
        for weight in network.parameters() if momentum and network.mean.is_cuda else ():
            sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return sgd
    matrices, (of_matrices, of_head) = network.matrices(), network.rate_shares()
    head = [*network.classifier.parameters()] if of_head != 1 else []
    taken = {*matrices, *head}
    others = [weight for weight in network.parameters() if weight not in taken]
    optimizer = Muon(matrices, others, learning_rate, momentum, weight_decay)
    # `set_rate` multiplies a group's rate by this.
    optimizer.param_groups[0]["rate_share"] = of_matrices
    if head:
        optimizer.add_param_group({"params": head, "fused": True, "rate_share": of_head})
    return optimizer
