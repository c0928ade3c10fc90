"""Image arrays in any usual layout and type, turned into (N, H, W, C) uint8."""

import numpy as np

from evo_nas.errors import InputError
from evo_nas.limits import MOST_IMAGE_SIDE

_USUAL_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0), (0.0, 65535.0))
_IMAGES_PER_CONVERSION = 1024
_FEWEST_LEVELS = 8
# A factor this large between the splits' spreads is a change of units, not of content.
_MOST_SCALE_MISMATCH = 32
_MOST_CLIPPED = 0.01


def channels_last(images: np.ndarray, name: str) -> np.ndarray:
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


def pixel_range(train: np.ndarray) -> tuple[float, float]:
    """The values stored as 0 and 255: a usual range if the images fill half of it, or theirs."""
    if train.dtype == np.uint8 and train.max() > 1:
        return 0.0, 255.0
    lowest, highest = float(train.min()), float(train.max())
    for low, high in _USUAL_RANGES:
        if low <= lowest and highest <= high and highest - lowest >= (high - low) / 2:
            return low, high
    return lowest, highest


def to_uint8(images: np.ndarray, low: float, high: float) -> np.ndarray:
    if images.dtype == np.uint8 and (low, high) == (0, 255):
        return np.ascontiguousarray(images)
    converted, scale = np.empty(images.shape, np.uint8), 255 / ((high - low) or 1)
    for start in range(0, len(images), _IMAGES_PER_CONVERSION):
        part = slice(start, start + _IMAGES_PER_CONVERSION)
        converted[part] = ((images[part].astype(np.float64) - low) * scale).round().clip(0, 255)
    return converted


def _sample(images: np.ndarray) -> np.ndarray:
    return images[:: max(1, len(images) // 256)]


def check_contrast(original: np.ndarray, pixel_range: tuple[float, float]) -> None:
    """Refuse images that are blank, or that a stray value has squeezed into a few levels."""
    low, high = original.min(), original.max()
    sample = to_uint8(_sample(original), *pixel_range)
    levels = max(np.median(np.ptp(sample, axis=axes)) for axes in ((1, 2, 3), 0))
    if low == high or (original.dtype.itemsize > 1 and levels < _FEWEST_LEVELS):
        raise InputError(
            f"x_train's images are nearly blank within its range of {low:g} to {high:g}; "
            "clip any stray extreme pixel, such as a no-data value"
        )


def check_like_training(
    images: np.ndarray, name: str, shape: tuple[int, ...], low: float, high: float
) -> None:
    """Refuse images of another shape, or in other units than training's `low` to `high`."""
    if images.shape[1:] != shape:
        raise InputError(
            f"{name}'s images are {images.shape[1:]} but the training images are {shape}"
        )
    if images.dtype == np.uint8 and (low, high) == (0, 255):
        return
    least, most, width = float(images.min()), float(images.max()), high - low
    sample = _sample(images).astype(np.float64)
    too_wide = np.mean((sample < low - width / 4) | (sample > high + width / 4)) > _MOST_CLIPPED
    too_narrow = _MOST_SCALE_MISMATCH * (most - least) < width
    alone_in_unit_range = least >= 0 and most <= 1 and (low < -0.5 or high > 2)
    if too_wide or too_narrow or alone_in_unit_range:
        raise InputError(
            f"pixels run from {least:g} to {most:g} in {name}, "
            f"but from {low:g} to {high:g} in training; scale them alike"
        )


def for_model(
    images: np.ndarray, name: str, shapes: list[tuple[int, int, int]], span: tuple[float, float]
) -> np.ndarray:
    """Checked and viewed as (N, H, W, C), for a model that takes any of the (C, H, W) `shapes`."""
    images, taken = channels_last(images, name), [(*shape[1:], shape[0]) for shape in shapes]
    own = images.shape[1:]
    check_like_training(images, name, own if own in taken else taken[0], *span)
    return images
