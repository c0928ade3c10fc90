"""Supernet training and scoring, beside NNI 3.0, at the paper's search size.

Run it with `make bench`. Each side has a process of its own, so that peak memory is its own. Both
get the same children, batch sizes, threads, precision and allocator settings. evo_nas goes through
the code of `evo-nas search`, with Lightning and augmentation; NNI gets a bare loop over ready
tensors, and scores with running statistics, which is cheaper than the batch statistics used here.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from typing import Any
from unittest import mock

import numpy as np
import torch
from nni_peer import NNISupernet
from timing import ALLOCATORS, in_new_process, peak_gigabytes

from evo_nas import api
from evo_nas.search import callback, fitness
from evo_nas.search.module import SupernetModule
from evo_nas.spaces.blocks import BlockGenotype

SCORING_IMAGES = 1024


@dataclass
class Measurement:
    training: float
    scoring: float
    macs: float
    peak_gigabytes: float


@dataclass
class Children:
    warmup: list[BlockGenotype]
    trained: list[BlockGenotype]
    scored: list[BlockGenotype]


def measure_search(options: argparse.Namespace) -> tuple[Measurement, Children]:
    """Two epochs with a generation each: one to warm up, and one that is timed."""
    count, side = options.children, options.side
    ends = np.cumsum([count * options.batch_size, SCORING_IMAGES, 8])
    images = ends[-1]
    pixels = np.random.default_rng(options.seed).integers(
        256, size=(images, side, side, 3), dtype="u1"
    )
    labels = np.arange(images) % 8
    trained, scored, timed, rates = [], [], [], {}
    choose, score = SupernetModule.genotype_for, fitness.score_children
    run_generation = callback.GeneticSearch._run_generation

    def recording_choose(module: SupernetModule, step: int) -> Any:
        trained.append(choose(module, step))
        return trained[-1]

    def recording_score(supernet: Any, genotypes: list[BlockGenotype], *rest: Any) -> Any:
        assert len(rest[1]) == SCORING_IMAGES
        scored.extend(genotypes)
        return score(supernet, genotypes, *rest)

    def timed_generation(genetic_search: Any, module: SupernetModule) -> Any:
        scored.clear()
        started = time.perf_counter()
        result = run_generation(genetic_search, module)
        rates["scoring"] = len(scored) * SCORING_IMAGES / (time.perf_counter() - started)
        timed[:] = scored
        rates["training"] = module.images_per_second
        return result

    settings = {
        "seed": options.seed,
        "data.flip": True,
        "trainer.max_epochs": 2,
        "trainer.limit_train_batches": count,
        "trainer.accelerator": options.device,
        "trainer.compile": options.compile,
        "trainer.enable_progress_bar": False,
        "recipe.batch_size": options.batch_size,
        "recipe.optimizer": "sgd",
        "supernet.channels": options.channels,
        "supernet.cells_per_stage": 2,
        "supernet.scale": 1,
        **dict.fromkeys(["ga.population_size", "ga.generation_size"], options.scored // 2),
        "ga.scoring_images": SCORING_IMAGES,
        "ga.scoring_batch_size": options.scoring_batch_size,
        **{"ga.warmup": 0, "ga.size_weight": 0, "ga.finalists": 0, "ga.baselines": 2},
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        redirect_stdout(StringIO()),
        mock.patch.object(SupernetModule, "genotype_for", recording_choose),
        mock.patch.object(fitness, "score_children", recording_score),
        mock.patch.object(callback.GeneticSearch, "_run_generation", timed_generation),
    ):
        data = {
            f"{axis}_{split}": part
            for axis, array in (("x", pixels), ("y", labels))
            for split, part in zip(("train", "val", "test"), np.split(array, ends[:2]), strict=True)
        }
        # A rehearsal with the same children leaves nothing to compile while they are timed.
        for out in ["rehearsal"] * options.compile + ["timed"]:
            trained.clear()
            supernet = api.search(data, out=f"{folder}/{out}", settings=settings).supernet

    children = Children(trained[:count], trained[count:], timed)
    macs = statistics.mean(
        supernet.space.cost(supernet.layout, each).macs for each in children.trained
    )
    return Measurement(**rates, macs=macs, peak_gigabytes=peak_gigabytes()), children


def measure_nni(
    options: argparse.Namespace, children: Children, channels_last: bool
) -> Measurement:
    peer = NNISupernet(options.channels, options.side, options.device, channels_last)
    peer.training_rate(children.warmup, options.batch_size)
    training = peer.training_rate(children.trained, options.batch_size)
    peer.scoring_rate(children.scored, options.scoring_batch_size, options.scoring_batch_size)
    scoring = peer.scoring_rate(children.scored, SCORING_IMAGES, options.scoring_batch_size)
    return Measurement(training, scoring, peer.mean_macs(children.trained), peak_gigabytes())


def print_row(allocator: str, name: str, side: Measurement, ours: Measurement) -> None:
    print(
        f"| {allocator} | {name} | {side.macs / 1e6:.0f} M | {side.training:.0f} | "
        f"{ours.training / side.training:.1f}x | {side.scoring:.0f} | "
        f"{ours.scoring / side.scoring:.1f}x | {side.peak_gigabytes:.1f} GiB |",
        flush=True,
    )


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--children", type=int, default=6, help="to warm up, and as many timed")
    parser.add_argument("--scored", type=int, default=6, help="at most, in a generation")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--scoring-batch-size", type=int, default=64)
    parser.add_argument("--channels", type=int, default=20)
    parser.add_argument("--side", type=int, default=32, help="of the images, up to 48")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--allocators", nargs="+", choices=ALLOCATORS, default=list(ALLOCATORS))
    parser.add_argument("--as-shipped", action="store_true", help="also NNI without channels_last")
    return parser.parse_args(arguments)


def main() -> None:
    options = parse()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {vars(options)}\n")
    print(
        "| Allocator | Side | Multiply-adds | Training, images/s | Our lead | Scoring, images/s "
        "| Our lead | Peak memory |\n" + "|---" * 8 + "|"
    )
    peers = {"NNI, channels_last": True} | ({"NNI as shipped": False} if options.as_shipped else {})
    for allocator in options.allocators:
        ours, children = in_new_process(allocator, measure_search, options)
        print_row(allocator, "evo_nas", ours, ours)
        for name, channels_last in peers.items():
            theirs = in_new_process(allocator, measure_nni, options, children, channels_last)
            print_row(allocator, name, theirs, ours)


if __name__ == "__main__":
    main()
