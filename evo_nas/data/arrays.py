"""From a source's arrays to a listing."""

import zlib
from dataclasses import dataclass

import numpy as np
import torch

from evo_nas.data import fingerprints, labels, pixels
from evo_nas.data.copies import copy_groups
from evo_nas.data.images import PARTS
from evo_nas.data.listing import Listing
from evo_nas.data.preparation import Preparation, Shape
from evo_nas.data.sources import Arrays
from evo_nas.errors import InputError

_SUFFIXES = dict(zip(("train", "val", "test"), PARTS, strict=True))


@dataclass(frozen=True)
class Joined:
    """A source's arrays end to end, training's first. A label of -1 is none."""

    parts: list[np.ndarray]
    labels: np.ndarray
    classes: list[str]
    given: np.ndarray
    pixel_range: tuple[float, float]


def join(arrays: Arrays, supervised: bool = True) -> Joined:
    """The pixel scale comes from the training arrays alone, as do `supervised` classes."""
    images = {
        name: pixels.channels_last(arrays[f"x_{name}"], f"x_{name}")
        for name in _SUFFIXES
        if f"x_{name}" in arrays
    }
    pixel_range = pixels.pixel_range(images["train"])
    if supervised:
        pixels.check_contrast(images["train"], pixel_range)
    for name in list(images)[1:]:
        shape = images["train"].shape[1:]
        pixels.check_like_training(images[name], f"x_{name}", shape, *pixel_range)
    known = {
        name: labels.label_values(arrays[f"y_{name}"], f"y_{name}", len(images[name]))
        for name in images
        if f"y_{name}" in arrays and "y_train" in arrays
    }
    indices = {name: np.full(len(images[name]), -1) for name in images}
    classes: list[str] = []
    if known:
        source = known["train"] if supervised else np.concatenate(list(known.values()))
        values, classes = labels.find_classes(source, arrays.get("classes"))
        if supervised and len(values) < 2:
            raise InputError(f"y_train has one class only ({values[0]!r}); at least two are needed")
        indices |= {name: labels.class_indices(y, values, f"y_{name}") for name, y in known.items()}
    given = np.repeat([_SUFFIXES[name] for name in images], [len(x) for x in images.values()])
    joined = np.concatenate(list(indices.values()))
    return Joined(list(images.values()), joined, classes, given, pixel_range)


def stored_pixels(joined: Joined) -> np.ndarray:
    stored = [pixels.to_uint8(part, *joined.pixel_range) for part in joined.parts]
    return np.concatenate(stored) if len(stored) > 1 else stored[0]


def _ups_and_downs(image: np.ndarray) -> int:
    """A hash that no scaling changes, as one more image can change the range of them all."""
    values = image.ravel()
    return zlib.crc32(values[1:] > values[:-1])


def list_arrays(
    arrays: Arrays, *, supervised: bool = True, near_copies: bool = True, published: bool = False
) -> Listing:
    return _listed(join(arrays, supervised), supervised, near_copies and not published, published)


def list_to_score(
    arrays: Arrays, shapes: list[Shape], pixel_range: tuple[float, float], near_copies: bool
) -> Listing:
    """All the parts, for a model that takes any of the (C, H, W) `shapes` in `pixel_range`."""
    names = [name for name in _SUFFIXES if f"x_{name}" in arrays]
    parts = [pixels.for_model(arrays[f"x_{n}"], f"x_{n}", shapes, pixel_range) for n in names]
    if len({part.shape[1:] for part in parts}) > 1:
        raise InputError("the arrays hold images of different sizes")
    known = np.concatenate(
        [
            labels.label_values(arrays[f"y_{name}"], f"y_{name}", len(part))
            for name, part in zip(names, parts, strict=True)
        ]
    )
    values, classes = labels.find_classes(known, arrays.get("classes"))
    indices, given = labels.class_indices(known, values, "y"), np.full(len(known), "test")
    return _listed(Joined(parts, indices, classes, given, pixel_range), True, near_copies, False)


def _listed(joined: Joined, supervised: bool, near_copies: bool, published: bool) -> Listing:
    stored = stored_pixels(joined)
    checksums = np.fromiter(map(zlib.crc32, stored), np.uint64)
    steady = np.fromiter((_ups_and_downs(x) for part in joined.parts for x in part), np.uint64)
    groups = steady << np.uint64(32) | checksums
    prints = None
    if near_copies:
        prints = fingerprints.of_images(stored)
        groups = copy_groups(groups, prints, joined.labels * supervised)
    low, high = joined.pixel_range
    return Listing(
        torch.from_numpy(stored),
        np.arange(len(stored)),
        joined.labels,
        joined.classes,
        joined.given,
        groups,
        groups,
        prints,
        checksums,
        Preparation(2, (low, high) if high > 255 else None),
        joined.pixel_range,
        published=published,
    )
