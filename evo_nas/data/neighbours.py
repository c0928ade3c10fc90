"""Each vector's nearest others: exactly among few, and among many in nearly linear time."""

import torch
from torch import Tensor

_MOST_FOR_EXACT = 8192
_CELL, _CELLS_A_VECTOR, _LARGEST_CELL, _ROWS_AT_ONCE = 512, 5, 2048, 512


def _best(queries: Tensor, among: Tensor, count: int, without_self: bool) -> tuple[Tensor, Tensor]:
    found = []
    for start in range(0, len(queries), _ROWS_AT_ONCE):
        products = queries[start : start + _ROWS_AT_ONCE] @ among.T
        if without_self:
            products.diagonal(start).fill_(-1)
        found.append(products.topk(min(count, len(among))))
    return torch.cat([part.values for part in found]), torch.cat([part.indices for part in found])


def nearest(vectors: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` largest products of each unit vector with another, falling, and which those are.

    Many vectors are dealt into overlapping cells, and compared only within them. Their order
    must be as good as random, since the first ones start the cells.
    """
    total = len(vectors)
    if total <= _MOST_FOR_EXACT:
        return _best(vectors, vectors, count, without_self=True)
    cells = total * _CELLS_A_VECTOR // _CELL
    homes = _best(vectors, vectors[:cells], _CELLS_A_VECTOR, without_self=False)[1].flatten()
    products, others = torch.full((len(homes), count), -1.0), torch.zeros(len(homes), count).int()
    for cell in homes.argsort(stable=True).split(homes.bincount().tolist()):
        for slots in cell.split(_LARGEST_CELL) if len(cell) else ():
            members = slots // _CELLS_A_VECTOR
            inside = vectors[members]
            values, places = _best(inside, inside, count, without_self=True)
            products[slots, : values.shape[1]] = values
            others[slots, : values.shape[1]] = members[places].int()
    # A neighbour that shares several cells must count once.
    others, order = others.view(total, -1).sort(stable=True)
    products = products.view(total, -1).gather(1, order)
    products[:, 1:][others[:, 1:] == others[:, :-1]] = -1
    products, order = products.topk(count)
    return products, others.gather(1, order).long()
