"""From the `data` settings to images."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from evo_nas.config.schema import DataConfig, SourceConfig
from evo_nas.data.folder.decode import Size
from evo_nas.data.folder.splits import folder_splits
from evo_nas.data.images import Splits
from evo_nas.data.rows import ImageEncoder, image_rows
from evo_nas.data.sources import Arrays, InMemory, read_in_memory, read_source
from evo_nas.data.splits import make_splits
from evo_nas.data.table import split_rows
from evo_nas.errors import InputError
from evo_nas.limits import MOST_INPUT_SIDE


def _size(text: str | None) -> Size | None:
    if text is None:
        return None
    sides = [int(side) for side in str(text).split("x")]
    if max(sides) > MOST_INPUT_SIDE:
        raise InputError(f"data.size={text} is past the limit of {MOST_INPUT_SIDE} pixels a side")
    return sides[0], sides[-1]


def _folder_splits(data: SourceConfig, validation_fraction: float, progress: bool) -> Splits:
    if data.path is None:
        raise InputError("data=folder needs data.path=")
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "evo_nas")
    return folder_splits(
        Path(data.path).expanduser(),
        size=_size(data.size),
        cache=Path(data.cache or home).expanduser() / "images",
        validation_fraction=validation_fraction,
        test_fraction=data.test_fraction,
        seed=data.split_seed,
        skip_unreadable=data.skip_unreadable,
        progress=progress,
    )


def load_splits(
    data: DataConfig, in_memory: InMemory | None = None, progress: bool = True
) -> Splits:
    if data.name == "folder":
        return _folder_splits(data, data.validation_fraction, progress)
    if data.size is not None:
        raise InputError("data.size resizes the files of data=folder; arrays keep their size")
    return make_splits(
        read_source(data.name, data.path) if in_memory is None else read_in_memory(in_memory),
        validation_fraction=data.validation_fraction,
        test_fraction=data.test_fraction,
        seed=data.split_seed,
    )


@dataclass(frozen=True)
class ImageRows:
    """Every image of a source, (N, H, W, C), with its label and file name where there are any."""

    images: np.ndarray
    target: pd.Series | None
    training: np.ndarray
    names: list[str] | None


def image_rows_to_train_on(data: SourceConfig) -> tuple[ImageRows, ImageEncoder]:
    images, target, first_test = image_rows(_load_arrays(data))
    training = np.arange(len(images)) < (first_test or 0)
    if first_test is None:
        # Not stratified, so that even the choice of training rows owes nothing to the target.
        training[split_rows(np.zeros(len(images), int), data.test_fraction, data.split_seed)[0]] = (
            True
        )
    return ImageRows(images, target, training, None), ImageEncoder.fit(images[training])


def image_rows_to_apply_to(data: SourceConfig, encoder: ImageEncoder) -> ImageRows:
    images, target, _ = image_rows(_load_arrays(data))
    return ImageRows(images, target, np.zeros(len(images), bool), None)


def _load_arrays(data: SourceConfig) -> Arrays:
    """For commands that need neither a validation set nor labels. Files come in name order."""
    if data.name != "folder":
        return read_source(data.name, data.path, labelled=False)
    splits = _folder_splits(data, DataConfig.validation_fraction, progress=True)
    images = splits.train.joined(splits.validation).joined(splits.test)
    assert images.rows is not None
    images = images.subset(images.rows.argsort())
    return {
        "x_train": torch.cat(list(images.chunks())).numpy(),
        "y_train": images.labels.numpy(),
        "classes": np.array(splits.classes),
    }
