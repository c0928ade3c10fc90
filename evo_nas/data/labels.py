"""Labels as numbers, text or one-hot rows, turned into class indices and names."""

from typing import Any

import numpy as np

from evo_nas.errors import InputError
from evo_nas.limits import MOST_CLASSES


def label_values(labels: np.ndarray, name: str, images: int) -> np.ndarray:
    """Check `labels`, and return one integer or string for each of the images."""
    if labels.dtype.kind not in "buifUS":
        raise InputError(f"{name} must hold whole numbers or text, not {labels.dtype}")
    if labels.ndim == 2 and 1 in labels.shape and labels.size == images:
        labels = labels.ravel()
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise InputError(
            f"{name} has shape {labels.shape}; give one label an image, or one-hot rows"
        )
    if len(labels) != images:
        raise InputError(f"{name} has {len(labels)} labels but x{name[1:]} has {images} images")
    if labels.dtype.kind in "US":
        return _text(labels)
    whole = np.isfinite(labels) & (labels == np.floor(labels))
    if not whole.all():
        index = int(whole.argmin())
        raise InputError(f"{name}[{index}] is {labels[index]}; a class is a whole number or text")
    return labels.astype(np.int64)


def _text(values: np.ndarray) -> np.ndarray:
    decoded = np.strings.decode(values, errors="replace") if values.dtype.kind == "S" else values
    return np.strings.strip(decoded.astype(str))


def find_classes(train: np.ndarray, names: np.ndarray | None) -> tuple[list[Any], list[str]]:
    """The label and the name of each class that has training images, in the order of the logits."""
    values = np.unique(train).tolist()
    if len(values) > MOST_CLASSES:
        raise InputError(f"y_train has {len(values)} classes, past the limit of {MOST_CLASSES}")
    if names is None:
        return values, [str(value) for value in values]
    listed = _text(names.ravel()).tolist()
    if train.dtype.kind == "U":
        if unlisted := set(values) - set(listed):
            raise InputError(f"y_train has the label {min(unlisted)!r}, which classes lacks")
        ordered = [name for name in dict.fromkeys(listed) if name in values]
        return ordered, ordered
    if values[0] < 0 or values[-1] >= len(listed):
        raise InputError(
            f"y_train runs from {values[0]} to {values[-1]}, "
            f"but classes names the labels 0 to {len(listed) - 1}"
        )
    return values, [listed[value] for value in values]


def class_indices(labels: np.ndarray, values: list[Any], name: str) -> np.ndarray:
    index_of = {value: index for index, value in enumerate(values)}
    try:
        return np.array([index_of[label] for label in labels.tolist()], np.int64)
    except KeyError as error:
        raise InputError(f"{name} has the label {error}, which y_train lacks") from None
