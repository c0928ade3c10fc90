"""From the `data` settings to images."""

import os
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from evo_nas.config.schema import DataConfig, SourceConfig
from evo_nas.data import version1
from evo_nas.data.arrays import join, list_arrays
from evo_nas.data.folder.decode import Size, require_picture_shape
from evo_nas.data.folder.labelling import Labelling
from evo_nas.data.folder.source import Folder, list_folder
from evo_nas.data.images import ImageSet, Splits
from evo_nas.data.listing import Listing, assign, split
from evo_nas.data.preparation import Preparation
from evo_nas.data.rows import ImageEncoder
from evo_nas.data.sources import PUBLISHED, Arrays, InMemory, read_in_memory, read_source
from evo_nas.errors import InputError
from evo_nas.limits import MOST_INPUT_SIDE

LABELLING = [entry.name for entry in fields(Labelling)]


def _size(text: str | None) -> Size | None:
    if text is None:
        return None
    sides = [int(side) for side in str(text).split("x")]
    if max(sides) > MOST_INPUT_SIDE:
        raise InputError(f"data.size={text} is past the limit of {MOST_INPUT_SIDE} pixels a side")
    return sides[0], sides[-1]


def folder_of(data: SourceConfig, progress: bool = True, side: int | None = None) -> Folder:
    if data.path is None:
        raise InputError("data=folder needs data.path=")
    if data.version == 1 and labelling_of(data) != Labelling():
        raise InputError("data.version=1 takes every image, and its class from its folder")
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "evo_nas")
    root, cache = Path(data.path).expanduser(), Path(data.cache or home).expanduser() / "images"
    return Folder(
        root, cache, _size(data.size), side or Folder.side, data.skip_unreadable, progress
    )


def labelling_of(data: SourceConfig) -> Labelling:
    return Labelling(**{name: getattr(data, name) for name in LABELLING})


def _arrays(data: SourceConfig, in_memory: InMemory | None = None, labelled: bool = True) -> Arrays:
    if data.size is not None:
        raise InputError("data.size resizes the files of data=folder; arrays keep their size")
    if unusable := [name for name in LABELLING if getattr(data, name) is not None]:
        raise InputError(
            f"data.{unusable[0]} is for the files of data=folder; arrays have no paths"
        )
    if in_memory is None:
        return read_source(data.name, data.path, labelled)
    return read_in_memory(in_memory)


def load_splits(
    data: DataConfig,
    in_memory: InMemory | None = None,
    progress: bool = True,
    *,
    side: int | None = None,
) -> Splits:
    """Unless `data.size` is set, a folder's images are reduced to the area of `side` squared."""
    fractions = {"test": data.test_fraction, "validation": data.validation_fraction}
    if data.name == "folder":
        folder = folder_of(data, progress, side)
        if data.version == 1:
            return version1.split_folder(folder, fractions, data.split_seed)
        listing = list_folder(folder, labelling_of(data), near_copies=data.near_copies)
    else:
        arrays, published = _arrays(data, in_memory), data.name in PUBLISHED
        if data.version == 1:
            return version1.split_arrays(arrays, fractions, data.split_seed)
        listing = list_arrays(arrays, near_copies=data.near_copies, published=published)
    return split(listing, fractions, data.split_seed)


@dataclass(frozen=True)
class ImageRows:
    """Every image of a source, (N, H, W, C), with its label and file name where there are any."""

    images: np.ndarray
    target: pd.Series | None
    training: np.ndarray
    names: list[str] | None


def _rows(
    images: np.ndarray, labels: np.ndarray, classes: list[str], names: list[str] | None = None
) -> ImageRows:
    target = pd.Series(labels, name="label").map(dict(enumerate(classes))) if classes else None
    return ImageRows(images, target, np.zeros(len(images), bool), names)


def _all_pixels(images: ImageSet) -> np.ndarray:
    return torch.cat(list(images.chunks())).numpy()


def _rows_of_files(listing: Listing) -> ImageRows:
    return _rows(_all_pixels(listing.images), listing.labels, listing.classes, listing.names)


def _rows_of_arrays(arrays: Arrays) -> ImageRows:
    joined = join(arrays, supervised=False)
    return _rows(np.concatenate(joined.parts), joined.labels, joined.classes)


def _rows_of_version1(data: SourceConfig) -> ImageRows:
    if data.name == "folder":
        fractions = {"test": data.test_fraction, "validation": DataConfig.validation_fraction}
        splits = version1.split_folder(folder_of(data), fractions, data.split_seed)
        images = splits.train.joined(splits.validation).joined(splits.test)
        images = images.subset(torch.as_tensor(images.rows).argsort())
        names = [splits.names[row] for row in np.asarray(images.rows)]
        rows, count = _rows(_all_pixels(images), images.labels.numpy(), splits.classes, names), None
    else:
        arrays = version1.without_validation(_arrays(data, labelled=False))
        rows, count = (
            _rows_of_arrays(arrays),
            len(arrays["x_train"]) if "x_test" in arrays else None,
        )
    training = version1.training_rows(len(rows.images), count, data.test_fraction, data.split_seed)
    return replace(rows, training=training)


def image_rows_to_train_on(data: SourceConfig) -> tuple[ImageRows, ImageEncoder]:
    if data.version == 1:
        rows = _rows_of_version1(data)
        return rows, ImageEncoder.fit(rows.images[rows.training])
    near = data.near_copies
    if data.name == "folder":
        listing = list_folder(
            folder_of(data), labelling_of(data), supervised=False, near_copies=near
        )
        rows = _rows_of_files(listing)
    else:
        arrays, published = _arrays(data, labelled=False), data.name in PUBLISHED
        listing = list_arrays(arrays, supervised=False, near_copies=near, published=published)
        rows = _rows_of_arrays(arrays)
    # Not stratified, so that even the choice of training rows owes nothing to the target.
    strata = np.zeros(len(rows.images), int)
    training = assign(listing, strata, {"test": data.test_fraction}, data.split_seed) == "train"
    if training.sum() < 2:
        raise InputError(
            "too few images to learn from, apart from the test images and their copies"
        )
    encoder = ImageEncoder.fit(rows.images[training])
    encoder = replace(encoder, preparation=asdict(listing.preparation))
    return replace(rows, training=training), encoder


def image_rows_to_apply_to(data: SourceConfig, encoder: ImageEncoder) -> ImageRows:
    """At the size of the images that the `encoder` was fitted on."""
    height, width, channels = encoder.shape
    if data.version == 1:
        rows = _rows_of_version1(data)
        return replace(rows, training=np.zeros_like(rows.training))
    if data.name != "folder":
        rows = _rows_of_arrays(_arrays(data, labelled=False))
        return replace(rows, images=encoder.resized(rows.images))
    require_picture_shape((channels, height, width))
    if _size(data.size) not in (None, (height, width)):
        raise InputError(f"the model takes images of {height}x{width}: leave out data.size")
    folder = replace(folder_of(data), size=(height, width))
    recipe = channels, Preparation(**encoder.preparation)
    rows = _rows_of_files(
        list_folder(folder, labelling_of(data), supervised=False, near_copies=False, recipe=recipe)
    )
    return replace(rows, images=encoder.in_own_units(rows.images))
