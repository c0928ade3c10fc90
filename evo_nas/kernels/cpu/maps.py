"""Packed feature maps that remember how they were made.

A whole network is one node of torch's autograd. Inside it, maps and their gradients stay sums of
terms until a kernel reads them, and an op costs none of autograd's bookkeeping.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import Function

from evo_nas.kernels.cpu import norm
from evo_nas.kernels.cpu.buffers import new_maps
from evo_nas.kernels.cpu.simd import LANES, Array
from evo_nas.kernels.cpu.terms import INPUT, KIND, SCALED, evaluate, table_row

# Each reader of a longer sum would fetch more than it saves.
_MOST_TERMS = 3


class Term(NamedTuple):
    """As in `terms.py`. `row` is its part of a table, which is sound while the arrays live.

    A gradient may come with the `sums` that the BatchNorm which made its maps will need.
    """

    values: Array
    keep: Array
    extra: Array
    row: tuple[int, int, int, int]
    sums: Array | None = None


@lru_cache
def _identity(channels: int) -> Array:
    statistics = np.zeros((4, channels), np.float32)
    statistics[norm.SLOPE] = 1
    return statistics


@lru_cache
def _ones(blocks: int) -> Array:
    return np.ones(blocks * LANES, np.float32)


def term(
    values: Array,
    kind: int = SCALED,
    keep: Array | None = None,
    extra: Array | None = None,
    sums: Array | None = None,
) -> Term:
    keep = _ones(len(values)) if keep is None else keep
    extra = _identity(values.shape[2]) if extra is None else extra
    return Term(values, keep, extra, table_row(kind, values, keep, extra), sums)


def table(*inputs: Sequence[Term]) -> Array:
    rows = [(index, *each.row) for index, terms in enumerate(inputs) for each in terms]
    # Scaled terms go side by side, to be read in pairs. Addresses must not decide a sum's order.
    rows.sort(key=itemgetter(INPUT, KIND))
    return np.array(rows)


def is_scaled(terms: Sequence[Term]) -> bool:
    return len(terms) == 1 and terms[0].row[0] == SCALED


def stored(terms: Sequence[Term]) -> Term:
    """Their sum, as one term that is nothing but its values."""
    values, keep, extra, *_ = terms[0]
    if is_scaled(terms) and keep is _ones(len(values)) and extra is _identity(values.shape[2]):
        return terms[0]
    out = new_maps(*values.shape)
    evaluate(table(terms), out)
    return term(out)


# Those of some maps' inputs, and of their tensors.
type Gradients = tuple[Sequence[Term], Sequence[Tensor]]


class Maps:
    """The sum of `terms`, made from `inputs` and from the torch `tensors`."""

    _made = itertools.count()

    def __init__(
        self,
        terms: list[Term],
        backward: Callable[[Term], Gradients],
        inputs: Sequence[Maps],
        tensors: Sequence[Tensor] = (),
    ) -> None:
        self.terms, self.shape, self.order = terms, terms[0].values.shape, next(self._made)
        sources: list[Maps | Tensor] = [*inputs, *tensors]
        self.requires_grad: bool = torch.is_grad_enabled() and any(
            source.requires_grad for source in sources
        )
        if self.requires_grad:
            self.backward, self.inputs, self.tensors = backward, inputs, tensors

    def values(self) -> Array:
        self.terms = [stored(self.terms)]
        return self.terms[0].values

    def as_one_term(self) -> list[Term]:
        if not is_scaled(self.terms):
            self.values()
        return self.terms

    def __add__(self, other: Maps) -> Maps:
        while len(self.terms) + len(other.terms) > _MOST_TERMS:
            max(self, other, key=lambda maps: len(maps.terms)).values()
        return Maps(self.terms + other.terms, _to_both, (self, other))

    def as_tensor(self) -> Tensor:
        history, waiting = set(), [self]
        while waiting:
            if (maps := waiting.pop()).requires_grad and maps not in history:
                history.add(maps)
                waiting += maps.inputs
        steps = sorted(history, key=lambda maps: maps.order)
        return _Network.apply(self, steps, *(each for maps in steps for each in maps.tensors))


def _to_both(grad: Term) -> Gradients:
    return [grad._replace(sums=None)] * 2, ()


class _Network(Function):
    @staticmethod
    def forward(ctx: Any, output: Maps, steps: list[Maps], *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*tensors)
        ctx.steps = steps
        return torch.from_numpy(output.values())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "a training step on the CPU kernels has no second derivatives: "
                "for create_graph=True, take the loss from a call of the network itself"
            )
        # Reading them has torch refuse a second pass, and weights that have changed since.
        _ = ctx.saved_tensors
        # Otherwise each step's maps are freed as it is done, for the next gradient to reuse.
        retained = torch._C._autograd._get_current_graph_task_keep_graph()
        steps = list(ctx.steps) if retained else ctx.steps
        first = new_maps(*grad.shape)
        torch.from_numpy(first).copy_(grad)
        pending = defaultdict(list, {steps[-1]: [term(first)]})
        grad_tensors: list[Tensor] = []
        while steps:
            maps = steps.pop()
            of_inputs, of_tensors = maps.backward(stored(pending.pop(maps)))
            for source, each in zip(maps.inputs, of_inputs, strict=True):
                pending[source].append(each)
            grad_tensors += reversed(of_tensors)
        return None, None, *reversed(grad_tensors)
