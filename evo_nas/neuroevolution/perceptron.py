"""A network with one hidden layer of logistic units, run for many weight vectors at once."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from evo_nas.neuroevolution.generation import Objective

# Activations are computed in parts that fit a CPU's cache, or a small share of a GPU's memory.
_MOST_ACTIVATIONS = {"cpu": 2**19}
_MOST_ACTIVATIONS_ELSEWHERE = 2**27


@dataclass(frozen=True)
class Perceptron:
    """A weight vector lists each hidden unit's weights and then its bias, then each output's."""

    inputs: int
    hidden: int
    outputs: int

    @property
    def size(self) -> int:
        return self.hidden * (self.inputs + 1) + self.outputs * (self.hidden + 1)

    @staticmethod
    def columns(rows: Tensor) -> Tensor:
        """(samples, inputs) as (inputs + 1, samples), with the ones that the biases multiply."""
        return F.pad(rows, (0, 1), value=1.0).T.contiguous()

    def logits(self, weights: Tensor, columns: Tensor) -> Tensor:
        """(count, size) weights give (count, outputs, samples)."""
        count, split = len(weights), self.hidden * (self.inputs + 1)
        first = weights[:, :split].reshape(-1, self.inputs + 1)
        second = weights[:, split:].view(count, self.outputs, -1)
        hidden = (first @ columns).sigmoid_().view(count, self.hidden, -1)
        return torch.baddbmm(second[..., -1:], second[..., :-1], hidden)

    def objective(self, rows: Tensor, targets: Tensor, loss: str) -> Objective:
        """`loss` names one of LOSSES."""
        columns, measure = self.columns(rows), LOSSES[loss]
        most = _MOST_ACTIVATIONS.get(rows.device.type, _MOST_ACTIVATIONS_ELSEWHERE)
        part_size = max(1, most // (len(rows) * max(self.hidden, self.outputs)))

        def errors(weights: Tensor) -> Tensor:
            if len(weights) > part_size:
                return torch.cat([errors(part) for part in weights.split(part_size)])
            return measure(self.logits(weights, columns), targets)

        return errors


def _summed_squared_error(logits: Tensor, targets: Tensor) -> Tensor:
    return (logits.sigmoid() - targets).square().sum((1, 2))


def _mean_squared_error(logits: Tensor, targets: Tensor) -> Tensor:
    return (logits - targets).square().mean((1, 2))


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return -logits.log_softmax(1).gather(1, targets.expand(len(logits), 1, -1)).mean((1, 2))


LOSSES = {
    "summed_squared_error": _summed_squared_error,
    "mean_squared_error": _mean_squared_error,
    "cross_entropy": _cross_entropy,
}
