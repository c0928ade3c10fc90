"""evo-nas predict"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from evo_nas import hardware, storage
from evo_nas.config import saved
from evo_nas.config.schema import PredictConfig
from evo_nas.data import pixels
from evo_nas.data.folder.decode import (
    decode_all,
    report_unreadable,
    require_picture_shape,
    writable,
)
from evo_nas.data.folder.scan import find_images, shown
from evo_nas.data.sources import as_array
from evo_nas.errors import InputError, printable
from evo_nas.stages.plugins import Plugins, resolved
from evo_nas.stages.run_folder import new_folder
from evo_nas.training.classifier import PREDICTION_BATCH, Classifier
from evo_nas.watching import progress_bar

_LISTED, _FILE = 10, "predictions.csv"


@dataclass(frozen=True)
class PredictResult:
    """`table` has the columns path, label and confidence."""

    path: Path
    table: pd.DataFrame


def _pictures(
    paths: list[str], classifier: Classifier, failures: dict[str, str], progress: bool
) -> Iterator[np.ndarray]:
    """Those that can be read. The others go into `failures`."""
    require_picture_shape(classifier.input_shape)
    pictures = decode_all(paths, classifier.input_shape, classifier.preparation)
    with progress_bar("predicting", len(paths), 0, progress and len(paths) > _LISTED) as bar:
        for picture, path in zip(pictures, paths, strict=True):
            bar.update()
            if isinstance(picture, str):
                failures[path] = picture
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
    if root.is_dir() or not root.exists():
        return [str(root / file.relative) for file in find_images(root)]
    return [str(root)]


@contextmanager
def _claimed(out: str | None) -> Iterator[None]:
    """Of two commands that would write the same file, the second is refused before it works."""
    if out is None:
        yield
        return
    folder = Path(out).expanduser()
    try:
        claim = FileLock(folder / f".{_FILE}.lock", blocking=False).acquire()
    except Timeout:
        raise InputError(
            f"another predict is writing to {shown(out)}: choose another out="
        ) from None
    with claim:
        if (folder / _FILE).exists():
            raise InputError(f"{shown(folder / _FILE)} would be overwritten: choose another out=")
        yield


def predict(
    config: PredictConfig, images: np.ndarray | Tensor | None = None, plugins: Plugins | None = None
) -> PredictResult:
    """`images`, in the units of the training arrays, stand in for `config.input`."""
    saved.check(config)
    if config.model is None:
        raise InputError("predict needs model=DIR, the folder of a retraining")
    classifier = Classifier.load(config.model, resolved(config, plugins).space)
    classifier.network.to(hardware.choose_device(config.device))
    failures: dict[str, str] = {}
    if images is None:
        paths = _paths(config.input)
        pictures = _pictures(paths, classifier, failures, config.progress)
    else:
        pictures = _from_array(as_array(images), classifier)
        paths = [str(index) for index in range(len(images))]
    with _claimed(config.out):
        classes, confidences = classifier.predict(_batches(pictures))
        report_unreadable(failures, config.skip_unreadable, "skip_unreadable")
        table = pd.DataFrame(
            {
                "path": [writable(path) for path in paths if path not in failures],
                "label": [classifier.classes[index] for index in classes.tolist()],
                "confidence": confidences.double().numpy().round(4),
            }
        )
        folder = Path(config.out).expanduser() if config.out else new_folder("predict")
        storage.write_table(folder / _FILE, table)
    for path, label, confidence in table.head(_LISTED).itertuples(index=False):
        print(printable(f"{path}: {label} ({confidence:.0%})"))
    print(f"{len(table):,} labelled in {shown(folder / _FILE)}")
    return PredictResult(folder / _FILE, table)
