"""Which files in a folder are images, and which class and split each one belongs to."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from evo_nas.data.folder.decode import SUFFIXES, looks_like_an_image
from evo_nas.errors import InputError

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# What archivers, network drives and Windows leave behind. Each can hold copies of the images.
_HIDDEN = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


class ImageFile(NamedTuple):
    """`parts` lead from the root to the file, and `stamp` changes whenever the file does."""

    parts: tuple[str, ...]
    stamp: str

    @property
    def relative(self) -> str:
        return "/".join(self.parts)


def as_text(name: str) -> str:
    """One spelling for what macOS and other systems store differently, and valid in any output."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def find_images(root: Path, others: Counter[str] | None = None) -> list[ImageFile]:
    """Every image below `root`, in name order. `others` counts the other files by suffix."""

    def walk(folder: str, parts: tuple[str, ...], above: set[str]) -> Iterator[ImageFile]:
        if (real := os.path.realpath(folder)) in above:
            return
        for entry in sorted(os.scandir(folder), key=lambda entry: as_text(entry.name)):
            if entry.name.startswith(".") or entry.name in _HIDDEN:
                continue
            _, dot, ending = entry.name.rpartition(".")
            suffix = dot and f".{ending.lower()}"
            if entry.is_dir():
                yield from walk(entry.path, (*parts, entry.name), above | {real})
            elif suffix in SUFFIXES or (
                not suffix and entry.is_file() and looks_like_an_image(entry.path)
            ):
                # A link to nothing is kept, so that it is named among the unreadable.
                about = entry.stat(follow_symlinks=entry.is_file())
                stamp = f"{about.st_size}/{about.st_mtime_ns}/{about.st_ctime_ns}"
                yield ImageFile((*parts, entry.name), stamp)
            elif others is not None:
                others[as_text(suffix) or "no suffix"] += 1

    if not root.is_dir():
        raise InputError(f"{root} is not a folder" if root.exists() else f"{root} does not exist")
    if not (images := list(walk(str(root), (), set()))):
        raise InputError(f"{root} holds no images")
    return images


@dataclass(frozen=True)
class Listing:
    """A class and a split for each file. `unlabelled` images lie in no class's folder."""

    files: list[ImageFile]
    classes: list[str]
    splits: list[str]
    unlabelled: list[ImageFile]


def _folders_at(images: list[ImageFile], depth: int) -> set[str]:
    return {image.parts[depth] for image in images if len(image.parts) > depth + 1}


def _is_split(root: Path, images: list[ImageFile], depth: int) -> bool:
    """Whether the folders at `depth` are splits. `train` beside `bus` and `car` is a class."""
    inner: dict[str, set[str]] = {folder: set() for folder in _folders_at(images, depth)}
    for image in images:
        if len(image.parts) > depth + 2:
            inner[image.parts[depth]].add(image.parts[depth + 1])
    others = sorted(folder for folder in inner if folder.lower() not in SPLITS)
    if not others:
        return any(inner.values())
    splits = sorted(folder for folder in set(inner) - set(others) if len(inner[folder]) > 1)
    if len(splits) > 1 or (splits and len(others) <= 2):
        raise InputError(
            f"in {root}, {splits[0]} looks like a split, but {as_text(others[0])} beside it is not "
            "called train, val or test: rename one of them, or move it out"
        )
    return False


def list_labelled(root: Path, images: list[ImageFile]) -> Listing:
    depth = 0
    # An unpacked archive often wraps everything in one more folder.
    while len(_folders_at(images, depth)) == 1 and _folders_at(images, depth + 1):
        depth += 1
    is_split = _is_split(root, images, depth)
    class_depth = depth + is_split
    files = [image for image in images if len(image.parts) > class_depth + 1]
    if not files:
        raise InputError(f"{root} has images but no classes: put each class in a subfolder")
    names = {folder: as_text(folder) for folder in _folders_at(files, class_depth)}
    return Listing(
        files,
        [names[image.parts[class_depth]] for image in files],
        [SPLITS[image.parts[depth].lower()] if is_split else "train" for image in files],
        [image for image in images if len(image.parts) <= class_depth + 1],
    )
