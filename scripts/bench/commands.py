"""Every command and its Python function, on a usual input and on ten times that, with peak memory.

Each runs in a process of its own. A command's time is whole, and a function's leaves out the
imports. The shapes are ones that no kernel was tuned to, and the epochs are fixed, so that the
work follows the data.
"""

import argparse
import contextlib
import importlib
import io
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from timing import in_new_process, peak_gigabytes, seconds_of

from evo_nas.config import saved
from evo_nas.config.commands import COMMANDS

IMAGES, ROWS, SHAPE, CLASSES = 2_000, 5_000, (22, 26, 3), 7
ARRAYS = {"data.name": "npz", "data.path": "images.npz"}
TRAINING = {"recipe.batch_size": 48, "trainer.max_epochs": 2, "trainer.enable_progress_bar": False}
RETRAINING = {**ARRAYS, **TRAINING, "architecture": "architecture.json"}
SEARCH = {"network.channels": 12, "ga.finalists": 2, "ga.baselines": 6}
TABLE = {"data.name": "table", "data.path": "table.csv", "data.target": "label", "progress": False}
SETTINGS: dict[str, dict[str, Any]] = {
    "run": {
        "data.name": "folder",
        "data.path": "photos",
        "space.name": "enas",
        **TRAINING,
        **SEARCH,
    },
    "search": {**ARRAYS, **TRAINING, **SEARCH, "trainer.limit_train_batches": 10_000},
    "retrain": RETRAINING,
    "compare": {**RETRAINING, "trainer.max_epochs": 1, "randoms": 2},
    "export": {"model": "exported.pt"},
    "predict": {"model": "model.pt", "input": "photos", "progress": False},
    "evolve": {**TABLE, "max_generations": 200},
    "features": {**ARRAYS, "progress": False, "edl.steps_per_epoch": None},
}


def make_inputs(scale: int) -> None:
    """The model to export grows in parameters, and everything else in rows."""
    from retrain_speed import Enas, random_network

    from evo_nas.training.acceleration import precompile
    from evo_nas.training.classifier import Classifier

    random, count = np.random.default_rng(0), IMAGES * scale
    images, labels = (
        random.integers(256, size=(count, *SHAPE), dtype="u1"),
        np.arange(count) % CLASSES,
    )
    np.savez("images.npz", x_train=images, y_train=labels)
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{label}/{number}.png")
    table = pd.DataFrame(random.random((ROWS * scale, 13))).add_prefix("x")
    table.assign(label=table.index % 3).to_csv("table.csv", index=False)

    architecture = random_network(Enas(), 12, 1, 24).adapted_to((3, *SHAPE[:2]), CLASSES)
    architecture.save(Path("architecture.json"))
    for name, channels in (("exported.pt", round(36 * scale**0.5)), ("model.pt", 12)):
        network = architecture.resized(channels=channels).build()
        Classifier(network, [*map(str, range(CLASSES))], (0, 255)).save(Path(name))
    # Kernels are compiled once for a machine, which is not what is timed here.
    precompile()


def as_function(name: str, settings: dict[str, Any]) -> tuple[float, float]:
    """The stage itself, which is what `evo_nas.api` calls."""
    function = getattr(importlib.import_module(f"evo_nas.stages.{name}"), name)
    with contextlib.redirect_stdout(io.StringIO()):
        seconds = seconds_of(partial(function, saved.build(COMMANDS[name].schema, settings)))
    return seconds, peak_gigabytes()


def as_command(name: str, settings: dict[str, Any]) -> tuple[float, float]:
    words = (
        f"{key.removesuffix('.name')}={'null' if v is None else v}" for key, v in settings.items()
    )
    started = time.perf_counter()
    job = subprocess.Popen(
        [sys.executable, "-m", "evo_nas", name, *words], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(job.pid, 0)
    if status:
        sys.exit(f"{job.args} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    cells: dict[str, list[str]] = {name: [] for name in parser.parse_args().only}
    ways = {"command": as_command, "function": partial(in_new_process, "default", as_function)}
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            in_new_process("default", make_inputs, scale)
            for name in cells:
                for way, measure in ways.items():
                    cache = {"data.cache": f"{way}/cache"} if name == "run" else {}
                    settings = {**SETTINGS[name], **cache, "out": f"{way}/{name}"}
                    cells[name].append("{:.1f} s, {:.2f} GiB".format(*measure(name, settings)))
    print("| | Command | Function | Command, 10x | Function, 10x |\n" + "|---" * 5 + "|")
    for name, row in cells.items():
        print(f"| `{name}` | {' | '.join(row)} |")


if __name__ == "__main__":
    main()
