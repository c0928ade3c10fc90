"""Images as rows of numbers in [0, 1]."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from evo_nas.data import pixels


@dataclass(frozen=True)
class ImageEncoder:
    """`shape` is (H, W, C), and `pixel_range` holds the values that become 0 and 1.

    `preparation` has the fields of the Preparation by which image files are read.
    """

    shape: tuple[int, ...]
    pixel_range: tuple[float, float]
    preparation: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def fit(cls, images: np.ndarray) -> ImageEncoder:
        encoder = cls(images.shape[1:], pixels.pixel_range(images))
        pixels.check_contrast(images, encoder.pixel_range)
        return encoder

    def resized(self, images: np.ndarray) -> np.ndarray:
        """(N, H, W, C) of any size at this one's, in the units that they came in."""
        if images.shape[1:3] == self.shape[:2]:
            return images
        values = torch.from_numpy(images.astype(np.float32)).permute(0, 3, 1, 2)
        values = F.interpolate(values, self.shape[:2], mode="bilinear", antialias=True)
        return values.permute(0, 2, 3, 1).numpy()

    def in_own_units(self, stored: np.ndarray) -> np.ndarray:
        low, high = self.pixel_range
        return stored if (low, high) == (0, 255) else stored * np.float32((high - low) / 255) + low

    def transform(self, images: np.ndarray) -> np.ndarray:
        pixels.check_like_training(images, "the data", self.shape, *self.pixel_range)
        stored = pixels.to_uint8(images, *self.pixel_range)
        return np.divide(stored.reshape(len(images), -1), 255, dtype=np.float32)
