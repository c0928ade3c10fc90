"""A model's record of the images that made it, so that none is ever counted in a test of it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from evo_nas.data.copies import copies_of, key_of
from evo_nas.data.images import ImageSet, Splits
from evo_nas.data.splits import held_out
from evo_nas.errors import InputError, counted


def _class_keys(classes: list[str], labels: np.ndarray) -> np.ndarray:
    return np.array([key_of(name.encode()) for name in classes], np.uint64).view(np.int64)[labels]


@dataclass(frozen=True)
class Seen:
    """A row an image. `groups` and `classes` are hashes, and a group of 0 is none.

    Those not `trained` on were held out, and decided something. The record is not `whole` if the
    model went on from one that had none.
    """

    fingerprints: Tensor
    groups: Tensor
    classes: Tensor
    trained: Tensor
    whole: bool = True

    @classmethod
    def of(
        cls, fingerprints: np.ndarray, groups: np.ndarray, classes: list[str], labels: np.ndarray
    ) -> Seen:
        columns = fingerprints, groups.view(np.int64), _class_keys(classes, labels)
        prints, keys, names = map(torch.tensor, columns)
        return cls(prints, keys, names, torch.ones(len(labels), dtype=torch.bool))

    @classmethod
    def of_set(cls, splits: Splits, images: ImageSet) -> Seen:
        # With no groups, row numbers would stand for them, which mean nothing in other data.
        groups = splits.groups_of(images) * np.uint64(splits.groups is not None)
        return cls.of(splits.fingerprints_of(images), groups, splits.classes, images.labels.numpy())

    def _columns(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.fingerprints, self.groups, self.classes, self.trained

    def where(self, chosen: Tensor) -> Seen:
        prints, groups, classes, trained = (column[chosen] for column in self._columns())
        return Seen(prints, groups, classes, trained, self.whole)

    def joined(self, other: Seen) -> Seen:
        """An image that is in both, in the same role, is kept once."""
        pairs = zip(self._columns(), other._columns(), strict=True)
        prints, groups, classes, trained = map(torch.cat, pairs)
        rows = torch.cat([prints, groups[:, None].view(torch.int8), trained[:, None].char()], 1)
        firsts = np.unique(rows.numpy().view(f"V{rows.shape[1]}"), return_index=True)[1]
        both = Seen(prints, groups, classes, trained, self.whole and other.whole)
        return both.where(torch.from_numpy(np.sort(firsts)))

    def holds(self, new: Seen, near: bool = True) -> np.ndarray:
        """Whether each `new` image is one of these, a copy of one, or of the same group."""
        classes = torch.cat([self.classes, new.classes]).unique(return_inverse=True)[1].numpy()
        copied = copies_of(self.fingerprints.numpy(), new.fingerprints.numpy(), classes, near)
        return copied | torch.isin(new.groups, self.groups[self.groups != 0]).numpy()


def apart_from(seen: Seen, splits: Splits, near: bool, seed: int) -> Splits:
    """Splits whose test images are new to a model, which trained on no validation image either."""
    images = splits.train.joined(splits.validation).joined(splits.test)
    sizes = [len(splits.train), len(splits.validation), len(splits.test)]
    before = np.repeat(["train", "validation", "test"], sizes)
    parts, groups, record = before.copy(), splits.groups_of(images), Seen.of_set(splits, images)
    known, trained = (
        np.isin(groups, groups[each.holds(record, near)])
        for each in (seen, seen.where(seen.trained))
    )
    parts[known & (before == "test")] = "validation"
    parts[trained] = "train"
    for name, size, barred in (("test", sizes[2], known), ("validation", sizes[1], trained)):
        pool, left = np.flatnonzero((parts == "train") & ~barred), (parts == name).sum()
        # Splits are stable, so this takes another split seed, or a set that the user chose.
        if left < size / 2 and len(pool):
            share = min(0.5, (size - left) / len(pool))
            strata = images.labels.numpy()[pool]
            parts[pool[held_out(groups[pool], strata, share, seed, name)]] = name
    if (parts == "test").sum() < 2:
        raise InputError("the model has seen all these images, so none could test it: add new ones")
    if moved := int((known & (before == "test")).sum()):
        print(f"The model has seen {counted(moved, 'image')} of the test set, which leave it.")
    train, validation, test = (
        images.subset(torch.from_numpy(np.flatnonzero(parts == name)))
        for name in ("train", "validation", "test")
    )
    return replace(splits, train=train, validation=validation, test=test)
