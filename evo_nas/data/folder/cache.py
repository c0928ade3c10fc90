"""Decoded images on disk. Only files that are new or changed are decoded again."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from evo_nas import storage
from evo_nas.data.folder.decode import Size, decode_all
from evo_nas.data.folder.scan import ImageFile, as_text
from evo_nas.data.images import PixelFile
from evo_nas.errors import InputError
from evo_nas.watching import progress_bar

# Raise this when a file would decode to other pixels than before.
_DECODER_VERSION = 1


@dataclass(frozen=True)
class Decoded:
    """A row for each file. An unreadable file has a blank row, and its reason in `failures`."""

    pixels: PixelFile
    checksums: np.ndarray
    failures: dict[int, str]


def _digest(content: Any) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def _read_index(folder: Path, shape: tuple[int, ...]) -> tuple[dict[str, Any], PixelFile | None]:
    """A cache that is absent or damaged is an empty one."""
    with suppress(InputError, OSError, KeyError):
        index = storage.read_json(folder / "index.json")
        pixels = PixelFile(folder / index["pixels"], (len(index["keys"]), *shape))
        if pixels.path.stat().st_size == np.prod(pixels.shape):
            return index, pixels
    return {"keys": [], "checksums": []}, None


def load_decoded(
    root: Path, files: list[ImageFile], size: Size, cache: Path, progress: bool
) -> Decoded:
    name = _digest(os.fsencode(f"{root.resolve()}/{size}/{_DECODER_VERSION}"))
    folder, shape = cache.absolute() / name, (*size, 3)
    keys = [f"{file.relative}/{file.stamp}" for file in files]
    with FileLock(folder / ".lock"):
        index, old = _read_index(folder, shape)
        known = {key: row for row, key in enumerate(index["keys"]) if index["checksums"][row]}
        missing = [row for row, key in enumerate(keys) if key not in known]
        decoded = decode_all((f"{root}/{files[row].relative}" for row in missing), size)
        if old and keys == index["keys"]:
            # Only files that failed before are missing. A failure may have been a passing one.
            retried = list(decoded)
            if all(isinstance(result, str) for result in retried):
                return _decoded(old, index["checksums"], dict(zip(missing, retried, strict=True)))
            decoded = iter(retried)

        path = folder / f"{_digest(json.dumps([keys, missing]).encode())}.pixels"
        checksums, failures = [], {}
        shown = progress and bool(missing)
        with (
            storage.replacing(path) as file,
            progress_bar("decoding", len(missing), 0, shown) as bar,
        ):
            for row, key in enumerate(keys):
                if old and key in known:
                    picture = old.array[known[key]]
                else:
                    picture = next(decoded)
                    bar.update()
                if isinstance(picture, str):
                    failures[row], picture = picture, np.zeros(shape, np.uint8)
                file.write(picture.data)
                checksums.append("" if row in failures else _digest(picture.data))
            # Running it to its end shuts its threads down.
            next(decoded, None)
        index = {"format": 1, "pixels": path.name, "keys": keys, "checksums": checksums}
        storage.write_text(folder / "index.json", json.dumps(index))
        for stale in set(folder.glob("*.pixels*")) - {path}:
            stale.unlink()
        return _decoded(PixelFile(path, (len(keys), *shape)), checksums, failures)


def _decoded(pixels: PixelFile, checksums: list[str], failures: dict[int, Any]) -> Decoded:
    # Mapped under the lock, it stays readable even if another run then replaces the cache.
    assert len(pixels.array) == len(checksums)
    numbers = np.array([int(checksum or "0", 16) for checksum in checksums], np.uint64)
    return Decoded(pixels, numbers, failures)


def report_unreadable(failures: dict[str, str], skip: bool, setting: str) -> None:
    """`failures` maps files to reasons. `setting` is what the user would add to skip them."""
    if not failures:
        return
    lines = "".join(f"\n  {as_text(name)}: {reason}" for name, reason in failures.items())
    count = f"{len(failures)} unreadable image{'s' * (len(failures) > 1)}"
    if not skip:
        raise InputError(f"{count}; mend or remove each, or add {setting}=true:{lines}")
    print(f"Skipping {count}:{lines}")
