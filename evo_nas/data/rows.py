"""Images and tables as rows of numbers in [0, 1], in the order of their source."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from evo_nas.data import labels, pixels
from evo_nas.data.sources import Arrays


@dataclass(frozen=True)
class ImageEncoder:
    """`shape` is (H, W, C), and `pixel_range` holds the values that become 0 and 1."""

    shape: tuple[int, ...]
    pixel_range: tuple[float, float]

    @classmethod
    def fit(cls, images: np.ndarray) -> ImageEncoder:
        encoder = cls(images.shape[1:], pixels.pixel_range(images))
        pixels.check_contrast(pixels.to_uint8(images, *encoder.pixel_range), images)
        return encoder

    def transform(self, images: np.ndarray) -> np.ndarray:
        pixels.check_like_training(images, "the data", self.shape, *self.pixel_range)
        stored = pixels.to_uint8(images, *self.pixel_range)
        return np.divide(stored.reshape(len(images), -1), 255, dtype=np.float32)


def image_rows(arrays: Arrays) -> tuple[np.ndarray, pd.Series | None, int | None]:
    """The training images and then the test images, their labels, and where the latter begin."""
    images = {
        split: pixels.channels_last(arrays[f"x_{split}"], f"x_{split}")
        for split in ("train", "test")
        if f"x_{split}" in arrays
    }
    if "test" in images:
        train = images["train"]
        pixels.check_like_training(
            images["test"], "x_test", train.shape[1:], *pixels.pixel_range(train)
        )
    joined = np.concatenate(list(images.values()))
    first_test = len(images["train"]) if "test" in images else None
    if "y_train" not in arrays:
        return joined, None, first_test
    given = [
        labels.label_values(arrays[f"y_{split}"], f"y_{split}", len(images[split]))
        for split in images
        if f"y_{split}" in arrays
    ]
    values = np.concatenate(given)
    names = dict(zip(*labels.find_classes(values, arrays.get("classes")), strict=True))
    return (
        joined,
        pd.Series(values, name="label").map(names).reindex(range(len(joined))),
        first_test,
    )
