"""Loading a folder: camera-sized JPEGs beside torchvision's ImageFolder, and many from the cache.

The photos are made here: smooth shapes with grain, at about a camera's file size.
"""

import argparse
import io
import statistics
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from timing import seconds_of
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from evo_nas.config.schema import DataConfig
from evo_nas.stages.images import load_splits

CLASSES = 4


def jpeg(random: np.random.Generator, width: int, height: int) -> bytes:
    shapes = Image.fromarray(random.integers(256, size=(height // 24, width // 24, 3), dtype="u1"))
    smooth = np.asarray(shapes.resize((width, height), Image.Resampling.BICUBIC))
    grainy = smooth + random.integers(-5, 6, (height, width, 1), dtype="i2")
    Image.fromarray(grainy.clip(0, 255).astype("u1")).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def fill(root: Path, count: int, distinct: int, size: tuple[int, int]) -> float:
    """Returns the mean size of a file, in bytes."""
    random = np.random.default_rng(0)
    files = [jpeg(random, *size) for _ in range(distinct)]
    for label in range(CLASSES):
        (root / str(label)).mkdir(parents=True)
    for number in range(count):
        (root / str(number % CLASSES) / f"{number}.jpg").write_bytes(files[number % distinct])
    return statistics.mean(map(len, files))


def load(root: Path, cache: Path) -> tuple[int, ...]:
    """With one pass over the pixels, as the peer makes."""
    splits = load_splits(DataConfig("folder", str(root), cache=str(cache)), progress=False)
    for images in (splits.train, splits.validation, splits.test):
        sum(len(chunk) for chunk in images.chunks())
    return splits.train.shape[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=128)
    parser.add_argument("--small", type=int, default=50_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        photos, small, cache = (Path(folder, name) for name in ("photos", "small", "cache"))
        megabytes = fill(photos, options.photos, 12, (4000, 3000)) / 1e6
        ours = seconds_of(lambda: load(photos, cache))
        resize = transforms.Compose([transforms.Resize(load(photos, cache)), transforms.ToTensor()])
        loader = DataLoader(datasets.ImageFolder(photos, resize), 8, num_workers=2)
        theirs = seconds_of(lambda: sum(len(labels) for _, labels in loader))
        print(
            f"{options.photos} photos of 12 megapixels and {megabytes:.1f} MB: {ours:.1f} s, "
            f"against ImageFolder's {theirs:.1f} s: {theirs / ours:.1f}x"
        )
        fill(small, options.small, 2000, (64, 64))
        first, again = (seconds_of(lambda: load(small, cache)) for _ in range(2))
        print(
            f"{options.small:,} images of 64 x 64: {first:.1f} s, and {again:.1f} s from the cache"
        )


if __name__ == "__main__":
    main()
