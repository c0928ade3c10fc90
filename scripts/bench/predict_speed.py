"""`evo-nas predict` against a plain Pillow and onnxruntime loop, on 12-megapixel JPEGs.

    python scripts/bench/predict_speed.py RUN [--photos FOLDER] [--counts 200 800]

RUN holds a model.pt and its model.onnx. Each time is of a whole process, with its imports.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

PLAIN = """
import sys
from pathlib import Path
import numpy as np, onnxruntime
from PIL import Image

session = onnxruntime.InferenceSession(sys.argv[1])
channels, height, width = session.get_inputs()[0].shape[1:]
for path in sorted(Path(sys.argv[2]).iterdir()):
    image = Image.open(path).convert("RGB" if channels == 3 else "L")
    pixels = np.atleast_3d(image.resize((width, height), Image.Resampling.BILINEAR))
    images = pixels.transpose(2, 0, 1)[None].astype(np.float32) / 255
    print(path, session.run(None, {"images": images})[0].argmax())
"""
MAKE = f"import runpy, sys; runpy.run_path({__file__!r})['make_photos'](sys.argv[1])"


def make_photos(folder: str) -> None:
    """Shapes, detail and grain, which come to about 3 MB a file, as a phone's do."""
    random = np.random.default_rng(0)
    for number in range(4):
        pixels = random.normal(128, 3, (3000, 4000, 1)).astype(np.float32)
        for side, strength in ((8, 0.6), (100, 0.2), (1000, 0.1)):
            coarse = Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8))
            layer = np.asarray(coarse.resize((4000, 3000), Image.Resampling.BICUBIC), np.float32)
            pixels = pixels + strength * (layer - 128)
        photo = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        photo.save(Path(folder, f"{number}.jpg"), quality=90)


def measured(*arguments: object) -> tuple[float, float, float]:
    """Seconds on the clock, CPU seconds and the peak memory in MB."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--photos", type=Path, help="your own JPEGs, in place of made-up ones")
    parser.add_argument("--counts", type=int, nargs="+", default=[200, 800])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.photos is None:
            # A child's peak memory starts from its parent's, so this one must stay small.
            measured("-c", MAKE, scratch)
        photos = sorted((options.photos or Path(scratch)).glob("*.jp*g", case_sensitive=False))
        print(f"{np.mean([path.stat().st_size for path in photos]) / 1e6:.1f} MB a file")
        for count in options.counts:
            (folder := Path(scratch, str(count))).mkdir()
            for number in range(count):
                (folder / f"{number}.jpg").symlink_to(photos[number % len(photos)].absolute())
            settings = f"model={options.run}", f"input={folder}", f"out={folder}_labels"
            results = {
                "plain loop": measured("-c", PLAIN, options.run / "model.onnx", folder),
                "predict": measured("-m", "evo_nas", "predict", *settings, "progress=false"),
            }
            for name, (wall, cpu, memory) in results.items():
                print(f"{count} photos, {name}: {wall:.1f} s, {cpu:.1f} CPU s, {memory:.0f} MB")
            print(f"{results['plain loop'][0] / results['predict'][0]:.2f} times as fast")


if __name__ == "__main__":
    main()
