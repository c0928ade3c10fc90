"""A retraining step, beside the same network in eager PyTorch with channels_last.

Both sides go through `evo-nas retrain`, so they differ in the network's kernels alone. Each has a
process of its own, under the allocator settings that suit eager PyTorch best unless told otherwise.
"""

import argparse
import statistics
import tempfile
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from timing import ALLOCATORS, in_new_process, peak_gigabytes

from evo_nas import api
from evo_nas.evolution.operators import random_genomes
from evo_nas.seeding import generator_for
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.nasbench201 import NasBench201
from evo_nas.spaces.skeleton import Skeleton, stem_stride_for
from evo_nas.training.acceleration import Accelerated
from evo_nas.training.module import TrainingModule

# (space, channels, cells a stage, side, batch size)
CASES = [
    (Enas(), 32, 1, 32, 64),
    (Enas(), 16, 1, 64, 64),
    (Enas(), 20, 1, 28, 50),
    (Enas(), 48, 2, 32, 64),
    (Enas(), 24, 1, 160, 32),
    (NasBench201(), 16, 5, 32, 64),
]


def random_network(space: Any, channels: int, cells: int, side: int, seed: int = 0) -> Architecture:
    shape = 3, side, side
    candidates = Candidates(space, Skeleton(channels, cells, stem_stride_for(shape), shape, 10))
    generator = generator_for(channels, "bench", seed)
    drawn = random_genomes(candidates.choices, 16, generator).tolist()
    options = [*filter(None, map(space.canonical, drawn))]
    # As winners are, it is likelier to be large.
    weights = torch.tensor([*map(candidates.params, options)]).double()
    return candidates.architecture(options[int(weights.multinomial(1, generator=generator))])


def images_a_second(
    architecture: Architecture, batch_size: int, steps: int, **settings: Any
) -> float:
    """The median of the epochs after the first."""
    count, (_, *sides) = max(40, max(2, steps) * batch_size), architecture.input_shape
    pixels = np.random.default_rng(0).integers(256, size=(count, *sides, 3), dtype="u1")
    labels = np.arange(count) % 10
    data = {"x_train": pixels, "y_train": labels, "x_test": pixels[:10], "y_test": labels[:10]}
    settings = {f"trainer.{key}": value for key, value in settings.items()} | {
        "train_on_validation": True,
        "trainer.max_epochs": 4,
        "trainer.limit_train_batches": steps,
        "trainer.enable_progress_bar": False,
        "recipe.batch_size": batch_size,
    }
    rates: list[float] = []
    with (
        tempfile.TemporaryDirectory() as folder,
        redirect_stdout(StringIO()),
        mock.patch.object(
            TrainingModule, "on_train_epoch_end", lambda m: rates.append(m.images_per_second)
        ),
    ):
        architecture.save(path := Path(folder, "network.json"))
        api.retrain(path, data, out=Path(folder, "run"), settings=settings)
    return statistics.median(rates[1:])


def eager_images_a_second(*arguments: Any, **settings: Any) -> float:
    with mock.patch.object(Accelerated, "_takes", lambda *_: False):
        return images_a_second(*arguments, **settings)


def measure(eager: bool, *arguments: Any) -> tuple[float, float]:
    rate = (eager_images_a_second if eager else images_a_second)(*arguments, accelerator="cpu")
    return rate, peak_gigabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5, help="an epoch")
    parser.add_argument("--seed", type=int, default=0, help="of the cells")
    parser.add_argument("--allocator", choices=ALLOCATORS, default="tuned")
    options = parser.parse_args()
    print("| Network | Side | Batch | evo_nas | Eager | Our lead | Peak GiB |\n" + "|---" * 7 + "|")
    for space, channels, cells, side, batch_size in CASES:
        network = random_network(space, channels, cells, side, options.seed)
        (ours, our_peak), (eager, eager_peak) = (
            in_new_process(options.allocator, measure, each, network, batch_size, options.steps)
            for each in (False, True)
        )
        print(
            f"| {space.name}, {channels} x {cells} | {side} | {batch_size} | {ours:,.0f} | "
            f"{eager:,.0f} | {ours / eager:.1f}x | {our_peak:.1f} against {eager_peak:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
