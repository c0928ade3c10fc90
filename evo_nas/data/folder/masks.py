"""Segmentation masks among a folder's photos."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from evo_nas.data.fingerprints import directions
from evo_nas.data.folder.decode import as_list
from evo_nas.data.folder.scan import ImageFile, as_text, matching, shown, suffix_of
from evo_nas.errors import InputError, counted

_MASK_WORD = re.compile(
    r"(?<![a-z])(?:masks?|gt|ground.?truths?|labels?|annotations?|annot?|seg|segmentations?|trimaps?)"
    r"(?![a-z])"
)
# A drawing saved both as PNG and as JPEG is flat in only one of them.
_TWINS = 0.97
_NAMED = 5


def _stem(file: ImageFile) -> str:
    name = as_text(file.parts[-1]).lower()
    return name.removesuffix(suffix_of(name))


def _mask_words(file: ImageFile) -> set[str]:
    return set(_MASK_WORD.findall(file.relative.lower()))


def _bare(stem: str) -> str:
    """Without what a photo's name and its mask's may differ in."""
    stem = _MASK_WORD.sub("", re.sub(r"(?<=\d.mask)_\d+$", "", stem))
    return re.sub(r"[\W_]+|(?<![a-z])(image|img|rgb|photo)(?![a-z])", "", stem)


def _photo_stems(stem: str) -> Iterator[str]:
    """Its own, and that less a word or two at either end."""
    yield stem
    for ending in (r"[\W_]*[a-z]+$", r"([\W_]+[a-z]+){2}$", r"^[a-z]+[\W_]+"):
        yield re.sub(ending, "", stem)


def _called_masks(files: list[ImageFile]) -> set[int]:
    """7_mask.png beside 7.jpg, whatever the two look like."""
    stems = [(file.parts[:-1], _stem(file)) for file in files]
    called = {row for row, (_, stem) in enumerate(stems) if _MASK_WORD.search(stem)}
    folders = {stems[row][0] for row in called}
    photos = {
        (folder, _bare(stem))
        for row, (folder, stem) in enumerate(stems)
        if folder in folders and row not in called
    }
    return {row for row in called if (stems[row][0], _bare(stems[row][1])) in photos}


def _flat_masks(files: list[ImageFile], facts: np.ndarray) -> Iterator[int]:
    """Flat images named after a photo: beside it, or anywhere if their path calls them masks."""
    beside, anywhere = defaultdict(list), defaultdict(list)
    for row in np.flatnonzero(facts["readable"] & ~facts["flat"] & facts["flat"].any()).tolist():
        beside[files[row].parts[:-1], _stem(files[row])].append(row)
        anywhere[_bare(_stem(files[row]))].append(row)
    for row in np.flatnonzero(facts["flat"]).tolist():
        file, stem = files[row], _stem(files[row])
        photos = [photo for name in _photo_stems(stem) for photo in beside[file.parts[:-1], name]]
        if words := _mask_words(file):
            # Where photos have the word too, as under seg_train, it says nothing.
            namesakes = (
                photo for photo in anywhere[_bare(stem)] if words - _mask_words(files[photo])
            )
            photos += islice(namesakes, 1)
        if photos:
            vectors = directions(facts["fingerprint"][[row, *photos]])
            if (vectors[1:] @ vectors[0]).max() < _TWINS:
                yield row


def _glob_for(masks: list[ImageFile], files: list[ImageFile]) -> str:
    """One that takes in all the masks and the fewest others, from the first mask's path."""
    *folders, name = masks[0].parts
    words = (f"*{name[found.start() :]}" for found in re.finditer(r"[\W_]", name))
    leads = (f"{name[: found.end()]}*" for found in re.finditer(r"[\W_]", name))
    fitting = {
        glob: len(found)
        for glob in (*words, *leads, *folders)
        if set(masks) <= (found := matching(files, glob)) and len(found) < len(files)
    }
    return min(fitting, key=fitting.__getitem__, default="GLOB")


def refuse_masks(root: Path, files: list[ImageFile], facts: np.ndarray) -> None:
    if masks := [files[row] for row in sorted({*_called_masks(files), *_flat_masks(files, facts)})]:
        more = ["..."] * (len(masks) > _NAMED)
        raise InputError(
            f"{shown(root)} has {counted(len(masks), 'mask')} among its photos: leave them out "
            f"with {shlex.quote('data.exclude=' + shown(_glob_for(masks, files)))}, or say with "
            "data.include=GLOB which files to train on:"
            f"{as_list([*(as_text(file.relative) for file in masks[:_NAMED]), *more])}"
        )
