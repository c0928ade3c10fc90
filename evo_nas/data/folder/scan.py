"""Which files in a folder are images, and which of those count."""

import glob
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from evo_nas.data.folder.decode import SUFFIXES, upright_size, writable
from evo_nas.errors import InputError, printable

# What archivers, network drives and Windows leave behind. Each can hold copies of the images.
_HIDDEN = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_OUR_FIGURES = ("filters.png", "reconstructions.png")


class ImageFile(NamedTuple):
    """`parts` lead from the root to the file, and `stamp` changes whenever the file does."""

    parts: tuple[str, ...]
    stamp: str

    @property
    def relative(self) -> str:
        return "/".join(self.parts)


def as_text(name: str) -> str:
    """One spelling for what macOS and other systems store differently, and valid in any output."""
    return name if name.isascii() else unicodedata.normalize("NFC", writable(name))


def shown(name: object) -> str:
    return printable(as_text(str(name)))


def suffix_of(name: str) -> str:
    _, dot, ending = name.rpartition(".")
    return dot and f".{ending.lower()}"


def find_images(
    root: Path, others: Counter[str] | None = None, ours_too: bool = False
) -> list[ImageFile]:
    """Every image below `root`, in name order. `others` counts the other files by suffix."""

    def walk(folder: str, parts: tuple[str, ...], above: set[str]) -> Iterator[ImageFile]:
        if (real := os.path.realpath(folder)) in above:
            return
        entries = sorted(os.scandir(folder), key=lambda entry: as_text(entry.name))
        is_run = not ours_too and {"plan.json", "config.yaml"} <= {entry.name for entry in entries}
        for entry in entries:
            name, suffix = entry.name, suffix_of(entry.name)
            if name.startswith(".") or name in _HIDDEN or (is_run and name in _OUR_FIGURES):
                continue
            if entry.is_dir():
                yield from walk(entry.path, (*parts, name), above | {real})
            elif suffix in SUFFIXES or (not suffix and upright_size(entry.path)):
                # A link to nothing is kept, so that it is named among the unreadable.
                about = entry.stat(follow_symlinks=entry.is_file())
                stamp = f"{about.st_size}/{about.st_mtime_ns}/{about.st_ctime_ns}"
                yield ImageFile((*parts, name), stamp)
            elif others is not None:
                others[shown(suffix) or "no suffix"] += 1

    if not root.is_dir():
        raise InputError(
            f"{shown(root)} {'is not a folder' if root.exists() else 'does not exist'}"
        )
    if not (images := list(walk(str(root), (), set()))):
        raise InputError(f"{shown(root)} holds no images")
    return images


def matching(files: list[ImageFile], globs: str) -> set[ImageFile]:
    """Each of the `globs`, between commas, may name a file or a folder at any depth."""
    patterns = [
        as_text(one).strip().replace("\\", "/").removeprefix("./").strip("/")
        for one in {globs, *globs.split(",")}
    ]
    expressions = (
        glob.translate(f"**/{pattern}{below}", recursive=True, include_hidden=True, seps="/")
        for pattern in filter(None, patterns)
        for below in ("", "/**")
    )
    expression = re.compile("|".join(expressions) or "$", re.IGNORECASE)
    return {file for file in files if expression.match(as_text(file.relative))}


def select(files: list[ImageFile], include: str | None, exclude: str | None) -> list[ImageFile]:
    for name, globs in (("include", include), ("exclude", exclude)):
        if globs is None:
            continue
        found, before = matching(files, globs), files
        files = [file for file in before if (file in found) == (name == "include")]
        print(f"data.{name} keeps {len(files):,} of {len(before):,} images.")
        if not files:
            example = shown(before[0].relative)
            raise InputError(f"data.{name}={shown(globs)} leaves no images; one is {example}")
    return files
