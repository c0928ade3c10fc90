"""EDL beside a plain DBN, PCA and scikit-learn's BernoulliRBM, as means over seeds.

Errors are squared errors of the trip up and down the whole stack, summed over pixels and averaged
over the test images.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from evo_nas import EDL
from evo_nas.data.sources import read_source
from evo_nas.data.table import read_table
from evo_nas.data.table_encoder import TableEncoder
from evo_nas.edl.phases import Phases
from evo_nas.edl.rbm import RBM
from evo_nas.seeding import generator_for

type Data = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

WIDTHS = (150, 100, 50)
NO_EVOLUTION = {"initial_nodes": 1, "mutation_steps": 0}
PLAIN = {**NO_EVOLUTION, "steps_per_epoch": None, "refine_epochs": 0, "stack_epochs": 0}
ABLATIONS = {
    "EDL": {},
    "EDL with random selection": {"selection": "random"},
    "EDL with no mutation": {"mutation_steps": 0},
    "Plain DBN with the same refinement": NO_EVOLUTION,
}
SHORTER_EPOCHS = (25, 50, 75, 100, 150, 200, 300, 400, 600)


def read_images(name: str, path: str) -> Data:
    arrays = read_source(name, path)
    train, test = (arrays[key].reshape(-1, 784) / np.float32(255) for key in ("x_train", "x_test"))
    return train, arrays["y_train"], test, arrays["y_test"]


def read_nsl_kdd(folder: Path) -> Data:
    train = read_table(folder / "nsl-kdd-train.csv.gz", target="label", drop=["difficulty"])
    encoder = TableEncoder.fit(train.features)
    test = read_table(folder / "nsl-kdd-test.csv.gz", target="label", like=encoder.types)
    first, second = ((encoder.transform(t.features), t.target != "normal") for t in (train, test))
    return *first, *second


def timed_fit(model: Any, rows: np.ndarray) -> tuple[Any, float]:
    started = time.perf_counter()
    return model.fit(rows), time.perf_counter() - started


def error_of(model: Any, rows: np.ndarray) -> float:
    features = model.transform(rows)
    if isinstance(model, BernoulliRBM):
        restored = expit(features @ model.components_ + model.intercept_visible_)
    else:
        restored = model.inverse_transform(features)
    return float(np.square(restored - rows).sum(1).mean())


def probe(model: Any, data: Data) -> float:
    x_train, y_train, x_test, y_test = data
    classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=200))
    classifier.fit(model.transform(x_train), y_train)
    return 100 * classifier.score(model.transform(x_test), y_test)


def print_table(
    title: str, columns: list[str], rows: dict[str, Callable], seeds: list[int]
) -> None:
    """Each row's function takes a seed and returns a figure a column."""
    print(f"\n| {title} | {' | '.join(columns)} |\n" + "|---" * (len(columns) + 1) + "|")
    for name, measure in rows.items():
        figures = np.array([measure(seed) for seed in seeds])
        cells = (f"{m:.2f} ± {s:.2f}" for m, s in zip(figures.mean(0), figures.std(0), strict=True))
        print(f"| {name} | {' | '.join(cells)} |".replace("nan ± nan", ""), flush=True)


def paper_table(rows: np.ndarray, seeds: list[int]) -> None:
    """Sampled errors by epoch. The baseline has the settings that reproduce the paper's own."""

    def measure(seed: int, evolved: bool) -> list[float]:
        inputs, figures, started = torch.from_numpy(rows), [], time.perf_counter()
        steps = len(rows) // 100
        for width in WIDTHS[:2]:
            rate, momentum = (0.1, 0.5) if evolved else (1.0, 0.0)
            phases = Phases("", inputs, 100, rate, momentum, generator_for(seed, "paper", width))
            layer = RBM.random(inputs.shape[1], 200 if evolved else width, phases.generator)
            errors = phases.contrast(layer, 2 * steps)
            if evolved:
                layer = phases.select(layer, width, mutation_steps=200, by_fitness=True)
            errors = torch.cat([errors, phases.contrast(layer, steps)])
            figures += errors.view(3, -1).mean(1).tolist()
            inputs = layer.hidden(inputs)
        return [*figures, time.perf_counter() - started]

    columns = [f"Layer {layer}, epoch {epoch}" for layer in (1, 2) for epoch in (1, 2, 3)]
    sides = {"Baseline": lambda s: measure(s, False), "EDL": lambda s: measure(s, True)}
    print_table("The paper's Table 2", [*columns, "Seconds"], sides, seeds)


def time_to_reach(error: float, widths: Sequence[int], data: Data, seed: int) -> list[float]:
    """The error and the time of the shortest schedule that does as well, or of the longest."""
    for steps in SHORTER_EPOCHS:
        model, seconds = timed_fit(EDL(widths, steps_per_epoch=steps, random_state=seed), data[0])
        if (reached := error_of(model, data[2])) <= error:
            break
    return [reached, seconds]


def against_plain(name: str, data: Data, seeds: list[int]) -> None:
    @cache
    def measure(seed: int, **options: Any) -> list[float]:
        model, seconds = timed_fit(EDL(WIDTHS, random_state=seed, **options), data[0])
        return [error_of(model, data[2]), seconds]

    plain = partial(measure, **PLAIN, pretrain_epochs=3)
    rows = {
        "Plain DBN, 3 epochs": plain,
        "EDL, shortened to just beat that": lambda seed: time_to_reach(
            plain(seed)[0], WIDTHS, data, seed
        ),
        "Plain DBN, for EDL's time": lambda seed: plain(
            seed, pretrain_epochs=3 * measure(seed)[1] / plain(seed)[1]
        ),
        **{row: partial(measure, **options) for row, options in ABLATIONS.items()},
    }
    print_table(name, ["Error", "Seconds"], rows, seeds)


def against_peers(name: str, data: Data, width: int, seeds: list[int]) -> None:
    def measure(model: Any) -> list[float]:
        seconds = timed_fit(model, data[0])[1]
        return [probe(model, data), error_of(model, data[2]), seconds]

    # A batch of 100, like ours. Its default of 10 is several times slower.
    peer = cache(lambda seed: measure(BernoulliRBM(width, batch_size=100, random_state=seed)))
    rows = {
        "EDL": lambda seed: measure(EDL((3 * width, 2 * width, width), random_state=seed)),
        "PCA": lambda seed: measure(PCA(width, random_state=seed)),
        "BernoulliRBM, 10 epochs": peer,
        "EDL, one layer, shortened to just beat its error": lambda seed: [
            np.nan,
            *time_to_reach(peer(seed)[1], [width], data, seed),
        ],
    }
    print_table(f"{name}, {width} features", ["Probe, %", "Error", "Seconds"], rows, seeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with mnist.npz and nsl-kdd-*.csv.gz")
    parser.add_argument("--fashion", default="~/.cache/evo_nas", help="torchvision's folder")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)

    images = {
        "MNIST": read_images("npz", str(options.data / "mnist.npz")),
        "Fashion-MNIST": read_images("fashion_mnist", options.fashion),
    }
    EDL(WIDTHS, steps_per_epoch=5).fit(images["MNIST"][0])
    paper_table(images["MNIST"][0], options.seeds)
    for name, data in images.items():
        against_plain(name, data, options.seeds)
        against_peers(name, data, 50, options.seeds)
    against_peers("NSL-KDD", read_nsl_kdd(options.data), 16, options.seeds)


if __name__ == "__main__":
    main()
