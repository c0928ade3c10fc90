"""The phases of training: contrastive divergence, mutation, refinement and fine-tuning."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from evo_nas.edl import rbm
from evo_nas.edl.rbm import RBM
from evo_nas.evolution.operators import uniform

_STEPS_PER_REPORT = 50
_FITNESS_ROWS = 1000
_ADAM_RATE = 0.03


class Monitor:
    """Told of progress. A subclass shows it, and can save finished layers and give them back."""

    def __init__(self) -> None:
        self.finished_layers: list[RBM] = []

    def expect(self, steps: int) -> None:
        """This many more steps are planned."""

    def report(self, curve: str, steps: int, value: Tensor) -> None:
        """`steps` more steps are done, the last of which gave `value`."""

    def layers_finished(self, layers: list[RBM]) -> None:
        """Training would go on from here just as it does now."""


@contextmanager
def _learning(tensors: Sequence[Tensor]) -> Iterator[None]:
    for tensor in tensors:
        tensor.requires_grad_()
    with torch.enable_grad():
        yield
    for tensor in tensors:
        tensor.requires_grad_(False).grad = None


@dataclass
class Phases:
    """Each phase changes its layers in place, on batches of `rows`. `name` heads its curves.

    The work is done on the generator's device. `rows` may be elsewhere, and go there by the batch.
    """

    name: str
    rows: Tensor
    batch_size: int
    learning_rate: float
    momentum: float
    generator: Generator
    corruption: float = 0.0
    monitor: Monitor = field(default_factory=Monitor)

    def _shuffled(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self.generator, device=self.generator.device)

    def _take(self, chosen: Tensor) -> Tensor:
        return self.rows.index_select(0, chosen.to(self.rows.device)).to(self.generator.device)

    def _batches(self, steps: int) -> Iterator[tuple[int, Tensor]]:
        """(step, row numbers), through one shuffled pass after another."""
        size = min(self.batch_size, len(self.rows))
        for step in range(steps):
            position = step % (len(self.rows) // size)
            if position == 0:
                order = self._shuffled(len(self.rows)).to(self.rows.device)
            yield step, order[position * size : (position + 1) * size]

    def _corrupted(self, rows: Tensor) -> Tensor:
        """Restoring hidden inputs makes nodes pool evidence (Vincent et al., 2008)."""
        if not self.corruption:
            return rows
        kept = uniform(self.generator, *rows.shape).ge_(self.corruption)
        return kept.mul_(rows).div_(1 - self.corruption)

    def _report(self, curve: str, step: int, steps: int, value: Tensor) -> None:
        if (step + 1) % _STEPS_PER_REPORT == 0 or step + 1 == steps:
            self.monitor.report(
                f"{self.name}/{curve}", step % _STEPS_PER_REPORT + 1, value.detach()
            )

    def contrast(self, layer: RBM, steps: int) -> Tensor:
        """CD-1. Returns each step's sampled reconstruction error, as the paper reports it."""
        velocity, errors = RBM(*map(torch.zeros_like, layer)), layer.weight.new_zeros(steps)
        for step, chosen in self._batches(steps):
            rows = self._take(chosen)
            difference = rbm.contrastive_divergence_step(
                layer, velocity, rows, self.learning_rate, self.momentum, self.generator
            ).flatten()
            errors[step] = difference @ difference / len(rows)
            self._report("sampled_error", step, steps, errors[step])
        return errors

    def mutate(self, layer: RBM, unfit: Tensor, steps: int) -> None:
        """Descend the divergence with momentum, moving the `unfit` nodes and the visible bias."""
        optimizer = torch.optim.SGD(layer, self.learning_rate, self.momentum)
        moves = torch.zeros_like(layer.hidden_bias).index_fill_(0, unfit, 1)
        with _learning(layer):
            for step, chosen in self._batches(steps):
                rows = self._take(chosen)
                loss = rbm.divergence(layer.visible_logits(layer.hidden(rows)), rows)
                weight, visible, hidden = torch.autograd.grad(loss, layer)
                layer.weight.grad, layer.hidden_bias.grad = weight * moves[:, None], hidden * moves
                layer.visible_bias.grad = visible
                optimizer.step()
                self._report("mutation_divergence", step, steps, loss)

    def select(self, layer: RBM, width: int, mutation_steps: int, by_fitness: bool) -> RBM:
        """Give the nodes outside the best `width` a chance to improve, then keep the best."""
        nodes = len(layer.weight)
        sample = self._take(self._shuffled(len(self.rows))[:_FITNESS_ROWS])
        at_random = self._shuffled(nodes)

        def ranking() -> Tensor:
            if not by_fitness:
                return at_random
            return rbm.node_fitness(layer, sample).argsort(descending=True, stable=True)

        if width < nodes:
            self.mutate(layer, ranking()[width:], mutation_steps)
        return layer.keeping(ranking()[:width])

    def refine(self, stack: Sequence[RBM], steps: int, targets: Tensor | None = None) -> None:
        """Descend the divergence of the trip through `stack`, by Adam with a falling rate.

        With `targets`, class numbers or standardised values, a linear head's loss is added. The
        divergence stays in, so that fine-tuned features can still be turned back into rows.
        """
        tensors = [part for layer in stack for part in layer]
        if targets is not None:
            outputs = 1 if targets.is_floating_point() else int(targets.max()) + 1
            top = stack[-1].weight
            head = top.new_zeros(outputs, len(top)), top.new_zeros(outputs)
            tensors += head
        # Gradients are far better conditioned about the mean. The first bias absorbs the shift.
        mean, first = self.rows.mean(0).to(self.generator.device), stack[0]
        first.hidden_bias.addmv_(first.weight, mean)
        optimizer = torch.optim.Adam(tensors, _ADAM_RATE, (0.9, 0.99), fused=True)
        with _learning(tensors):
            for step, chosen in self._batches(steps):
                rows = self._take(chosen)
                features = rbm.encode(stack, self._corrupted(rows - mean))
                loss = rbm.divergence(rbm.decode_logits(stack, features), rows)
                if targets is not None:
                    loss = loss / rows.shape[1] + _head_loss(
                        F.linear(features, *head), targets[chosen].to(rows.device)
                    )
                optimizer.param_groups[0]["lr"] = _ADAM_RATE * min(
                    (step + 1) / 10, 1 - step / steps
                )
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                self._report("divergence" if targets is None else "loss", step, steps, loss)
        first.hidden_bias.addmv_(first.weight, mean, alpha=-1)


def _head_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    if targets.is_floating_point():
        return F.mse_loss(outputs.squeeze(1), targets)
    return F.cross_entropy(outputs, targets)
