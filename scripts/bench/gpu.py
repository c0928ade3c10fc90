"""Check every GPU path against the CPU's results, and time each beside its peer.

It needs no network, and is stopped after eight minutes. `make bench-gpu` installs the peers first.
Each row runs in a process of its own, so that one failure spoils no other. The exit code is 1 if
any row fails or is not reached.
"""

import argparse
import copy
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import retrain_speed
import supernet_speed
import timm
import torch
from sklearn.datasets import load_digits
from sklearn.neural_network import BernoulliRBM
from timing import seconds_of

from evo_nas import EDL, api
from evo_nas.config.schema import EvolveConfig
from evo_nas.hardware import autocast, choose_precision, tuned_convolutions
from evo_nas.neuroevolution.tasks import parity_task
from evo_nas.seeding import generator_for
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.darts import Darts
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.nasbench201 import NasBench201
from evo_nas.spaces.nasbench_macro import NasBenchMacro
from evo_nas.spaces.pretrained.backbone import describe
from evo_nas.spaces.pretrained.space import SMALL, Pretrained, Source
from evo_nas.spaces.skeleton import Skeleton
from evo_nas.stages.evolve import evolve
from evo_nas.training.compiling import compile_ops
from evo_nas.training.module import TrainingModule
from evo_nas.training.steps import Stepper

# No row may take more than this share of the time, unless it is the last.
SHARE_FOR_A_ROW, SECONDS_TO_STOP = 0.3, 15


def within(name: str, difference: float, tolerance: float) -> str:
    assert difference <= tolerance, f"{name} {difference:.2g}, past {tolerance}"
    return f"{name} {difference:.2g}, within {tolerance}"


def pretrained_child(side: int) -> Architecture:
    """The whole of MobileNetV3-small. Its weights are random, so nothing is downloaded."""
    backbone, _ = describe(timm.create_model(SMALL), SMALL)
    layout = Source(SMALL, ((side, side),), (3, side, side), 10, backbone)
    return Candidates(Pretrained(), layout).architecture(layout.genes.whole)


def shaped_child() -> Architecture:
    free = Candidates(Enas(), Skeleton(16, 2, 1, (3, 16, 16), 10, elastic=True))
    return free.architecture(free.draw(generator_for(0, "bench"), 4))


def check_spaces(device: str) -> str:
    """In one row, since starting a process and CUDA takes longer than a check."""
    cells = Enas(), NasBench201(), NasBenchMacro(), Darts()
    children = {space.name: retrain_speed.random_network(space, 8, 1, 16) for space in cells}
    children |= {"enas with its shape": shaped_child(), "pretrained": pretrained_child(64)}
    return "; ".join(check_supernet(device, *each) for each in children.items())


def check_compiled(device: str) -> str:
    return check_supernet(device, "enas", retrain_speed.random_network(Enas(2), 8, 1, 16), True)


def check_supernet(device: str, name: str, child: Architecture, compiled: bool = False) -> str:
    """The relative error of the logits and the gradients."""
    torch.backends.cudnn.allow_tf32 = False
    on_cpu, images = child.space.network(child.layout), torch.rand(32, *child.input_shape)
    on_device = copy.deepcopy(on_cpu).to(device)
    if compiled:
        compile_ops(on_device, "inductor")
    results = []
    for network in (on_cpu, on_device):
        logits = network(images.to(network.mean.device), child.genotype)
        logits.square().sum().backward()
        gradients = [each.grad.flatten() for each in network.parameters() if each.grad is not None]
        results.append((logits.detach().cpu(), torch.cat(gradients).cpu()))
    errors = [float((b - a).norm() / a.norm()) for a, b in zip(*results, strict=True)]
    return within(name, max(errors), 0.01)


def _train(stage: Callable[..., Any], device: str, **options: Any) -> Any:
    settings = {"trainer.accelerator": device, "trainer.max_epochs": 6}
    return stage(settings=settings | {"trainer.enable_progress_bar": False}, **options)


