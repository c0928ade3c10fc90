"""The split that a run begun by 0.3.0 or before was given, and must have again to resume."""

import hashlib

import numpy as np
import torch

from evo_nas.data.arrays import join, stored_pixels
from evo_nas.data.folder.decode import PILLOW_SUFFIXES, upright_size, writable
from evo_nas.data.folder.layout import SPLITS
from evo_nas.data.folder.scan import ImageFile, as_text, find_images, suffix_of
from evo_nas.data.folder.source import Folder
from evo_nas.data.images import PARTS, ImageSet, Splits
from evo_nas.data.preparation import Preparation
from evo_nas.data.sources import Arrays
from evo_nas.data.splits import stratified_split
from evo_nas.errors import InputError
from evo_nas.seeding import generator_for

_SUFFIXES = {*PILLOW_SUFFIXES, ".heic", ".heif", ".jxl"}


def _parts(
    images: ImageSet,
    given: np.ndarray,
    fractions: dict[str, float],
    seed: int,
    checksums: np.ndarray | None = None,
) -> list[ImageSet]:
    """Images with equal `checksums` count as one."""
    parts = {name: images.subset(torch.tensor(np.flatnonzero(given == name))) for name in PARTS}
    for name in (name for name in ("test", "validation") if not len(parts[name])):
        pool, generator = parts["train"], generator_for(seed, name)
        if checksums is None:
            kept, held = stratified_split(pool.labels, fractions[name], generator)
        else:
            own = checksums[np.asarray(pool.rows)]
            firsts = np.sort(np.unique(own, return_index=True)[1])
            chosen = stratified_split(pool.labels[firsts], fractions[name], generator)[1].numpy()
            is_held = torch.from_numpy(np.isin(own, own[firsts[chosen]]))
            kept, held = (~is_held).nonzero().flatten(), is_held.nonzero().flatten()
        parts["train"], parts[name] = pool.subset(kept), pool.subset(held)
    if min(map(len, parts.values())) == 0:
        raise InputError("too few images to split as data.version=1 does")
    return list(parts.values())


def without_validation(arrays: Arrays) -> Arrays:
    return {key: values for key, values in arrays.items() if not key.endswith("_val")}


def split_arrays(arrays: Arrays, fractions: dict[str, float], seed: int) -> Splits:
    joined = join(without_validation(arrays))
    images = ImageSet(torch.from_numpy(stored_pixels(joined)), torch.from_numpy(joined.labels))
    train, validation, test = _parts(images, joined.given, fractions, seed)
    return Splits(train, validation, test, joined.classes, joined.pixel_range)


def _layout(folder: Folder) -> tuple[list[ImageFile], np.ndarray, np.ndarray]:
    """The files, their classes and their splits."""
    files = [
        file
        for file in find_images(folder.root, ours_too=True)
        if (suffix := suffix_of(file.parts[-1])) in _SUFFIXES
        or (not suffix and upright_size(f"{folder.root}/{file.relative}", version=1))
    ]

    def folders_at(depth: int) -> set[str]:
        return {file.parts[depth] for file in files if len(file.parts) > depth + 1}

    top = 0
    while len(folders_at(top)) == 1 and folders_at(top + 1):
        top += 1
    is_split = all(name.lower() in SPLITS for name in folders_at(top)) and bool(folders_at(top + 1))
    files = [file for file in files if len(file.parts) > top + is_split + 1]
    given = [SPLITS[file.parts[top].lower()] if is_split else "train" for file in files]
    return (
        files,
        np.array([as_text(f.parts[top + is_split]) for f in files]),
        np.array(given, "U10"),
    )


def split_folder(folder: Folder, fractions: dict[str, float], seed: int) -> Splits:
    files, named, given = _layout(folder)
    decoded = folder.decode(files, (3, Preparation()), np.arange(len(files)))
    digests = (hashlib.blake2b(row, digest_size=8).digest() for row in decoded.pixels.array)
    checksums = np.fromiter(map(int.from_bytes, digests), np.uint64)
    given[list(decoded.failures)] = "unreadable"
    for later, earlier in (("test", PARTS[:2]), ("validation", PARTS[:1])):
        given[np.isin(given, earlier) & np.isin(checksums, checksums[given == later])] = "copy"
    classes = sorted(set(named[given == "train"].tolist()))
    images = ImageSet(decoded.pixels, torch.from_numpy(np.searchsorted(classes, named)))
    train, validation, test = _parts(images, given, fractions, seed, checksums)
    names = [writable(file.relative) for file in files]
    return Splits(train, validation, test, classes, (0.0, 255.0), names, checksums)


def training_rows(total: int, given: int | None, test_fraction: float, seed: int) -> np.ndarray:
    """For `features`: the first rows if their number is `given`, or else a random share."""
    if given is not None:
        return np.arange(total) < given
    strata, generator = torch.zeros(total, dtype=torch.long), generator_for(seed, "test")
    return np.isin(np.arange(total), stratified_split(strata, test_fraction, generator)[0].numpy())
