"""evo-nas predict"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from evo_nas import hardware, storage
from evo_nas.config import saved
from evo_nas.config.schema import PredictConfig
from evo_nas.data import pixels
from evo_nas.data.folder.cache import report_unreadable
from evo_nas.data.folder.decode import decode_all
from evo_nas.data.folder.scan import find_images
from evo_nas.data.sources import as_array
from evo_nas.errors import InputError
from evo_nas.stages.run_folder import new_folder
from evo_nas.training.classifier import PREDICTION_BATCH, Classifier
from evo_nas.watching import progress_bar

_LISTED = 10


@dataclass(frozen=True)
class PredictResult:
    """`table` has the columns path, label and confidence."""

    path: Path
    table: pd.DataFrame


def _pictures(
    paths: list[str], shape: tuple[int, int, int], failures: dict[str, str], progress: bool
) -> Iterator[np.ndarray]:
    """Those that can be read. The others go into `failures`."""
    channels, height, width = shape
    if channels not in (1, 3):
        raise InputError(f"this model takes arrays of {channels} channels, and not image files")
    with progress_bar("predicting", len(paths), 0, progress and len(paths) > _LISTED) as bar:
        for picture, path in zip(decode_all(paths, (height, width)), paths, strict=True):
            bar.update()
            if isinstance(picture, str):
                failures[path] = picture
            elif channels == 1:
                yield np.asarray(Image.fromarray(picture).convert("L"))[..., None]
            else:
                yield picture


def _batches(pictures: Iterator[np.ndarray]) -> Iterator[Tensor]:
    for batch in batched(pictures, PREDICTION_BATCH, strict=False):
        yield torch.from_numpy(np.stack(batch)).permute(0, 3, 1, 2) / 255


def _from_array(images: np.ndarray, classifier: Classifier) -> Iterator[np.ndarray]:
    channels, height, width = classifier.input_shape
    images = pixels.channels_last(images, "input")
    pixels.check_like_training(images, "input", (height, width, channels), *classifier.pixel_range)
    return iter(pixels.to_uint8(images, *classifier.pixel_range))


def _paths(source: str | None) -> list[str]:
    if source is None:
        raise InputError("predict needs input=PATH, an image or a folder")
    root = Path(source).expanduser()
    return [str(root)] if root.is_file() else [str(root / f.relative) for f in find_images(root)]


def predict(config: PredictConfig, images: np.ndarray | Tensor | None = None) -> PredictResult:
    """`images`, in the units of the training arrays, stand in for `config.input`."""
    saved.check(config)
    if config.model is None:
        raise InputError("predict needs model=DIR, the folder of a retraining")
    if config.out and (taken := Path(config.out).expanduser() / "predictions.csv").exists():
        raise InputError(f"{taken} would be overwritten: choose another out=")
    classifier = Classifier.load(config.model)
    classifier.network.to(hardware.choose_device(config.device))
    failures: dict[str, str] = {}
    if images is None:
        paths = _paths(config.input)
        shape = classifier.input_shape
        pictures = _pictures(paths, shape, failures, config.progress)
    else:
        pictures = _from_array(as_array(images), classifier)
        paths = [str(index) for index in range(len(images))]
    classes, confidences = classifier.predict(_batches(pictures))
    report_unreadable(failures, config.skip_unreadable, "skip_unreadable")
    table = pd.DataFrame(
        {
            "path": [_writable(path) for path in paths if path not in failures],
            "label": [classifier.classes[index] for index in classes.tolist()],
            "confidence": confidences.double().numpy().round(4),
        }
    )
    folder = Path(config.out).expanduser() if config.out else new_folder("predict")
    storage.write_table(folder / "predictions.csv", table)
    for path, label, confidence in table.head(_LISTED).itertuples(index=False):
        print(f"{path}: {label} ({confidence:.0%})")
    print(f"{len(table):,} labelled in {folder / 'predictions.csv'}")
    return PredictResult(folder / "predictions.csv", table)


def _writable(path: str) -> str:
    """Unchanged, so that it still opens, unless it has bytes that are no text."""
    return os.fsencode(path).decode(errors="backslashreplace")
