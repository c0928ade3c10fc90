"""From a source's arrays to training, validation and test sets."""

import numpy as np
import torch
from torch import Tensor

from evo_nas.data import labels, pixels
from evo_nas.data.images import ImageSet, Splits
from evo_nas.data.sources import Arrays
from evo_nas.errors import InputError
from evo_nas.seeding import generator_for


def stratified_split(
    classes: Tensor, fraction: float, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Indices to keep and to hold out, both in shuffled order.

    Each class gives up `fraction` of its members, but at least one and never its last.
    scikit-learn's split refuses a class of one and can leave a small class out of either side.
    """
    counts = classes.bincount()
    quotas = (counts * fraction).round().long().clamp(min=1).minimum(counts - 1)
    shuffled = torch.randperm(len(classes), generator=generator)
    ordered, positions = classes[shuffled].sort(stable=True)
    rank_in_class = torch.arange(len(classes)) - (counts.cumsum(0) - counts)[ordered]
    held = torch.empty(len(classes), dtype=torch.bool)
    held[positions] = rank_in_class < quotas[ordered]
    return shuffled[~held], shuffled[held]


def held_out(
    keys: np.ndarray, strata: np.ndarray, fraction: float, seed: int, name: str
) -> np.ndarray:
    """Whether each item is in the part called `name`. Items with equal uint64 `keys` stay together.

    A key follows from its item's content, so other items coming and going seldom move this one.
    """
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    held = stratified_split(torch.tensor(strata[firsts]), fraction, generator_for(seed, name))[1]
    return np.isin(groups, held.numpy())


def hold_out(
    images: ImageSet, name: str, fraction: float, seed: int, checksums: np.ndarray | None = None
) -> tuple[ImageSet, ImageSet]:
    """Images with equal `checksums` count as one, and stay on one side."""
    generator = generator_for(seed, name)
    if checksums is None:
        kept, held = stratified_split(images.labels, fraction, generator)
    else:
        _, firsts, groups = np.unique(checksums, return_index=True, return_inverse=True)
        # In the order of the files, since the checksums change with the size of the images.
        order = torch.from_numpy(firsts.argsort())
        held_groups = order[stratified_split(images.labels[firsts][order], fraction, generator)[1]]
        is_held = torch.isin(torch.from_numpy(groups), held_groups)
        kept, held = (~is_held).nonzero().flatten(), is_held.nonzero().flatten()
    if len(held) < 2:
        raise InputError(
            f"too few images for a {name} set: {len(images)} are left to split, "
            f"in {len(images.labels.unique())} classes"
        )
    return images.subset(kept), images.subset(held)


def make_splits(
    arrays: Arrays, *, validation_fraction: float, test_fraction: float, seed: int
) -> Splits:
    """The classes and the pixel scale come from the training arrays alone."""
    x_train = pixels.channels_last(arrays["x_train"], "x_train")
    y_train = labels.label_values(arrays["y_train"], "y_train", len(x_train))
    values, names = labels.find_classes(y_train, arrays.get("classes"))
    if len(values) < 2:
        raise InputError(f"y_train has one class only ({values[0]!r}); at least two are needed")
    pixel_range = pixels.pixel_range(x_train)

    def image_set(x: np.ndarray, y: np.ndarray, name: str) -> ImageSet:
        indices = labels.class_indices(y, values, name)
        return ImageSet(
            torch.from_numpy(pixels.to_uint8(x, *pixel_range)), torch.from_numpy(indices)
        )

    train = image_set(x_train, y_train, "y_train")
    pixels.check_contrast(np.asarray(train.pixels), x_train)
    if "x_test" in arrays:
        x_test = pixels.channels_last(arrays["x_test"], "x_test")
        pixels.check_like_training(x_test, "x_test", x_train.shape[1:], *pixel_range)
        y_test = labels.label_values(arrays["y_test"], "y_test", len(x_test))
        test = image_set(x_test, y_test, "y_test")
    else:
        train, test = hold_out(train, "test", test_fraction, seed)
    train, validation = hold_out(train, "validation", validation_fraction, seed)
    return Splits(train, validation, test, names, pixel_range)
