"""Near copies: what leaks on the magnetic tiles, what is grouped elsewhere, and what it costs.

DATA holds any of magnetic-tiles/ with magnetic-tiles-groups.csv (path,label,group), other folders
of classes, and .npz files. The look-alike parts, the videos and the 200,000 images are made here.
"""

import argparse
import contextlib
import io
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from evo_nas.config.schema import DataConfig
from evo_nas.data.arrays import list_arrays
from evo_nas.data.images import Splits
from evo_nas.stages.images import load_splits

SEEDS = range(1, 11)


def load(name: str, path: Path | None, cache: str, **options: object) -> Splits:
    with contextlib.redirect_stdout(io.StringIO()):
        data = DataConfig(name, path and str(path), cache=cache, **options)
        return load_splits(data, progress=False)


def describe(groups: np.ndarray) -> str:
    sizes = np.unique(groups, return_counts=True)[1]
    share = sizes[sizes > 1].sum() / len(groups)
    return f"{share:.1%} of {len(groups):,} grouped, at most {sizes.max()}"


def tiles(data: Path, cache: str) -> None:
    tile_of = pd.read_csv(data / "magnetic-tiles-groups.csv", index_col="path")["group"]
    leaks = []
    for seed in SEEDS:
        splits = load("folder", data / "magnetic-tiles", cache, exclude="*.png", split_seed=seed)
        of_row = tile_of[splits.names].to_numpy()
        seen = of_row[splits.train.joined(splits.validation).rows]
        leaks.append(np.isin(of_row[splits.test.rows], seen).mean())
    print(
        f"magnetic-tiles: {describe(splits.groups)}; test images with their tile in training or "
        f"validation: {np.mean(leaks):.1%} (from {min(leaks):.1%} to {max(leaks):.1%})"
    )


def moved(path: Path, cache: str, masks: str) -> None:
    """What a run without the files whose numbers end in 11, about one in a hundred, changes."""
    sides = []
    for exclude in (masks, f"*11.*,{masks}"):
        load("folder", path, cache, exclude=exclude).save(Path(cache))
        sides.append(pd.read_csv(Path(cache, "splits.csv"), index_col="path")["split"])
    share = (sides[0][sides[1].index] != sides[1]).mean()
    print(f"  without {len(sides[0]) - len(sides[1])} images, {share:.1%} of the rest change sides")


def textures(random: np.random.Generator, count: int, side: int, blur: float) -> np.ndarray:
    smooth = ndimage.gaussian_filter(
        random.standard_normal((count, side, side), "f4"), (0, blur, blur)
    )
    return smooth / smooth.std()


def grouped(random: np.random.Generator, light: np.ndarray, labels: np.ndarray) -> np.ndarray:
    grain = 2 * random.standard_normal(light.shape, "f4")
    images = (light + grain).clip(0, 255).astype(np.uint8)
    return list_arrays({"x_train": images, "y_train": labels}).groups


def made_up(random: np.random.Generator) -> None:
    part = 120 + 80 * np.tanh(2 * textures(random, 1, 64, 3)[0])
    for jitter, marks in ((0, 0), (2, 0), (0, 3), (2, 3)):
        moves = random.uniform(-jitter, jitter, (2000, 2))
        parts = np.stack([ndimage.shift(part, move, order=1, mode="nearest") for move in moves])
        groups = grouped(random, parts + marks * textures(random, 2000, 64, 1), np.arange(2000) % 2)
        print(f"one camera, {jitter} pixels of play, marks of {marks} levels: {describe(groups)}")
    scenes = 120 + 35 * textures(random, 40, 256, 3)
    for speed in (0, 1, 2, 3):
        frames = [scene[:64, at * speed :][:, :64] for scene in scenes for at in range(50)]
        video = np.arange(2000) // 50
        groups = grouped(random, np.stack(frames), video % 2)
        print(f"40 videos that pan {speed} of 64 pixels a frame: {len(set(groups))} groups")


def many(random: np.random.Generator, count: int) -> None:
    """A tenth are second exposures, moved by a pixel."""
    light, twins = 120 + 35 * textures(random, count, 33, 1.5), count // 10
    light[-twins:, 1:] = 0.7 * light[:twins, :-1]
    images = (light + 2 * random.standard_normal(light.shape, "f4")).clip(0, 255).astype(np.uint8)
    started = time.process_time()
    groups = list_arrays({"x_train": images, "y_train": np.arange(count) % 2}).groups
    print(
        f"{count:,} images: {time.process_time() - started:.1f} CPU seconds; "
        f"{np.mean(groups[:twins] == groups[-twins:]):.1%} of the twins found; {describe(groups)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--counts", type=int, nargs="*", default=[50_000, 100_000, 200_000])
    options, random = parser.parse_args(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as cache:
        print(f"digits: {describe(load('digits', None, cache).groups)}")
        for path in sorted(options.data.iterdir()):
            if path.name == "magnetic-tiles":
                tiles(options.data, cache)
            elif path.is_dir() or path.suffix == ".npz":
                started = time.process_time()
                splits = load("folder" if path.is_dir() else "npz", path, cache)
                used = len(splits.train) + len(splits.validation) + len(splits.test)
                print(
                    f"{path.name}: {describe(splits.groups)}; {len(splits.groups) - used} left "
                    f"out; loaded in {time.process_time() - started:.1f} CPU seconds"
                )
            if path.is_dir():
                moved(path, cache, "*.png" * (path.name == "magnetic-tiles"))
    made_up(random)
    for count in options.counts:
        many(random, count)


if __name__ == "__main__":
    main()
