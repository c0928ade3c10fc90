"""Decoded images on disk. Only files that are new, changed or damaged there are decoded again."""

import json
import math
import os
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from evo_nas import storage
from evo_nas.data.copies import key_of
from evo_nas.data.folder.cache_upkeep import evict, lease, tidy, workplace
from evo_nas.data.folder.decode import Size
from evo_nas.data.folder.facts import FACTS, choose_preparation, examine_all
from evo_nas.data.folder.scan import ImageFile
from evo_nas.data.images import PixelFile
from evo_nas.data.preparation import Preparation
from evo_nas.watching import progress_bar

# Raise this when files would give other pixels, facts or groups than before.
_DECODER_VERSION = 2
_FILES_FOR_A_GUESS = 4

type Recipe = tuple[int, Preparation]


@dataclass(frozen=True)
class Decoded:
    """A row for each file. An unreadable file has a blank row, and its reason in `failures`."""

    pixels: PixelFile
    preparation: Preparation
    stamps: list[str]
    facts: np.ndarray
    failures: dict[int, str] = field(default_factory=dict)

    @property
    def recipe(self) -> Recipe:
        return self.pixels.shape[3], self.preparation


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Nothing if the file is absent, or fails the archive's own checksums."""
    with suppress(Exception), path.open("rb") as file, np.load(file) as archive:
        return dict(archive)
    return {}


def _save_arrays(path: Path, **arrays: Any) -> None:
    with storage.replacing(path) as file:
        np.savez(file, **arrays)


def _read_entry(entry: Path, size: Size) -> Decoded | None:
    """Rows that fail their checksums are marked unreadable, and so are decoded again."""
    with suppress(OSError, KeyError):
        index = _load_arrays(entry / "index.npz")
        about, facts = json.loads(index["about"].tobytes()), index["facts"]
        pixels = PixelFile(entry / about["pixels"], (len(facts), *size, about["channels"]))
        row = math.prod(pixels.shape[1:])
        with pixels.path.open("rb") as file:
            facts["readable"] &= facts["checksum"] == [zlib.crc32(file.read(row)) for _ in facts]
        span = about["wide_range"] and tuple(about["wide_range"])
        return Decoded(pixels, Preparation(about["version"], span), about["stamps"], facts)
    return None


def _write_index(decoded: Decoded) -> None:
    pixels = decoded.pixels
    about = {"pixels": pixels.path.name, "channels": pixels.shape[3], "stamps": decoded.stamps}
    text = np.frombuffer(json.dumps(about | vars(decoded.preparation)).encode(), np.uint8)
    _save_arrays(pixels.path.with_name("index.npz"), about=text, facts=decoded.facts)


def _reusable(old: Decoded | None, recipe: Recipe) -> dict[str, int]:
    if old is None or old.recipe[0] != recipe[0]:
        return {}
    good = old.facts["readable"] & ~(old.facts["wide"] & (old.preparation != recipe[1]))
    return {old.stamps[row]: row for row in np.flatnonzero(good).tolist()}


def _updated(
    old: Decoded | None,
    recipe: Recipe,
    *,
    paths: list[str],
    stamps: list[str],
    size: Size,
    folder: Path,
    progress: bool,
) -> Decoded:
    known, (channels, preparation) = _reusable(old, recipe), recipe
    missing = [row for row, stamp in enumerate(stamps) if stamp not in known]
    examined = examine_all([paths[row] for row in missing], (channels, *size), preparation)
    with ExitStack() as stack:
        results: Iterator[Any] = stack.enter_context(closing(examined))
        if old and (old.stamps, old.recipe) == (stamps, recipe):
            # A failure may have been a passing one, so files that failed before are tried again.
            reasons = []
            for result in results:
                reasons.append(result)
                if not isinstance(result, str):
                    break
            else:
                if old.pixels.path.stat().st_size == math.prod(old.pixels.shape):
                    return replace(old, failures=dict(zip(missing, reasons, strict=True)))
            results = chain(reasons, results)

        # A new name each time, since another run may be reading the old file.
        pixels = PixelFile(folder / f"{uuid.uuid4().hex}.pixels", (len(stamps), *size, channels))
        new = Decoded(pixels, preparation, stamps, np.zeros(len(stamps), FACTS))
        length = math.prod(pixels.shape[1:])
        source = stack.enter_context(old.pixels.path.open("rb")) if old else None
        file = stack.enter_context(storage.replacing(pixels.path))
        shown = progress and bool(missing)
        bar = stack.enter_context(progress_bar("decoding", len(missing), 0, shown))
        for row, stamp in enumerate(stamps):
            if old and source and stamp in known:
                source.seek(known[stamp] * length)
                content, new.facts[row] = source.read(length), old.facts[known[stamp]]
            elif isinstance(result := next(results), str):
                content, new.failures[row] = bytes(length), result
            else:
                content, new.facts[row] = result
            bar.update(stamp not in known)
            file.write(content)
    _write_index(new)
    return new


def _guess(paths: list[str]) -> Recipe:
    sample = paths[:: -(-len(paths) // _FILES_FOR_A_GUESS)]
    results = examine_all(sample, (3, 128, 128), Preparation(2))
    return choose_preparation(np.array([r[1] for r in results if not isinstance(r, str)], FACTS))


def load_decoded(
    root: Path,
    files: list[ImageFile],
    size: Size,
    cache: Path,
    recipe: Recipe | None,
    deciding: np.ndarray,
    progress: bool,
) -> Decoded:
    """Without a `recipe`, the channels and preparation are those that suit the `deciding` files."""
    name = key_of(os.fsencode(f"{root.resolve()}/{size}/{recipe}/{_DECODER_VERSION}"))
    entry = cache.absolute() / f"{name:016x}"
    paths = [f"{root}/{file.relative}" for file in files]
    stamps = [f"{file.relative}/{file.stamp}" for file in files]
    with workplace(entry) as folder:
        update = partial(
            _updated, paths=paths, stamps=stamps, size=size, folder=folder, progress=progress
        )
        old = _read_entry(entry, size)
        decoded = update(old, recipe or (old.recipe if old else _guess(paths)))
        if not recipe and (best := choose_preparation(decoded.facts[deciding])) != decoded.recipe:
            decoded = update(decoded, best)
        pixels = replace(decoded.pixels, lease=lease(decoded.pixels.path))
        tidy(folder, keep=pixels.path)
    evict(cache)
    return replace(decoded, pixels=pixels)


def remembered(decoded: Decoded, work: Callable[..., np.ndarray], *inputs: Any) -> np.ndarray:
    """`work(*inputs)`, kept beside the pixels for as long as its arrays are the same."""
    digest = np.array([key_of(np.ascontiguousarray(array)) for array in inputs], np.uint64)
    path = decoded.pixels.path.with_name(f"{work.__name__}.npz")
    with workplace(path.parent) as folder:
        if not np.array_equal((saved := _load_arrays(path)).get("digest", []), digest):
            saved = {"digest": digest, "result": work(*inputs)}
            _save_arrays(folder / path.name, **saved)
    return saved["result"]
