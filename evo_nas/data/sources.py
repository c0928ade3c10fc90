"""Named data sets, .npz files and data in memory, read into the same arrays."""

import re
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from evo_nas.errors import InputError
from evo_nas.storage import require_file

type Arrays = Mapping[str, np.ndarray]
type InMemory = tuple[Any, Any] | Mapping[str, Any] | Dataset[Any]

_DOWNLOADS = "~/.cache/evo_nas"
_KEYS = ("x_train", "y_train", "x_val", "y_val", "x_test", "y_test", "classes")
_TORCHVISION_CLASSES = {
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "mnist": "MNIST",
    "fashion_mnist": "FashionMNIST",
}
PUBLISHED = tuple(_TORCHVISION_CLASSES)


def read_source(
    name: str, path: str | None, labelled: bool = True, training: bool = True
) -> Arrays:
    """x_train and, where the source has them, x_val, x_test and classes; with y_* if `labelled`.

    Unless it is for `training`, another part may stand alone.
    """
    if name == "digits":
        if path is not None:
            kind = "folder" if Path(path).expanduser().is_dir() else "npz"
            raise InputError(f"data=digits reads no file: add data={kind} to use data.path")
        return _read_digits()
    if name in _TORCHVISION_CLASSES:
        return _read_torchvision(name, Path(path or _DOWNLOADS).expanduser())
    if name == "memory":
        raise InputError("this run took its images from Python: pass them to it again there")
    if path is None:
        raise InputError(f"data={name} needs data.path=")
    return _read_npz(Path(path).expanduser(), labelled, training)


def _read_digits() -> Arrays:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return {"x_train": digits.images / 16, "y_train": digits.target}


def _read_torchvision(name: str, root: Path) -> Arrays:
    from torchvision import datasets

    source, arrays = getattr(datasets, _TORCHVISION_CLASSES[name]), {}
    for split in ("train", "test"):
        try:
            dataset = source(root, train=split == "train", download=True)
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"{name} is not in {root}, and its download failed: {error}"
            ) from error
        arrays[f"x_{split}"] = np.asarray(dataset.data)
        arrays[f"y_{split}"] = np.asarray(dataset.targets)
    return {**arrays, "classes": np.asarray(dataset.classes)}


def _key(name: str) -> str:
    """X_train, x_valid and test_images are as common as our keys, and none may go unnoticed."""
    name = (
        re.sub(r"valid(ation)?", "val", name.lower()).replace("images", "x").replace("labels", "y")
    )
    return re.sub(r"^(train|val|test)_?([xy])$", r"\2_\1", name)


def _needed(names: Iterable[str], training: bool) -> list[str]:
    """Both arrays of training, and of any other part that `names` speak of."""
    text = " ".join(map(_key, names))
    parts = re.findall(r"test|(?<=\b[xy]_)(?:val|train)\b", text)
    parts += ["train"] * (training or not parts)
    return [key for key in _KEYS if key[2:] in parts]


def _read_npz(path: Path, labelled: bool, training: bool) -> Arrays:
    require_file(path)
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not an .npz file, or is cut short; write it with numpy.savez")
    arrays = {}
    with np.load(path) as file:
        # Of two spellings of one key, ours is read last and stands.
        for name in sorted(file.files, key=lambda name: name.lower() in _KEYS):
            if _key(name) not in _KEYS:
                continue
            try:
                arrays[_key(name)] = file[name]
            except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
                pickled = "allow_pickle" in str(error)
                advice = "it holds Python objects; save numbers, or text with .astype(str)"
                raise InputError(
                    f"{path}: cannot read {name}: {advice if pickled else error}"
                ) from error
        for key in _needed(file.files, training):
            if key not in arrays and (labelled or key.startswith("x")):
                raise InputError(
                    f"{path} has no {key}; it holds {', '.join(file.files) or 'nothing'}"
                )
    return arrays


def as_array(values: Any) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)


def read_in_memory(data: InMemory, training: bool = True) -> Arrays:
    """(images, labels), a mapping with the keys of an .npz file, or a Dataset of such pairs."""
    if isinstance(data, Dataset):
        return _read_dataset(data)
    if isinstance(data, tuple) and len(data) == 2:
        data = {"x_train": data[0], "y_train": data[1]}
    if not isinstance(data, Mapping):
        raise InputError(
            f"data must be a path, (images, labels), a dict or a Dataset, not {type(data)}"
        )
    if not set(_needed(data, training)) <= set(data) <= set(_KEYS):
        raise InputError(f"data has the keys {', '.join(data)}; it takes {', '.join(_KEYS)}")
    return {key: as_array(values) for key, values in data.items()}


def _read_dataset(dataset: Any) -> Arrays:
    iterable = isinstance(dataset, IterableDataset)
    items = dataset if iterable else map(dataset.__getitem__, range(len(dataset)))
    images: list[np.ndarray] = []
    labels = []
    for item in items:
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise InputError(f"a Dataset must give (image, label) pairs, not {type(item)}")
        images.append(as_array(item[0]))
        labels.append(as_array(item[1]))
        if images[-1].shape != images[0].shape:
            raise InputError(
                f"the Dataset's image {len(images) - 1} has shape {images[-1].shape}, but its "
                f"first has {images[0].shape}: resize them, or pass their folder"
            )
    arrays = {"x_train": np.array(images), "y_train": np.array(labels)}
    return arrays | ({"classes": np.array(dataset.classes)} if hasattr(dataset, "classes") else {})
