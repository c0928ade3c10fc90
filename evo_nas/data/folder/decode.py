"""Many image files at once, each as its pixels or as the reason why it cannot be read."""

import os
import stat
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from evo_nas.data.folder.picture import prepare
from evo_nas.data.preparation import Preparation, Shape
from evo_nas.errors import InputError, counted, printable
from evo_nas.limits import MOST_IMAGE_PIXELS

type Size = tuple[int, int]

PILLOW_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".gif", ".bmp", ".dib", ".tga"),
    *(".tif", ".tiff", ".webp", ".avif", ".jp2", ".j2k", ".ppm", ".pgm", ".pbm", ".pnm"),
}
# Many raw files are also TIFFs, of which Pillow would give the small preview.
_RAW = (
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".srf", ".sr2", ".raf", ".orf"),
    *(".rw2", ".pef", ".srw", ".x3f", ".3fr", ".iiq", ".rwl", ".erf", ".mrw", ".kdc", ".raw"),
)
_FOREIGN = (
    *(".jxl", ".jxr", ".psd", ".xcf", ".svg", ".eps", ".exr", ".hdr", ".ico", ".pcx", ".qoi"),
    *(".dds", ".pfm", ".pam", ".dcm", ".dicom", ".nii", ".fits", ".fit", ".czi", ".nd2", ".lif"),
    *(".svs", ".ndpi", ".dm3", ".dm4", ".mrc", ".emf", ".wmf"),
)
SUFFIXES = {*PILLOW_SUFFIXES, ".heic", ".heif", ".hif", ".jif", ".jpx", ".jpf", *_RAW, *_FOREIGN}
# Pillow would also hand a file that holds PostScript to Ghostscript, whatever its name.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM", "DIB", "TGA")
_TURNED_ORIENTATIONS = (5, 6, 7, 8)
_FILES_A_TASK, _TASKS_AHEAD = 8, 64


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


@contextmanager
def opened(path: str, version: int) -> Iterator[Image.Image]:
    if not stat.S_ISREG(Path(path).stat().st_mode):
        raise ValueError("it is a pipe or a device, not a file")
    if path.lower().endswith(_RAW):
        raise UnidentifiedImageError
    formats = ("HEIF", *_FORMATS) if version > 1 else _FORMATS
    # Given a name, Pillow maps the file, and scrambles a TIFF that is stored turned.
    with Path(path).open("rb") as file, Image.open(file, formats=formats) as image:
        if image.width * image.height > MOST_IMAGE_PIXELS:
            raise ValueError(
                f"{image.width} x {image.height} pixels is past the limit of {MOST_IMAGE_PIXELS:,}"
            )
        if version == 1 and getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample) == (64,):
            raise UnidentifiedImageError
        yield image


def upright_size(path: str, version: int = 2) -> Size | None:
    """(H, W) from the header, or None if it cannot be read."""
    with _own_checks(), suppress(Exception), opened(path, version) as image:
        # Pillow turns a TIFF itself, and decodes a whole PNG to look for its EXIF.
        has_exif = image.format != "TIFF" and "exif" in image.info
        turned = has_exif and image.getexif().get(ExifTags.Base.Orientation) in _TURNED_ORIENTATIONS
        return image.size if turned else (image.height, image.width)
    return None


def _attempt[Result](read: Callable[[str], Result], path: str) -> Result | str:
    try:
        return read(path)
    except UnidentifiedImageError:
        foreign = path.lower().endswith((*_RAW, *_FOREIGN))
        return (
            "convert it to JPEG, PNG or TIFF"
            if foreign
            else "not an image that we can read, or damaged"
        )
    except Exception as error:  # Damage surfaces as almost any type, from any decoder.
        return getattr(error, "strerror", None) or str(error).strip() or type(error).__name__


def read_all[Result](
    paths: Iterable[str], read: Callable[[str], Result]
) -> Generator[Result | str]:
    """For each file, in order: what `read` gives, or the reason why it failed."""
    tasks = batched(paths, _FILES_A_TASK, strict=False)
    with _own_checks(), ThreadPoolExecutor(min(os.process_cpu_count() or 1, 16)) as pool:
        for ahead in batched(tasks, _TASKS_AHEAD, strict=False):
            for results in pool.map(lambda task: [_attempt(read, path) for path in task], ahead):
                yield from results


def decode_all(
    paths: Iterable[str], shape: Shape, preparation: Preparation
) -> Iterator[np.ndarray | str]:
    """(H, W, C) uint8 for each file that can be read, given a `shape` of (C, H, W)."""

    def decode(path: str) -> np.ndarray:
        with opened(path, version=2) as image:
            return prepare(image, shape, preparation.wide_range, preparation.version)

    return read_all(paths, decode)


def require_picture_shape(shape: Shape) -> None:
    if shape[0] not in (1, 3):
        raise InputError(f"this model takes arrays of {shape[0]} channels, and not image files")


def as_list(lines: Iterable[str]) -> str:
    """The end of a message, with users' text on a line each."""
    return "".join(f"\n  {printable(line)}" for line in lines)


def writable(path: str) -> str:
    """Unchanged, so that it still opens, unless it has bytes that are no text."""
    return os.fsencode(path).decode(errors="backslashreplace")


def report_unreadable(failures: dict[str, str], skip: bool, setting: str) -> None:
    """`failures` maps files to reasons. `setting` is what the user would add to skip them."""
    if not failures:
        return
    lines = as_list(f"{writable(name)}: {reason}" for name, reason in failures.items())
    count = counted(len(failures), "unreadable image")
    if not skip:
        raise InputError(f"{count}; mend or remove each, or add {setting}=true:{lines}")
    print(f"Skipping {count}:{lines}")
