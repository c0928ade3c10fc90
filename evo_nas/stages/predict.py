"""evo-nas predict"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from evo_nas import hardware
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
from evo_nas.data.images import resized
from evo_nas.data.sources import as_array
from evo_nas.errors import InputError, printable
from evo_nas.stages.plugins import Plugins, resolved
from evo_nas.stages.predictions import as_table, claimed, write_predictions
from evo_nas.stages.run_folder import new_folder
from evo_nas.training.classifier import PREDICTION_BATCH, Classifier
from evo_nas.watching import progress_bar

_LISTED = 10


@dataclass(frozen=True)
class PredictResult:
    """`table` is what predictions.csv holds."""

    path: Path
    table: pd.DataFrame


def _pictures(
    paths: list[str], classifier: Classifier, failures: dict[str, str], progress: bool
) -> Iterator[np.ndarray]:
    """Those that can be read. The others go into `failures`."""
    require_picture_shape(classifier.input_shape)
    pictures = decode_all(paths, classifier.stored_shape, classifier.preparation)
    with progress_bar("predicting", len(paths), 0, progress and len(paths) > _LISTED) as bar:
        for picture, path in zip(pictures, paths, strict=True):
            bar.update()
            if isinstance(picture, str):
                failures[path] = picture
            else:
                yield picture


def _batches(pictures: Iterator[np.ndarray], classifier: Classifier) -> Iterator[Tensor]:
    for batch in batched(pictures, PREDICTION_BATCH, strict=False):
        images = torch.from_numpy(np.stack(batch)).permute(0, 3, 1, 2)
        yield resized(images, classifier.input_shape[1:]) / 255


def _from_array(images: np.ndarray, classifier: Classifier) -> Iterator[np.ndarray]:
    images = pixels.for_model(images, "input", classifier.array_shapes, classifier.pixel_range)
    return iter(pixels.to_uint8(images, *classifier.pixel_range))


def _paths(source: str | None) -> list[str]:
    if source is None:
        raise InputError("predict needs input=PATH, an image or a folder")
    root = Path(source).expanduser()
    if root.is_dir() or not root.exists():
        return [str(root / file.relative) for file in find_images(root)]
    return [str(root)]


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
    with claimed(config.out):
        answers = classifier.predict(_batches(pictures, classifier), config.probabilities)
        report_unreadable(failures, config.skip_unreadable, "skip_unreadable")
        read = [writable(path) for path in paths if path not in failures]
        table = as_table(read, classifier.classes, answers)
        folder = Path(config.out).expanduser() if config.out else new_folder("predict")
        file = write_predictions(folder, table)
    marks = [name for name in ("unfamiliar", "flagged") if name in table]
    for row in table.head(_LISTED).to_dict("records"):
        notes = ", ".join([f"{row['confidence']:.0%}", *(name for name in marks if row[name])])
        print(printable(f"{row['path']}: {row['label']} ({notes})"))
    counts = "".join(f", {table[name].sum():,} {name}" for name in marks if table[name].any())
    print(f"{len(table):,} labelled in {shown(file)}{counts}")
    return PredictResult(file, table)
