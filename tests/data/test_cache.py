import errno
import gc
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from evo_nas.config.schema import DataConfig
from evo_nas.data.folder import cache, cache_upkeep
from evo_nas.stages.images import load_splits


def load(root="photos", **options):
    return load_splits(DataConfig("folder", root, **options), progress=False)


def pixels(splits):
    return np.array(splits.train.pixels.array)


def cached(pattern):
    return sorted(Path(".cache").absolute().rglob(pattern))


@pytest.fixture
def decoded(photos, monkeypatch):
    """The files that are decoded once the cache is warm."""
    photos()
    load()
    paths, examine = [], cache.examine_all
    monkeypatch.setattr(
        cache, "examine_all", lambda new, *how: paths.extend(new) or examine(new, *how)
    )
    return paths


def test_only_what_has_changed_is_decoded(decoded):
    load()
    Image.new("RGB", (10, 6), "white").save("photos/red/0.png")
    Path("photos/red/3.png").unlink()
    changed = pixels(load())
    assert decoded == ["photos/red/0.png"]
    assert np.array_equal(changed, pixels(load(cache="elsewhere")))


@pytest.mark.parametrize("pattern", ["*.pixels", "index.npz", "copy_groups.npz"])
@pytest.mark.parametrize(
    "damage",
    [lambda old: bytes(len(old)), lambda old: old[:500], lambda old: old[:600] + b"xy" + old[602:]],
)
def test_damage_is_noticed_and_mended(pattern, damage, photos):
    photos()
    clean = load(cache="elsewhere")
    load()
    (path,) = cached(pattern)
    path.write_bytes(damage(path.read_bytes()))
    mended = load()
    assert np.array_equal(pixels(mended), pixels(clean)) and mended.identity() == clean.identity()


def test_a_read_only_cache_serves_and_is_left_alone(decoded, monkeypatch):
    before, files, open_ = pixels(load()), cached("*.npz") + cached("*.pixels"), os.open

    # Permissions would not bind the superuser, as whom tests may run.
    def read_only(path, flags, *arguments, **options):
        if ".cache" in str(path) and flags & (os.O_WRONLY | os.O_RDWR):
            raise OSError(errno.EROFS, "Read-only file system")
        return open_(path, flags, *arguments, **options)

    monkeypatch.setattr(os, "open", read_only)
    assert np.array_equal(pixels(load()), before) and not decoded
    Image.new("RGB", (10, 6), "white").save("photos/red/new.png")
    assert np.array_equal(pixels(load())[:90], before) and decoded == ["photos/red/new.png"]
    assert cached("*.npz") + cached("*.pixels") == files


def test_a_cache_that_cannot_be_made_is_done_without(photos):
    photos()
    Path("file").touch()
    assert load(cache="file/cache").identity() == load().identity()


def test_pixels_in_use_stay_until_their_run_is_over(photos):
    photos()
    running = load()
    Path("photos/red/0.png").unlink()
    load()
    assert len(cached("*.pixels")) == 2 and len(pixels(running)) == 90
    del running
    gc.collect()
    load()
    assert len(cached("*.pixels")) == 1


def test_old_entries_go_and_then_the_least_recent_of_too_many(photos, monkeypatch):
    photos()
    old, running, recent = load(size="4").train.pixels.path, load(size="5"), load(size="7")
    kept, recent = running.train.pixels.path, recent.train.pixels.path
    for path in (old, kept):
        os.utime(path.parent, (0, 0))
    load()
    assert not old.parent.exists() and kept.exists() and recent.exists()
    monkeypatch.setattr(cache_upkeep, "_MOST_BYTES", 1)
    assert sorted([load().train.pixels.path, kept]) == cached("*.pixels")
