"""Supernet training and scoring on the CPU, beside NNI 3.0, at the paper's search size.

Run it with `make bench`. Each side has a process of its own, so that peak memory is its own. Both
get the same children, batch sizes, threads and allocator settings. evo_nas goes through the code of
`evo-nas search`, with Lightning and augmentation; NNI gets a bare loop over ready tensors, and
scores with running statistics, which is cheaper than the batch statistics used here.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F

from evo_nas.config import schema
from evo_nas.search import callback
from evo_nas.search.module import SupernetModule
from evo_nas.spaces.architecture import Architecture, count_macs
from evo_nas.spaces.genotype import CELL_INPUTS, Genotype
from evo_nas.spaces.network import Skeleton
from evo_nas.stages.search import search

SCORING_IMAGES, SCORING_BATCH = 1000, 125
ALLOCATORS = {
    "default": {},
    "tuned": {"MALLOC_MMAP_THRESHOLD_": str(2**32), "MALLOC_TRIM_THRESHOLD_": str(2**34)},
}


@dataclass
class Measurement:
    training: float
    scoring: float
    macs: float
    peak_gigabytes: float


@dataclass
class Children:
    warmup: list[Genotype]
    trained: list[Genotype]
    scored: list[Genotype]


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measure_search(options: argparse.Namespace) -> tuple[Measurement, Children]:
    """Two epochs: one to warm up, and a timed one that ends in the first generation."""
    count, side = options.children, options.side
    images = max(count * options.batch_size, SCORING_IMAGES) + SCORING_IMAGES
    random = np.random.default_rng(options.seed)
    pixels = random.integers(256, size=(images, side, side, 3), dtype=np.uint8)
    labels = np.arange(images) % 10
    trained, scored, rates = [], [], {}
    choose, score = SupernetModule.genotype_for, callback.score_children
    run_generation = callback.GeneticSearch._run_generation

    def recording_choose(module: SupernetModule, step: int) -> Genotype:
        trained.append(choose(module, step))
        return trained[-1]

    def recording_score(supernet: Any, genotypes: list[Genotype], *rest: Any) -> Any:
        assert len(rest[1]) == SCORING_IMAGES
        scored.extend(genotypes)
        return score(supernet, genotypes, *rest)

    def timed_generation(genetic_search: Any, module: SupernetModule) -> Any:
        started = time.perf_counter()
        result = run_generation(genetic_search, module)
        rates["scoring"] = len(scored) * SCORING_IMAGES / (time.perf_counter() - started)
        rates["training"] = module.images_per_second
        return result

    with (
        tempfile.TemporaryDirectory() as folder,
        redirect_stdout(StringIO()),
        mock.patch.object(SupernetModule, "genotype_for", recording_choose),
        mock.patch.object(callback, "score_children", recording_score),
        mock.patch.object(callback.GeneticSearch, "_run_generation", timed_generation),
    ):
        path = f"{folder}/images.npz"
        np.savez(path, x_train=pixels, y_train=labels, x_test=pixels[:10], y_test=labels[:10])
        config = schema.SearchConfig(
            out=f"{folder}/run",
            seed=options.seed,
            data=schema.DataConfig(
                "npz", path, validation_fraction=SCORING_IMAGES / images, flip=True
            ),
            trainer=schema.TrainerConfig(2, count, "cpu", enable_progress_bar=False),
            recipe=schema.RecipeConfig(options.batch_size, "sgd", 0.1, weight_decay=1e-4),
            supernet=schema.SizeConfig(options.channels, 2),
            ga=schema.GAConfig(
                count // 2, count // 2, scoring_batch_size=SCORING_BATCH, warmup=0.5
            ),
        )
        search(config)

    children = Children(trained[:count], trained[count:], scored)
    skeleton = Skeleton(options.channels, 2, 1, (3, side, side), 10)
    macs = statistics.mean(
        Architecture(child, skeleton).cost()["macs"] for child in children.trained
    )
    return Measurement(**rates, macs=macs, peak_gigabytes=peak_gigabytes()), children


def measure_nni(
    options: argparse.Namespace, children: Children, channels_last: bool
) -> Measurement:
    warnings.filterwarnings("ignore", module="nni")
    from nni.nas.hub.pytorch import ENAS
    from nni.nas.oneshot.pytorch.supermodule.base import BaseSuperNetModule
    from nni.nas.strategy import RandomOneShot

    layout = torch.channels_last if channels_last else torch.contiguous_format
    supernet = RandomOneShot().mutate_model(ENAS(width=options.channels, num_cells=8))
    supernet = supernet.to(memory_format=layout)
    choosers = [module for module in supernet.modules() if isinstance(module, BaseSuperNetModule)]
    optimizer = torch.optim.SGD(
        supernet.parameters(), 0.1, 0.9, weight_decay=1e-4, nesterov=True, foreach=True
    )

    def select(genotype: Genotype) -> None:
        memo: dict[str, Any] = {}
        for name, cell in zip(("normal", "reduce"), genotype, strict=True):
            for node, block in enumerate(cell, CELL_INPUTS):
                for index, (source, op) in enumerate(block):
                    memo[f"{name}/op_{node}_{index}"] = op
                    memo[f"{name}/input_{node}_{index}"] = [source]
        for module in choosers:
            drawn = module.resample(memo=memo)
            assert not drawn, f"NNI chose {drawn} by itself"

    def batch(size: int) -> tuple[torch.Tensor, torch.Tensor]:
        images = torch.randn(size, 3, options.side, options.side)
        return images.contiguous(memory_format=layout), torch.arange(size) % 10

    def train(genotypes: list[Genotype]) -> float:
        images, labels = batch(options.batch_size)
        started = time.perf_counter()
        for genotype in genotypes:
            select(genotype)
            optimizer.zero_grad()
            F.cross_entropy(supernet(images), labels).backward()
            optimizer.step()
        return len(genotypes) * len(labels) / (time.perf_counter() - started)

    @torch.no_grad()
    def score(genotypes: list[Genotype]) -> float:
        images, labels = batch(SCORING_BATCH)
        started = time.perf_counter()
        for genotype in genotypes:
            select(genotype)
            for _ in range(SCORING_IMAGES // SCORING_BATCH):
                F.cross_entropy(supernet(images), labels)
        return len(genotypes) * SCORING_IMAGES / (time.perf_counter() - started)

    train(children.warmup)
    training = train(children.trained)
    supernet.eval()
    scoring, macs = score(children.scored), []
    for genotype in children.trained:
        select(genotype)
        macs.append(count_macs(supernet, batch(1)[0]))
    return Measurement(training, scoring, statistics.mean(macs), peak_gigabytes())


def in_new_process(allocator: str, function: Any, *arguments: Any) -> Any:
    with (
        mock.patch.dict(os.environ, ALLOCATORS[allocator]),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(function, *arguments).result()


def print_row(allocator: str, name: str, side: Measurement, ours: Measurement) -> None:
    print(
        f"| {allocator} | {name} | {side.macs / 1e6:.0f} M | {side.training:.0f} | "
        f"{ours.training / side.training:.1f}x | {side.scoring:.0f} | "
        f"{ours.scoring / side.scoring:.1f}x | {side.peak_gigabytes:.1f} GiB |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--children", type=int, default=6, help="trained, and at most as many scored"
    )
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--channels", type=int, default=20)
    parser.add_argument("--side", type=int, default=32, help="of the images, up to 48")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--allocators", nargs="+", choices=ALLOCATORS, default=list(ALLOCATORS))
    options = parser.parse_args()

    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {vars(options)}\n")
    print(
        "| Allocator | Side | Multiply-adds | Training, images/s | Our lead | Scoring, images/s "
        "| Our lead | Peak memory |\n" + "|---" * 8 + "|"
    )
    for allocator in options.allocators:
        ours, children = in_new_process(allocator, measure_search, options)
        print_row(allocator, "evo_nas", ours, ours)
        for name, channels_last in (("NNI, channels_last", True), ("NNI as shipped", False)):
            theirs = in_new_process(allocator, measure_nni, options, children, channels_last)
            print_row(allocator, name, theirs, ours)


if __name__ == "__main__":
    main()
