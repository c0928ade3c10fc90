"""From a folder to training, validation and test sets."""

import math
import statistics
from collections import Counter
from pathlib import Path

import numpy as np
import torch

from evo_nas.data.folder.cache import load_decoded, report_unreadable
from evo_nas.data.folder.decode import Size, upright_size
from evo_nas.data.folder.scan import ImageFile, as_text, find_images, list_labelled
from evo_nas.data.images import ImageSet, Splits
from evo_nas.data.splits import hold_out
from evo_nas.errors import InputError, counted, suggestion
from evo_nas.limits import MOST_CLASSES

_LARGEST_CHOSEN_SIDE = 128
_SIZE_STEP = 8
_FILES_FOR_SIZE = 200


def choose_size(root: Path, files: list[ImageFile]) -> Size:
    """The median size, reduced at its own aspect to the area of 128 x 128."""
    sample = files[:: -(-len(files) // _FILES_FOR_SIZE)]
    sizes = [size for file in sample if (size := upright_size(f"{root}/{file.relative}"))]
    height, width = (statistics.median_low(sides) for sides in zip(*sizes or [(1, 1)], strict=True))
    scale = min(1, _LARGEST_CHOSEN_SIDE / math.sqrt(height * width))
    if scale == 1 and sizes.count((height, width)) >= len(sizes) / 2:
        return height, width
    # Rounded, so that a few more files seldom change it.
    height, width = (max(1, round(side * scale / _SIZE_STEP)) for side in (height, width))
    return height * _SIZE_STEP, width * _SIZE_STEP


def _without_leaks(splits: np.ndarray, checksums: np.ndarray) -> np.ndarray:
    """A picture that is in several of the user's splits stays in the one that is tested last."""
    splits = splits.copy()
    for later, earlier in (("test", ("train", "validation")), ("validation", ("train",))):
        splits[np.isin(splits, earlier) & np.isin(checksums, checksums[splits == later])] = "copy"
    if copies := (splits == "copy").sum():
        print(f"Leaving out {copies:,} images that the validation or test folder also holds.")
    return splits


def folder_splits(
    root: Path,
    *,
    size: Size | None,
    cache: Path,
    validation_fraction: float,
    test_fraction: float,
    seed: int,
    skip_unreadable: bool = False,
    progress: bool = True,
) -> Splits:
    others: Counter[str] = Counter()
    listing = list_labelled(root, find_images(root, others))
    files, named = listing.files, np.array(listing.classes)
    if (count := len(set(listing.classes))) > MOST_CLASSES:
        raise InputError(f"{root} has {count} classes, past the limit of {MOST_CLASSES}")
    decoded = load_decoded(root, files, size or choose_size(root, files), cache, progress)
    failures = {f"{root}/{files[row].relative}": why for row, why in decoded.failures.items()}
    report_unreadable(failures, skip_unreadable, "data.skip_unreadable")
    if others:
        print(f"Ignoring {counted(others.total(), 'other file')}: {', '.join(sorted(others)[:10])}")
    if loose := listing.unlabelled:
        example = as_text(loose[0].relative)
        print(f"Ignoring {counted(len(loose), 'image')} in no class, such as {example}")

    splits = np.array(listing.splits, "U10")
    splits[list(decoded.failures)] = "unreadable"
    splits = _without_leaks(splits, decoded.checksums)
    classes = sorted(set(named[splits == "train"].tolist()))
    if absent := sorted(
        set(named[np.isin(splits, ("validation", "test"))].tolist()) - set(classes)
    ):
        raise InputError(
            f"{root} has no training images of {', '.join(absent)}, other than any copies of "
            f"validation or test images{suggestion(absent[0], classes)}"
        )
    if len(classes) < 2:
        raise InputError(f"{root} needs at least two classes, but has {classes or 'none'}")

    everything = ImageSet(decoded.pixels, torch.from_numpy(np.searchsorted(classes, named)))
    parts = {
        name: everything.subset(torch.from_numpy(np.flatnonzero(splits == name)))
        for name in ("train", "validation", "test")
    }
    for name, fraction in (("test", test_fraction), ("validation", validation_fraction)):
        if not len(parts[name]):
            copies = decoded.checksums[np.asarray(parts["train"].rows)]
            parts["train"], parts[name] = hold_out(parts["train"], name, fraction, seed, copies)
    if len(parts["validation"]) < 2:
        raise InputError(f"{root} has one validation image; give it more, or none")
    names = [as_text(file.relative) for file in files]
    return Splits(
        **parts, classes=classes, pixel_range=(0.0, 255.0), names=names, checksums=decoded.checksums
    )
