"""Every command and its Python function, on a usual input and on ten times that, with peak memory.

Each is run in a process of its own. A function's time leaves out the imports; a command's is whole.
The shapes are ones that nothing was tuned to.
"""

import argparse
import contextlib
import importlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image

QUIET = ["trainer.enable_progress_bar=false"]
NETWORK = ["network.channels=12", "recipe.batch_size=48", "trainer.max_epochs=1", *QUIET]
SEARCH = [
    *("supernet.channels=12", "trainer.limit_train_batches=null", "ga.finalists=2"),
    *("ga.population_size=6", "ga.generation_size=6", "ga.baselines=6"),
]


def make_inputs(scale: int) -> None:
    random, count = np.random.default_rng(0), 500 * scale
    images, labels = random.integers(256, size=(count, 22, 26, 3), dtype="u1"), np.arange(count) % 7
    np.savez("images.npz", x_train=images, y_train=labels)
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{label}/{number}.png")
    table = pd.DataFrame(random.random((2 * count, 9))).add_prefix("x")
    table.assign(label=np.arange(2 * count) % 3).to_csv("table.csv", index=False)


def commands(scale: int, out: str) -> dict[str, list[str]]:
    arrays, cells = (
        ["data=npz", "data.path=images.npz"],
        f"architecture={out}/search/architecture.json",
    )
    table = ["data=table", "data.path=table.csv", "data.target=label", "progress=false"]
    return {
        "search": [*arrays, *NETWORK, *SEARCH],
        "retrain": [*arrays, cells, *NETWORK],
        "compare": [*arrays, cells, *NETWORK, "randoms=2"],
        "run": ["data=folder", "data.path=photos", f"data.cache={out}/cache", *NETWORK, *SEARCH],
        "export": [f"model={out}/retrain"],
        "predict": [f"model={out}/retrain", "input=photos", "progress=false"],
        "evolve": [*table, "max_generations=100"],
        "features": [*arrays, "progress=false", f"edl.steps_per_epoch={20 * scale}"],
    }


def call_function(name: str, arguments: list[str]) -> None:
    """The stage's function, with the settings that the command would give it."""
    from evo_nas import cli

    function, configs = getattr(importlib.import_module(f"evo_nas.stages.{name}"), name), []
    with mock.patch.object(cli, "_run_stage", lambda _, config, __: configs.append(config)):
        cli.main([name, *arguments])
    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        function(configs[0])
    print(time.perf_counter() - started)


def measure(command: list[str], timed_inside: bool) -> str:
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE) as job:
        assert job.stdout
        output = job.stdout.read()
        _, status, usage = os.wait4(job.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    seconds = float(output) if timed_inside else time.perf_counter() - started
    return f"{seconds:.1f} s, {usage.ru_maxrss / 2**20:.2f} GiB"


def share_of_other_work(arguments: list[str]) -> None:
    """Of the function's time: all but training steps and scoring, the final round's included."""
    from evo_nas.search import callback, race
    from evo_nas.stages import search_finish
    from evo_nas.training.module import TrainingModule

    useful: list[float] = []

    def timed(owner: object, name: str) -> None:
        function = getattr(owner, name)

        def wrapper(*args: object) -> object:
            started = time.perf_counter()
            result = function(*args)
            useful.append(time.perf_counter() - started)
            return result

        setattr(owner, name, wrapper)

    timed(callback, "score_children")
    timed(search_finish, "score_children")
    timed(race.Runner, "train")
    end = TrainingModule.on_train_epoch_end
    with (
        mock.patch.object(
            TrainingModule, "on_train_epoch_end", lambda m: useful.append(m.epoch_seconds) or end(m)
        ),
        contextlib.redirect_stdout(output := io.StringIO()),
    ):
        call_function("search", arguments)
    seconds = float(output.getvalue())
    print(f"Outside steps and scoring: {1 - sum(useful) / seconds:.1%} of {seconds:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--function", help=argparse.SUPPRESS)
    parser.add_argument("--share", nargs="+", metavar="SETTING", help="only this, for one search")
    options = parser.parse_args()
    if options.function:
        return call_function(*json.loads(options.function))
    if options.share:
        return share_of_other_work(options.share)
    rows: dict[str, list[str]] = {}
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            make_inputs(scale)
            for way in ("command", "function"):
                for name, settings in commands(scale, way).items():
                    settings = [*settings, f"out={way}/{name}"]
                    command = ["-m", "evo_nas", name, *settings]
                    if way == "function":
                        command = [__file__, "--function", json.dumps([name, settings])]
                    rows.setdefault(name, []).append(measure(command, way == "function"))
    print("| | Command | Function | Command, 10x | Function, 10x |\n" + "|---" * 5 + "|")
    for name, cells in rows.items():
        print(f"| `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
