"""Restricted Boltzmann machines as tensors, on (rows, units) inputs in [0, 1]."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from evo_nas.evolution.operators import uniform


class RBM(NamedTuple):
    """`weight` is (nodes, visible units), a row for each hidden node."""

    weight: Tensor
    visible_bias: Tensor
    hidden_bias: Tensor

    @classmethod
    def random(cls, visible: int, nodes: int, generator: Generator) -> RBM:
        weight = 0.01 * torch.randn(nodes, visible, generator=generator, device=generator.device)
        return cls(weight, weight.new_zeros(visible), weight.new_zeros(nodes))

    def hidden(self, visible: Tensor) -> Tensor:
        return F.linear(visible, self.weight, self.hidden_bias).sigmoid_()

    def visible_logits(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden, self.weight.T, self.visible_bias)

    def keeping(self, nodes: Tensor) -> RBM:
        return RBM(self.weight[nodes], self.visible_bias.clone(), self.hidden_bias[nodes])

    def to(self, device: torch.device | str, dtype: torch.dtype = torch.float32) -> RBM:
        return RBM(*(part.to(device, dtype) for part in self))


def encode(stack: Sequence[RBM], rows: Tensor) -> Tensor:
    for layer in stack:
        rows = layer.hidden(rows)
    return rows


def decode_logits(stack: Sequence[RBM], features: Tensor) -> Tensor:
    for layer in stack[:0:-1]:
        features = layer.visible_logits(features).sigmoid_()
    return stack[0].visible_logits(features)


def reconstruct(stack: Sequence[RBM], rows: Tensor) -> Tensor:
    """The trip up and down, with no sampling."""
    return decode_logits(stack, encode(stack, rows)).sigmoid_()


def precision(rows: Tensor, restored: Tensor) -> float:
    """The share of the rows' variance that is restored, or zero if they have none."""
    variance = (rows - rows.mean(0)).square_().sum().item()
    return 1 - (restored - rows).square_().sum().item() / variance if variance else 0.0


def divergence(logits: Tensor, rows: Tensor) -> Tensor:
    """The Bernoulli KL divergence of `rows` from their reconstruction, up to a constant."""
    return F.binary_cross_entropy_with_logits(logits, rows, reduction="sum") / len(rows)


def node_fitness(layer: RBM, rows: Tensor) -> Tensor:
    """How much the divergence rises if a node is replaced by its mean, to second order."""
    hidden = layer.hidden(rows)
    restored = layer.visible_logits(hidden).sigmoid_()
    change = hidden.mean(0) - hidden
    slope = (restored - rows) @ layer.weight.T
    curvature = (restored * (1 - restored)) @ layer.weight.square().T
    return (change * slope + change.square() * curvature / 2).mean(0)


def contrastive_divergence_step(
    layer: RBM,
    velocity: RBM,
    rows: Tensor,
    learning_rate: float,
    momentum: float,
    generator: Generator,
) -> Tensor:
    """One step of CD-1, in place. Returns the rows minus their sampled reconstruction."""

    def sample(probabilities: Tensor) -> Tensor:
        # Several times as fast on a CPU as torch.bernoulli.
        return uniform(generator, *probabilities.shape).lt_(probabilities)

    hidden = sample(layer.hidden(rows))
    fantasy = sample(layer.visible_logits(hidden).sigmoid_())
    echo, difference, step = layer.hidden(fantasy), rows - fantasy, learning_rate / len(rows)
    velocity.weight.addmm_(hidden.T, rows, beta=momentum, alpha=step)
    velocity.weight.addmm_(echo.T, fantasy, alpha=-step)
    velocity.visible_bias.mul_(momentum).add_(difference.sum(0), alpha=step)
    velocity.hidden_bias.mul_(momentum).add_(hidden.sub_(echo).sum(0), alpha=step)
    torch._foreach_add_(layer, velocity)
    return difference
