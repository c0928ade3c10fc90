"""From a folder to a listing."""

import math
import statistics
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evo_nas.data.copies import copy_groups, key_of
from evo_nas.data.folder.cache import Decoded, Recipe, load_decoded, remembered
from evo_nas.data.folder.decode import Size, report_unreadable, upright_size, writable
from evo_nas.data.folder.labelling import Labelling, label_files
from evo_nas.data.folder.masks import refuse_masks
from evo_nas.data.folder.scan import ImageFile
from evo_nas.data.listing import Listing
from evo_nas.errors import InputError

_SIZE_STEP = 8
_FILES_FOR_SIZE = 200


@dataclass(frozen=True)
class Folder:
    """Without a `size`, images are reduced to the area of a square of this `side`."""

    root: Path
    cache: Path
    size: Size | None = None
    side: int = 128
    skip_unreadable: bool = False
    progress: bool = True

    def choose_size(self, files: list[ImageFile], version: int) -> Size:
        """The median size, reduced at its own aspect."""
        sample = (f"{self.root}/{f.relative}" for f in files[:: -(-len(files) // _FILES_FOR_SIZE)])
        sizes = [size for path in sample if (size := upright_size(path, version))]
        height, width = map(statistics.median_low, zip(*sizes or [(1, 1)], strict=True))
        scale = min(1, self.side / math.sqrt(height * width))
        if scale == 1 and sizes.count((height, width)) >= len(sizes) / 2:
            return height, width
        # Rounded, so that a few more files seldom change it.
        height, width = (max(1, round(side * scale / _SIZE_STEP)) for side in (height, width))
        return height * _SIZE_STEP, width * _SIZE_STEP

    def decode(
        self, files: list[ImageFile], recipe: Recipe | None, deciding: np.ndarray
    ) -> Decoded:
        """The `deciding` files choose the size and, unless there is a `recipe`, all else."""
        version = recipe[1].version if recipe else 2
        size = self.size or self.choose_size([files[row] for row in deciding], version)
        decoded = load_decoded(self.root, files, size, self.cache, recipe, deciding, self.progress)
        paths = {f"{self.root}/{files[row].relative}": why for row, why in decoded.failures.items()}
        report_unreadable(paths, self.skip_unreadable, "data.skip_unreadable")
        if len(paths) == len(files):
            raise InputError("no image could be read")
        return decoded


def list_folder(
    folder: Folder,
    labelling: Labelling,
    *,
    supervised: bool = True,
    near_copies: bool = True,
    recipe: Recipe | None = None,
    scoring: bool = False,
) -> Listing:
    """With a trained model's `recipe`, every image is listed, and prepared as that model's were.

    For `scoring` that model, masks are refused and copies are found as for training.
    """
    found = label_files(folder.root, labelling, need_labels=supervised, training=recipe is None)
    files, entries = list(found), list(found.values())
    given = np.array([entry.split for entry in entries])
    deciding = np.flatnonzero((given != "test") | (given == "test").all())
    decoded = folder.decode(files, recipe, deciding)
    if (scoring or not recipe) and not (labelling.include or labelling.labels):
        refuse_masks(folder.root, files, decoded.facts)

    rows = np.flatnonzero(decoded.facts["readable"])
    facts, entries = decoded.facts[rows], [entries[row] for row in rows]
    classes = sorted({entry.label for entry in entries if entry.label})
    if supervised and len(classes) < 2:
        raise InputError("at least two classes must have images that can be read")
    index_of: dict[str | None, int] = {name: index for index, name in enumerate(classes)}
    labels = np.array([index_of.get(entry.label, -1) for entry in entries])
    copies = facts["key"]
    if near_copies:
        kinds = labels + 1 if scoring else labels * supervised
        copies = remembered(decoded, copy_groups, copies, facts["fingerprint"], kinds)
    groups = [
        key_of(entry.group.encode()) if entry.group else copy
        for entry, copy in zip(entries, copies.tolist(), strict=True)
    ]
    return Listing(
        decoded.pixels,
        rows,
        labels,
        classes,
        given[rows],
        copies,
        np.array(groups, np.uint64),
        facts["fingerprint"],
        facts["checksum"],
        decoded.preparation,
        names=[writable(files[row].relative) for row in rows],
    )
