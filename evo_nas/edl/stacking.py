"""Growing a stack, layer by layer: train too many nodes, mutate the unfit, and keep the fittest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from evo_nas.edl import rbm
from evo_nas.edl.phases import Monitor, Phases
from evo_nas.edl.rbm import RBM
from evo_nas.errors import InputError
from evo_nas.seeding import generator_for

_MOST_CHECK_ROWS = 2000
_FIRST_NODES_TRIED, _MOST_NODES_TRIED = 64, 1024
_VALUES_PER_PART = 2**24


def part_size(rows: Tensor) -> int:
    """How many rows go to a device at once, so that neither wide rows nor wide layers fill it."""
    return max(1, _VALUES_PER_PART // max(rows.shape[1], 1024))


@dataclass(frozen=True)
class StackBuilder:
    initial_nodes: int | None
    pretrain_steps: int
    selection: str
    mutation_steps: int
    refinement: str
    refine_steps: int
    stack_steps: int
    batch_size: int
    learning_rate: float
    momentum: float
    corruption: float
    seed: int
    device: torch.device
    monitor: Monitor

    def phases(self, name: str, rows: Tensor) -> Phases:
        generator = generator_for(self.seed, name, device=self.device)
        options = self.batch_size, self.learning_rate, self.momentum
        return Phases(name, rows, *options, generator, self.corruption, self.monitor)

    def _nodes_before_cut(self, width: int) -> int:
        return max(width, self.initial_nodes or math.ceil(width * 4 / 3))

    def _steps_for(self, width: int) -> int:
        mutating = self._nodes_before_cut(width) > width
        return self.pretrain_steps + self.mutation_steps * mutating + self.refine_steps

    def _grow_layer(self, name: str, rows: Tensor, width: int) -> RBM:
        phases = self.phases(name, rows)
        layer = RBM.random(rows.shape[1], self._nodes_before_cut(width), phases.generator)
        phases.contrast(layer, self.pretrain_steps)
        layer = phases.select(layer, width, self.mutation_steps, self.selection == "fitness")
        if self.refinement == "cd":
            phases.contrast(layer, self.refine_steps)
        else:
            phases.refine([layer], self.refine_steps)
        return layer

    def _encoded(self, stack: Sequence[RBM], rows: Tensor) -> Tensor:
        """The result is kept where the rows are."""
        if not stack or rows.device.type == self.device.type:
            return rbm.encode(stack, rows)
        parts = (rbm.encode(stack, part.to(self.device)) for part in rows.split(part_size(rows)))
        return torch.cat([part.to(rows.device) for part in parts])

    def with_widths(self, rows: Tensor, widths: Sequence[int]) -> list[RBM]:
        stack = [layer.to(self.device) for layer in self.monitor.finished_layers]
        self.monitor.expect(sum(map(self._steps_for, widths[len(stack) :])) + self.stack_steps)
        inputs = self._encoded(stack[:-1], rows)
        for width in widths[len(stack) :]:
            inputs = self._encoded(stack[-1:], inputs)
            stack.append(self._grow_layer(f"layer{len(stack) + 1}", inputs, width))
            self.monitor.layers_finished(stack)
        self.phases("stack", rows).refine(stack, self.stack_steps)
        return stack

    def with_precision(self, rows: Tensor, precision: float) -> list[RBM]:
        """One layer of the fewest nodes that restore this share of the variance of unseen rows.

        The width doubles until it is enough and is then bisected, so that the result meets the
        target and one node fewer was tried and did not.
        """
        if self.monitor.finished_layers:
            return [layer.to(self.device) for layer in self.monitor.finished_layers]
        if len(rows) < 20:
            raise InputError(f"finding a width takes at least 20 rows, but n_samples={len(rows)}")
        generator = generator_for(self.seed, "check rows", device=rows.device)
        shuffled = torch.randperm(len(rows), generator=generator, device=rows.device)
        count = min(len(rows) // 5, _MOST_CHECK_ROWS)
        check, train = rows[shuffled[:count]].to(self.device), rows[shuffled[count:]]
        tried: dict[int, tuple[float, RBM]] = {}

        def is_enough(width: int) -> bool:
            self.monitor.expect(self._steps_for(width) + self.stack_steps)
            layer = self._grow_layer(f"width{width}", train, width)
            self.phases(f"width{width}", train).refine([layer], self.stack_steps)
            tried[width] = rbm.precision(check, rbm.reconstruct([layer], check)), layer
            return tried[width][0] >= precision

        too_few, enough = 0, min(_FIRST_NODES_TRIED, rows.shape[1])
        while not is_enough(enough):
            if enough >= min(_MOST_NODES_TRIED, 8 * rows.shape[1]):
                best = max(tried, key=lambda width: tried[width][0])
                raise InputError(
                    f"precision={precision} is out of reach: the best was {tried[best][0]:.4f}, "
                    f"with {best} nodes; lower it, or train for more epochs"
                )
            too_few, enough = enough, 2 * enough
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            too_few, enough = (too_few, middle) if is_enough(middle) else (middle, enough)
        stack = [tried[enough][1]]
        self.monitor.layers_finished(stack)
        return stack