def _digits_retraining() -> Callable[..., Any]:
    retrain_speed.random_network(Enas(3), 12, 1, 8).save(path := Path("digits.json"))
    digits = load_digits()
    return partial(api.retrain, path, (digits.images, digits.target))


def check_retraining(device: str) -> str:
    """The model is then exported, which checks it on the CPU."""
    results = [_train(_digits_retraining(), each) for each in ("cpu", device)]
    api.export(results[1].folder)
    accuracies = [result.metrics["test_accuracy"] for result in results]
    return within("difference in accuracy", abs(accuracies[0] - accuracies[1]), 0.04)


def check_resuming(device: str) -> str:
    """A search is stopped, goes on where it was, and is then lengthened on the CPU."""
    search = api.search
    whole, step = _train(search, device), TrainingModule.training_step

    def stopping(module: TrainingModule, *arguments: Any) -> Any:
        if module.current_epoch == 3:
            raise ZeroDivisionError
        return step(module, *arguments)

    with (
        mock.patch.object(TrainingModule, "training_step", stopping),
        np.testing.assert_raises(ZeroDivisionError),
    ):
        _train(search, device, out="parts")
    parts = api.search(out="parts", resume=True)
    longer = {"trainer.accelerator": "cpu", "trainer.max_epochs": 7}
    assert (
        api.search(out="parts", resume=True, settings=longer).search.generations
        > parts.search.generations
    )
    accuracies = [result.metrics["largest_supernet_accuracy"] for result in (whole, parts)]
    return within("difference in accuracy", abs(accuracies[0] - accuracies[1]), 0.1)


def check_evolution(device: str) -> str:
    task, weights = parity_task(3, 3), torch.randn(50, 16, dtype=torch.float64)
    errors = [
        task.problem(10, torch.device(each)).objective(weights.to(each)).cpu()
        for each in ("cpu", device)
    ]
    solved = evolve(EvolveConfig(device=device, progress=False, runs=20)).metrics["solved"]
    assert all(solved), f"only {sum(solved)} of 20 runs solved XOR"
    return within("error of the objective", float((errors[0] - errors[1]).abs().max()), 1e-6)


def check_features(device: str) -> str:
    rows, errors = load_digits().data / 16, []
    for each in ("cpu", device):
        edl = EDL((32, 16), device=each).fit(rows)
        errors.append(np.square(edl.inverse_transform(edl.transform(rows)) - rows).mean())
    return within("relative difference in error", abs(errors[1] / errors[0] - 1), 0.15)


def lead(ours: float, theirs: float, unit: str) -> str:
    return f"{ours:,.0f} against {theirs:,.0f} {unit}: {ours / theirs:.1f}x"


def time_supernet(device: str, *flags: str) -> str:
    sizes = "--children 40 --scored 40 --scoring-batch-size 512"
    if device == "cpu":
        sizes = "--children 2 --scored 4 --batch-size 64 --channels 8 --side 16"
    options = supernet_speed.parse([f"--device={device}", *sizes.split(), *flags])
    ours, children = supernet_speed.measure_search(options)
    theirs = supernet_speed.measure_nni(options, children, channels_last=True)
    training = lead(ours.training, theirs.training, "images/s in training")
    return f"{training}; {lead(ours.scoring, theirs.scoring, 'in scoring')}"


def time_retraining(device: str) -> str:
    size = (48, 2, 512, 20) if device != "cpu" else (8, 1, 64, 12)
    arguments = retrain_speed.random_network(Enas(), *size[:2], 32), *size[2:]
    eager = retrain_speed.eager_images_a_second(*arguments, accelerator=device)
    compiled = retrain_speed.images_a_second(*arguments, accelerator=device, compile=True)
    return lead(compiled, eager, "images/s")


