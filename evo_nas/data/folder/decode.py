"""An image file as the picture that a viewer shows, in RGB at a given size."""

import io
import os
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from evo_nas.limits import MOST_IMAGE_PIXELS

type Size = tuple[int, int]

RESIZING_RULE = (
    "Turn upright by EXIF, convert to sRGB, lay any transparency on white, and stretch the whole "
    "picture to the input size with an antialiased bilinear filter. Divide by 255."
)
_NEEDS_CONVERSION = (".heic", ".heif", ".jxl")
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".gif", ".bmp", ".dib", ".tga"),
    *(".tif", ".tiff", ".webp", ".avif", ".jp2", ".j2k", ".ppm", ".pgm", ".pbm", ".pnm"),
    *_NEEDS_CONVERSION,
}
# Pillow would also hand a file that holds PostScript to Ghostscript, whatever its name.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM", "DIB", "TGA")
_TURNED_ORIENTATIONS = (5, 6, 7, 8)
_FILES_A_TASK, _TASKS_AHEAD = 8, 128


@contextmanager
def _own_checks() -> Iterator[None]:
    """Pillow's pixel limit is below what phones take, and it warns of flaws in metadata."""
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def _is_turned(image: Image.Image) -> bool:
    return image.getexif().get(ExifTags.Base.Orientation) in _TURNED_ORIENTATIONS


def upright_size(path: str) -> Size | None:
    """(H, W) from the header, or None if it cannot be read."""
    with _own_checks(), suppress(Exception), Image.open(path, formats=_FORMATS) as image:
        # Pillow turns a TIFF itself, and decodes a whole PNG to look for its EXIF.
        turned = image.format != "TIFF" and "exif" in image.info and _is_turned(image)
        return image.size if turned else (image.height, image.width)
    return None


def looks_like_an_image(path: str) -> bool:
    return upright_size(path) is not None


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips wide values, and so gives a white picture."""
    values = np.nan_to_num(np.asarray(image))
    white = (1 if values.max() <= 1 else max(255, values.max())) if image.mode == "F" else 65535
    grey = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if (clear := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != clear))
    return grey


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that does not suit the image, which a viewer also passes over."""
    with suppress(ImageCms.PyCMSError, OSError):
        source, target = (
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
        )
        return ImageCms.buildTransform(source, target, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    return None


def _picture(image: Image.Image, size: Size) -> np.ndarray:
    if image.width * image.height > MOST_IMAGE_PIXELS:
        raise ValueError(
            f"{image.width} x {image.height} pixels is past the limit of {MOST_IMAGE_PIXELS:,}"
        )
    # A JPEG can be decoded at an eighth of its size for far less. Twice the need keeps it smooth.
    image.draft(None, (2 * max(size),) * 2)
    profile = image.info.get("icc_profile")
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode[0] in "IF":
        image = _in_eight_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    image = image.resize(size[::-1], Image.Resampling.BILINEAR, reducing_gap=3)
    transform = _to_srgb(profile, image.mode) if isinstance(profile, bytes) else None
    return np.asarray(transform.apply(image) if transform else image.convert("RGB"))


def _decode(paths: Iterable[str], size: Size) -> list[np.ndarray | str]:
    results: list[np.ndarray | str] = []
    for path in paths:
        try:
            # Given a name, Pillow maps the file, and scrambles a TIFF that is stored turned.
            with Path(path).open("rb") as file, Image.open(file, formats=_FORMATS) as image:
                results.append(_picture(image, size))
        except UnidentifiedImageError:
            foreign = path.lower().endswith(_NEEDS_CONVERSION)
            results.append("convert it to JPEG or PNG" if foreign else "not an image, or damaged")
        except Exception as error:  # Damage surfaces as almost any type, from any decoder.
            results.append(getattr(error, "strerror", None) or str(error) or type(error).__name__)
    return results


def decode_all(paths: Iterable[str], size: Size) -> Iterator[np.ndarray | str]:
    """For each file, in order: (H, W, 3) uint8, or the reason why it cannot be read."""
    tasks = batched(paths, _FILES_A_TASK, strict=False)
    with _own_checks(), ThreadPoolExecutor(min(os.process_cpu_count() or 1, 16)) as pool:
        for ahead in batched(tasks, _TASKS_AHEAD, strict=False):
            for results in pool.map(partial(_decode, size=size), ahead):
                yield from results
