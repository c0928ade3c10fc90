"""What is noted of a file as it is decoded. None of it depends on the size asked for."""

import math
import zlib
from collections.abc import Generator
from contextlib import closing
from itertools import batched

import numpy as np
from PIL import Image, ImageChops

from evo_nas.data import fingerprints
from evo_nas.data.folder import picture
from evo_nas.data.folder.decode import opened, read_all
from evo_nas.data.preparation import Preparation, Shape

FACTS = np.dtype(
    [
        ("readable", bool),
        ("key", np.uint64),
        ("fingerprint", np.int8, fingerprints.LENGTH),
        ("grey", bool),
        # Nearly all of it is in a few levels, as a mask is.
        ("flat", bool),
        # More than 8 bits: then its least and largest values, and the same without any strays.
        ("wide", bool),
        ("extremes", float, 4),
        ("checksum", np.uint32),
    ]
)
_DRAFT, _FINGERPRINTS_AT_ONCE = (256, 256), 64
_THUMBNAIL = (fingerprints.THUMBNAIL,) * 2
_COLOUR_NOISE, _FEW_LEVELS, _NEARLY_ALL = 2, 8, 0.9
_USUAL_RANGES = (*((0, white) for white in picture.WHITES), (-1, 1), (-32768, 32767))
_STRAY_SHARE, _STRAY_WIDTHS, _VALUES_SAMPLED = 0.001, 4, 65536


def _extremes(values: np.ndarray) -> list[float]:
    """A file's very least and largest are often marks, for no data or for too much light."""
    values = values[np.isfinite(values)] if values.dtype.kind == "f" else values.ravel()
    if not values.size:
        return [0.0] * 4
    least, most = values.min(), values.max()
    sample = values[:: values.size // _VALUES_SAMPLED | 1]
    inner = sample[(sample > least) & (sample < most)]
    shares = _STRAY_SHARE, 1 - _STRAY_SHARE
    usual = np.quantile(inner, shares, method="nearest") if inner.size else (least, most)
    return [float(value) for value in (least, most, *usual)]


def _range_of(extremes: np.ndarray, stretch: bool) -> tuple[float, float]:
    """A usual range that holds the values or, to `stretch` those that fill little of it, theirs."""
    low, high = extremes[:, 0].min(), extremes[:, 1].max()
    usual_low = np.quantile(extremes[:, 2], 0.01, method="higher")
    usual_high = np.quantile(extremes[:, 3], 0.99, method="lower")
    if (width := usual_high - usual_low) > 0:
        low = low if usual_low - low < _STRAY_WIDTHS * width else usual_low - width / 8
        high = high if high - usual_high < _STRAY_WIDTHS * width else usual_high + width / 8
    for bottom, top in _USUAL_RANGES:
        if (
            bottom <= low
            and high <= top
            and (not stretch or not 0 < high - low < (top - bottom) / 2)
        ):
            return float(bottom), float(top)
    # Rounded outward, so that a few more files seldom change it.
    step = 2.0 ** math.floor(math.log2((high - low or abs(high)) / 16))
    return math.floor(low / step) * step, (math.floor(high / step) + 1) * step


def choose_preparation(facts: np.ndarray) -> tuple[int, Preparation]:
    """The channels, and the rest, that suit these files."""
    facts = facts[facts["readable"]]
    wide = facts["extremes"][facts["wide"]]
    # Beside 8-bit files, wide ones must keep the brightness that they have.
    span = _range_of(wide, stretch=len(wide) > len(facts) / 2) if len(wide) else None
    return 1 if len(facts) and facts["grey"].all() else 3, Preparation(2, span)


def _has_colour(image: Image.Image) -> bool:
    if image.mode == "L":
        return False
    red, green, blue = image.convert("RGB").split()
    gaps = (ImageChops.difference(green, band).histogram() for band in (red, blue))
    return any(any(counts[_COLOUR_NOISE + 1 :]) for counts in gaps)


def _note(
    image: Image.Image, values: np.ndarray | None, shown: Image.Image | None
) -> tuple[np.ndarray, bytes]:
    """All the facts but the fingerprint, and the thumbnail that it is made from."""
    extremes, span = [0.0] * 4, None
    if values is not None:
        extremes = _extremes(values)
        span, shown = _range_of(np.array([extremes]), stretch=True), None
    shown = shown or picture.opaque(image, values, span, version=2)
    small = shown.resize(_THUMBNAIL, Image.Resampling.BILINEAR, reducing_gap=3)
    thumbnail = small.convert("L").tobytes()
    key = zlib.crc32((shown if values is None else values).tobytes()) << 32 | zlib.crc32(thumbnail)
    grey = not (_has_colour(small) or _has_colour(shown))
    levels = shown.resize(_THUMBNAIL, Image.Resampling.NEAREST).convert("L").histogram()
    flat = sum(sorted(levels)[-_FEW_LEVELS:]) >= _NEARLY_ALL * len(thumbnail)
    return np.array((True, key, 0, grey, flat, values is not None, extremes, 0), FACTS), thumbnail


def _examine(
    path: str, shape: Shape, preparation: Preparation
) -> tuple[np.ndarray, np.ndarray, bytes]:
    """From one decoding, unless the size asked for would change what the facts are taken from."""
    span, version = preparation.wide_range, preparation.version
    with opened(path, version) as image:
        whole = image.size
        image.draft(None, (2 * max(shape[1:]),) * 2)
        drafted, values = image.size, picture.load_upright(image, version)
        shown = picture.opaque(image, values, span, version)
        pixels = picture.resized(shown, image.info.get("icc_profile"), shape)
        if drafted != whole or min(whole) > _DRAFT[0]:
            with opened(path, version) as again:
                again.draft(None, _DRAFT)
                if again.size != drafted:
                    return pixels, *_note(again, picture.load_upright(again, version), None)
        return pixels, *_note(image, values, shown)


def examine_all(
    paths: list[str], shape: Shape, preparation: Preparation
) -> Generator[tuple[np.ndarray, np.ndarray] | str]:
    """For each file: the pixels that `picture.prepare` gives and its facts, or why it failed."""
    with closing(read_all(paths, lambda path: _examine(path, shape, preparation))) as results:
        for batch in batched(results, _FINGERPRINTS_AT_ONCE, strict=False):
            good = [result for result in batch if not isinstance(result, str)]
            thumbnails = np.frombuffer(b"".join(result[2] for result in good), np.uint8)
            found = fingerprints.of_thumbnails(thumbnails.reshape(-1, *_THUMBNAIL)) if good else ()
            for (pixels, facts, _), fingerprint in zip(good, found, strict=True):
                facts["fingerprint"], facts["checksum"] = fingerprint, zlib.crc32(pixels)
            yield from (result if isinstance(result, str) else result[:2] for result in batch)