def time_fine_tuning(device: str) -> str:
    """Bare steps on both sides. timm's network trains every weight, with a fused AdamW."""
    side, batch, steps = (64, 16, 2) if device == "cpu" else (224, 256, 20)
    images = torch.rand(batch, 3, side, side, device=device).to(memory_format=torch.channels_last)
    labels, precision = (
        torch.arange(batch, device=device) % 10,
        choose_precision("auto", images.device),
    )
    ours = Stepper(TrainingModule(pretrained_child(side).build().to(device)), precision)
    peer = timm.create_model(SMALL, num_classes=10).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(peer.parameters(), fused=True)

    def peer_step() -> None:
        with autocast(images.device, precision):
            loss = torch.nn.functional.cross_entropy(peer(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def rate(step: Callable[[], None]) -> float:
        def work() -> None:
            for _ in range(steps):
                step()
            # It waits for the device.
            labels.sum().item()

        return batch * steps / min(seconds_of(work) for _ in range(3))

    with tuned_convolutions(True):
        return lead(rate(partial(ours.step, (images, labels))), rate(peer_step), "images/s")


def time_evolution(device: str) -> str:
    import evolve_speed

    runs, generations = 1000, 300
    options = {"runs": runs, "max_generations": generations, "target_error": 0}
    work = partial(evolve, EvolveConfig(device=device, progress=False, **options))
    ours = min(seconds_of(work) for _ in range(2))
    theirs = seconds_of(partial(evolve_speed.with_evotorch_functional, generations, runs))
    return lead(runs * generations / ours, runs * generations / theirs, "generations/s")


def time_features(device: str) -> str:
    rows = np.random.default_rng(0).random((20_000, 784), np.float32)
    plain = {"mutation_steps": 0, "refine_epochs": 0, "stack_epochs": 0, "steps_per_epoch": None}
    edl = EDL([500], initial_nodes=500, pretrain_epochs=2, device=device, **plain)
    ours = min(seconds_of(partial(edl.fit, rows)) for _ in range(2))
    theirs = seconds_of(partial(BernoulliRBM(500, batch_size=100, n_iter=2).fit, rows))
    return lead(2 * len(rows) / ours, 2 * len(rows) / theirs, "rows/s")


ROWS: dict[str, Callable[[str], str]] = {
    "Check: every space's logits and gradients": check_spaces,
    "Check: retraining and export": check_retraining,
    "Check: search and resuming": check_resuming,
    "Check: weight evolution": check_evolution,
    "Check: EDL": check_features,
    "Time: supernet, against NNI": time_supernet,
    "Time: fine-tuning, against timm": time_fine_tuning,
    "Time: weight evolution, against EvoTorch on the CPU": time_evolution,
    "Time: an RBM, against BernoulliRBM on the CPU": time_features,
    "Check: compiled supernet": check_compiled,
    "Time: compiled retraining, against eager": time_retraining,
    "Time: compiled supernet, against NNI": lambda device: time_supernet(device, "--compile"),
}


def run_row(name: str, device: str) -> str:
    with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(StringIO()):
        return ROWS[name](device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries the script itself")
    parser.add_argument("--only", default="", help="rows whose names hold this text")
    parser.add_argument("--minutes", type=float, default=8, help="for all the rows")
    options, started, failed = parser.parse_args(), time.monotonic(), False
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device")
    machine = torch.cuda.get_device_name() if options.device == "cuda" else options.device
    print(f"torch {torch.__version__} on {machine}\n\n| Path | Result | Seconds |\n|---|---|---|")
    names, seconds = [name for name in ROWS if options.only in name], 60 * options.minutes
    for name in names:
        before = time.monotonic()
        left = max(0, seconds - SECONDS_TO_STOP - (before - started))
        allowed = left if name == names[-1] else min(left, SHARE_FOR_A_ROW * seconds)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            try:
                result = pool.apply_async(run_row, (name, options.device)).get(allowed)
            except multiprocessing.TimeoutError:
                result, failed = "OUT OF TIME: run it alone, with --only or more --minutes", True
            except Exception as error:  # Whatever it is belongs in the table.
                result, failed = f"FAILED: {type(error).__name__} {str(error)[:200]!r}", True
        print(f"| {name} | {result} | {time.monotonic() - before:.0f} |", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
