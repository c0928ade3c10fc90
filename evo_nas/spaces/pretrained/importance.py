"""Ordering a block's hidden channels, so that every width keeps those that matter most."""

from typing import Any

import torch
from torch import Tensor

from evo_nas.spaces.pretrained.blocks import Block

_MOST_PIXELS = 16_384
_RIDGE = 0.01


def pixels(maps: Tensor) -> Tensor:
    """(pixels, channels), centred. An odd step does not keep to a few columns of the image."""
    rows = maps.permute(0, 2, 3, 1).flatten(0, 2)
    rows = rows[:: len(rows) // _MOST_PIXELS | 1].float()
    return rows - rows.mean(0)


def with_ridge(covariance: Tensor) -> Tensor:
    variances = covariance.diag()
    return covariance + torch.diag(_RIDGE * (variances + 0.1 * variances.mean()) + 1e-12)


def _greedy_order(covariance: Tensor, cross: Tensor) -> Tensor:
    """Forward selection: next is the channel that explains most of what is left of the targets.

    `cross` is the covariance of each channel with each target.
    """
    covariance, cross = with_ridge(covariance).cpu().double(), cross.cpu().double()
    # The targets count only through this product, which is kept up to date by way of `explained`.
    gram, factor = cross @ cross.T, torch.zeros_like(covariance)
    explained, left, gains = torch.zeros_like(gram), covariance.diag(), gram.diag()
    order: list[int] = []
    for step in range(len(covariance)):
        best = int((gains / left).argmax())
        order.append(best)
        before, theirs, root = factor[:step], explained[:step], left[best].sqrt()
        column = (covariance[best] - before[:, best] @ before) / root
        row = (gram[best] - before[:, best] @ theirs - theirs[:, best] @ before) / root
        factor[step], explained[step] = column, row - column * row[best] / root / 2
        left, gains = left - column**2, gains - 2 * column * explained[step]
        left[best], gains[best] = 1, -torch.inf
        left.clamp_(min=1e-15)
    return torch.tensor(order)


def _order_for_reader(maps: Tensor, reader: Any) -> Tensor:
    """The targets are what each tap of the `reader` adds to its normalised output."""
    rows = pixels(maps)
    covariance = rows.T @ rows / len(rows)
    taps = reader.weight.flatten(2).permute(2, 0, 1)
    cross = taps @ covariance
    deviations = ((cross * taps).sum((0, 2)) + reader.norm.eps).sqrt()
    return _greedy_order(
        covariance, (cross * (reader.norm.weight / deviations)[:, None]).flatten(0, 1).T
    )


def _reorder(order: Tensor, writers: list[Tensor], readers: list[Tensor]) -> None:
    for axis, weights in enumerate((writers, readers)):
        for weight in weights:
            weight.copy_(weight.index_select(axis, order.to(weight.device)))


@torch.no_grad()
def sort_block(layer: Any, block: Block, maps: Tensor) -> None:
    """Sort a supernet's BlockLayer on its input `maps`. What it computes stays the same."""
    writers: list[Tensor] = []
    for index, (module, conv) in enumerate(zip(layer.convs, block.convs, strict=True)):
        gated = block.gate and module is layer.convs[-1]
        if gated:
            factors = layer.gate(maps, block.gate)
            layer.mean_gate.copy_(factors.mean(0))
            maps = maps * factors
        inputs, maps = maps, module(maps, conv)
        if writers and not conv.depthwise:
            readers = [module.weight]
            if gated:
                writers += layer.gate.excite.parameters()
                readers += layer.mean_gate, layer.gate.squeeze.weight
            order = _order_for_reader(inputs, module)
            _reorder(order, writers, readers)
            writers = []
        if index in block.hidden:
            writers += module.parameters()


@torch.no_grad()
def sort_last_block(layer: Any, block: Block, maps: Tensor) -> None:
    """Nothing reads these channels yet, so the first are those that best preserve the input."""
    if block.convs:
        rows = pixels(layer(maps, block))
        order = _greedy_order(rows.T @ rows / len(rows), rows.T @ pixels(maps) / len(rows))
        _reorder(order, [*layer.parameters()], [])
