"""Which images are copies or near copies of each other, judged against how alike the others are."""

import hashlib
from collections.abc import Buffer

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from evo_nas.data.fingerprints import LENGTH, directions
from evo_nas.data.neighbours import nearest

_NEIGHBOURS = 16
# A pair needs this correlation, and must stand out from the last neighbour of each of the two:
# by a margin that grows with that one's or, where all are alike, at this share of the distance.
_LEAST, _MARGIN, _GROWTH, _SHARE_OF_DISTANCE = 0.5, 0.15, 1.3, 0.1
_TIGHT, _LOOSE = 0.85, 0.65
_MOST_OF_A_CLASS, _NEARLY_ALL = 0.35, 0.9
_ROWS_AT_ONCE = 1024


def key_of(content: Buffer) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def _whitened(vectors: Tensor) -> Tensor:
    """With whatever many images share, such as a part's outline, turned down to an even share."""
    shares, axes = torch.linalg.eigh((vectors.T @ vectors).double() / len(vectors))
    most = max(1.3 / LENGTH, 2 / len(vectors))
    return F.normalize(vectors @ (axes * (most / shares.clamp(min=most)).sqrt()).float())


def _components(others: Tensor, joined: Tensor) -> np.ndarray:
    pairs = joined.nonzero()[:, 0].numpy(), others[joined].numpy()
    graph = coo_array((np.ones(len(pairs[0]), bool), pairs), (len(others),) * 2)
    return connected_components(graph, directed=False)[1]


def _bursts(plain: Tensor, others: Tensor, labels: np.ndarray) -> Tensor:
    """The links inside clusters so large that they hide from the rule for pairs: still videos.

    Such a cluster stands apart from all else, and is a small part of one class. Parts under one
    camera form a cluster too, but that takes in most of a class, or several.
    """
    tight, loose = _components(others, plain > _TIGHT), _components(others, plain > _LOOSE)
    size = np.bincount(tight)[tight]
    _, pairs, counts = np.unique(
        tight.astype(np.int64) * (labels.max() + 1) + labels,
        return_inverse=True,
        return_counts=True,
    )
    is_burst = (
        (size > _NEIGHBOURS // 2)
        & (size >= _NEARLY_ALL * np.bincount(loose)[loose])
        & (counts[pairs] >= _NEARLY_ALL * size)
        & (size <= _MOST_OF_A_CLASS * np.bincount(labels)[labels])
    )
    return (plain > _TIGHT) & torch.from_numpy(is_burst)[:, None]


def copy_groups(keys: np.ndarray, fingerprints: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each image, the least of the uint64 `keys` of its copies, its own included.

    Equal keys mark equal images. The order of the images plays no part.
    """
    distinct, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    if len(distinct) < 4:
        return keys
    vectors = directions(fingerprints[firsts])
    alike, others = nearest(_whitened(vectors), min(_NEIGHBOURS, len(distinct) - 1))
    usual = torch.maximum(alike[:, -1:], alike[others, -1])
    stands_out = alike > torch.minimum(
        _MARGIN + _GROWTH * usual, 1 - _SHARE_OF_DISTANCE * (1 - usual)
    )
    parts = zip(vectors.split(_ROWS_AT_ONCE), others.split(_ROWS_AT_ONCE), strict=True)
    plain = torch.cat([(own[:, None] @ vectors[rows].mT)[:, 0] for own, rows in parts])
    joined = ((alike > _LEAST) & stands_out) | _bursts(plain, others, labels[firsts])
    groups = _components(others, joined)
    return distinct[np.unique(groups, return_index=True)[1]][groups][places]


def copies_of(
    known: np.ndarray, new: np.ndarray, labels: np.ndarray | None = None, near: bool = True
) -> np.ndarray:
    """Whether each `new` fingerprint is that of a copy, or a `near` copy, of a `known` image.

    `labels`, of both in turn, keep a class of parts that look alike from passing for one video.
    """
    both = np.concatenate([known, new])
    # Blank images all have one fingerprint, which says nothing about them.
    keys = np.array([key_of(row) if row.any() else n for n, row in enumerate(both)], np.uint64)
    labels = np.zeros(len(both), int) if labels is None else labels
    groups = copy_groups(keys, both, labels) if near else keys
    return np.isin(groups[len(known) :], groups[: len(known)])
