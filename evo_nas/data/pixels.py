"""Image arrays in any usual layout and type, turned into (N, H, W, C) uint8."""

from typing import Any

import numpy as np

from evo_nas.errors import InputError
from evo_nas.limits import MOST_IMAGE_SIDE

Array = np.ndarray[Any, Any]

_USUAL_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0), (0.0, 65535.0))
_IMAGES_PER_CONVERSION = 1024
_FEWEST_LEVELS = 8
# A factor this large between the splits' spreads is a change of units, not of content.
_MOST_SCALE_MISMATCH = 16


def channels_last(images: Array, name: str) -> Array:
    """Check an (N, H, W), (N, H, W, C) or (N, C, H, W) array, and view it as (N, H, W, C)."""
    if images.dtype.kind not in "buif":
        raise InputError(f"{name} must hold numbers, not {images.dtype}")
    if images.ndim not in (3, 4):
        raise InputError(
            f"{name} has shape {images.shape}; images are (N, H, W), (N, H, W, C) or (N, C, H, W)"
        )
    if images.size == 0:
        raise InputError(f"{name} is empty: its shape is {images.shape}")
    if max(images.shape[1:]) > MOST_IMAGE_SIDE:
        raise InputError(f"{name} has shape {images.shape}, past {MOST_IMAGE_SIDE} pixels a side")
    if images.dtype.kind == "f" and not np.isfinite([images.min(), images.max()]).all():
        broken = np.flatnonzero(~np.isfinite(images).reshape(len(images), -1).all(1))
        raise InputError(
            f"{name} has NaN or infinite pixels in {len(broken)} of its images, "
            f"first in image {broken[0]}"
        )
    if images.ndim == 3:
        return images[..., None]
    first, last = images.shape[1], images.shape[3]
    return np.moveaxis(images, 1, 3) if first < last and last != 3 else images


def pixel_range(train: Array) -> tuple[float, float]:
    """The values stored as 0 and 255: a usual range if the images fill half of it, or theirs."""
    if train.dtype == np.uint8 and train.max() > 1:
        return 0.0, 255.0
    lowest, highest = float(train.min()), float(train.max())
    for low, high in _USUAL_RANGES:
        if low <= lowest and highest <= high and highest - lowest >= (high - low) / 2:
            return low, high
    return lowest, highest


def to_uint8(images: Array, low: float, high: float) -> Array:
    if images.dtype == np.uint8 and (low, high) == (0, 255):
        return np.ascontiguousarray(images)
    converted, scale = np.empty(images.shape, np.uint8), 255 / ((high - low) or 1)
    for start in range(0, len(images), _IMAGES_PER_CONVERSION):
        part = slice(start, start + _IMAGES_PER_CONVERSION)
        converted[part] = ((images[part].astype(np.float64) - low) * scale).round().clip(0, 255)
    return converted


def check_contrast(stored: Array, original: Array) -> None:
    """Refuse images that are blank, or that a stray value has squeezed into a few levels."""
    low, high = original.min(), original.max()
    sample = stored[:: max(1, len(stored) // 256)]
    levels = max(np.median(np.ptp(sample, axis=axes)) for axes in ((1, 2, 3), 0))
    if low == high or (original.dtype.itemsize > 1 and levels < _FEWEST_LEVELS):
        raise InputError(
            f"x_train's images are nearly blank within its range of {low:g} to {high:g}; "
            "clip any stray extreme pixel, such as a no-data value"
        )


def check_like_train(test: Array, train: Array) -> None:
    if test.shape[1:] != train.shape[1:]:
        raise InputError(
            f"x_test's images are {test.shape[1:]} but x_train's are {train.shape[1:]} (H, W, C)"
        )
    spans = [(float(images.min()), float(images.max())) for images in (test, train)]
    narrow, wide = sorted(high - low for low, high in spans)
    if wide > _MOST_SCALE_MISMATCH * narrow:
        test_span, train_span = (f"{low:g} to {high:g}" for low, high in spans)
        raise InputError(
            f"x_test runs from {test_span} but x_train from {train_span}; scale them alike"
        )
