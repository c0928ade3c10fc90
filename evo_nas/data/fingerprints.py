"""144 bytes an image, which change little with its exposure, size, format or a small shift."""

import numpy as np
import torch
import torch.nn.functional as F

THUMBNAIL, _FREQUENCIES = 32, 12
LENGTH = _FREQUENCIES**2
_BLUR, _IMAGES_AT_ONCE = 2.0, 256
# Below these, darkness and faint texture are noise, and are not magnified.
_DARKEST, _FAINTEST, _SHARE_OF_USUAL_CONTRAST = 0.03, 0.005**2, 0.3
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def _filters() -> tuple[np.ndarray, np.ndarray]:
    """A Gaussian blur and the cosine transform's low frequencies, as matrices."""
    places = np.arange(THUMBNAIL)
    blur = np.exp(-((places[:, None] - places) ** 2) / (2 * _BLUR**2))
    blur[blur < 1e-4] = 0
    cosines = np.cos(np.pi / THUMBNAIL * np.arange(_FREQUENCIES)[:, None] * (places + 0.5))
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    return (blur / blur.sum(1, keepdims=True)).astype(np.float32), cosines.astype(np.float32)


_GAUSSIAN, _COSINES = _filters()


def _both_ways(matrix: np.ndarray, images: np.ndarray) -> np.ndarray:
    return matrix @ images @ np.ascontiguousarray(matrix.T)


def of_thumbnails(thumbnails: np.ndarray) -> np.ndarray:
    """(N, 144) int8 from (N, 32, 32) grey levels. A blank image gives zeros."""
    light = thumbnails.astype(np.float32)
    # The logarithm turns an exposure into an offset, which the high-pass filter then removes.
    light = np.log(light / light.max((1, 2), keepdims=True).clip(1) + np.float32(_DARKEST))
    detail = light - _both_ways(_GAUSSIAN, light)
    contrast = _both_ways(_GAUSSIAN, detail * detail)
    usual = np.median(contrast[:, 2::4, 2::4], (1, 2), keepdims=True)
    # Evened out, a surface's faint texture counts beside the outline that all parts share.
    detail /= np.sqrt(contrast + _SHARE_OF_USUAL_CONTRAST * usual + _FAINTEST)
    spectrum = _both_ways(_COSINES, detail).reshape(-1, LENGTH)
    spectrum[:, 0] = 0
    return (spectrum * (127 / np.abs(spectrum).max(1, keepdims=True).clip(1))).round().astype("i1")


def of_images(images: np.ndarray) -> np.ndarray:
    """The same from (N, H, W, C) uint8."""
    channels = images.shape[3]
    weights = _LUMA if channels == 3 else np.full(channels, 1 / channels, np.float32)
    fingerprints = np.empty((len(images), LENGTH), np.int8)
    step = max(1, min(_IMAGES_AT_ONCE, 2**24 // images[0].size))
    for start in range(0, len(images), step):
        part = images[start : start + step]
        grey = torch.from_numpy(part.reshape(-1, channels).astype(np.float32).dot(weights))
        grey = grey.view(-1, 1, *part.shape[1:3])
        small = F.interpolate(grey, THUMBNAIL, mode="bilinear", antialias=True)
        fingerprints[start : start + step] = of_thumbnails(small[:, 0].numpy())
    return fingerprints


def directions(fingerprints: np.ndarray) -> torch.Tensor:
    """Unit vectors, whose products are correlations."""
    return F.normalize(torch.tensor(fingerprints, dtype=torch.float32))
