"""Every space and command on CUDA: a fake device everywhere, and a real one where there is one."""

import json
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from fake_cuda import CUDA, Generator, fake_cuda
from lightning.pytorch.callbacks import LambdaCallback
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from evo_nas import api, cli, hardware, storage
from evo_nas.data.augment import random_crops
from evo_nas.errors import InputError
from evo_nas.planning.calibration import Machine
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.skeleton import Skeleton
from evo_nas.training.compiling import compile_optimizer
from evo_nas.training.module import TrainingModule
from evo_nas.training.optimizers import Muon

SHORT = [
    *("trainer.max_epochs=2", "trainer.limit_train_batches=2", "recipe.batch_size=8"),
    *("ga.population_size=2", "ga.generation_size=2", "ga.baselines=2", "ga.finalists=2"),
    "ga.scoring_images=8",
]
CELLS = "supernet.channels=4", "network.channels=4", "network.cells_per_stage=1"
SPACES = {
    "enas": ("space.blocks=1", "supernet.channels=4", "limits.params=3000"),
    "darts": ("space.blocks=1", *CELLS),
    "nasbench201": CELLS,
    "nasbench_macro": CELLS[:2],
    "pretrained": ("space.backbone=backbone", "limits.macs=1e6"),
}
TINY = Candidates(Enas(2), Skeleton(4, 1, 1, (3, 6, 10), 3))
NETWORK = TINY.architecture(TINY.largest())


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def cuda(request):
    return fake_cuda if request.param == "fake" else nullcontext


def plan(folder):
    return json.loads(Path(folder, "plan.json").read_text())


@pytest.mark.parametrize("name", SPACES)
def test_each_space_is_searched_and_retrained(cuda, name, npz, save_tiny):
    if name == "pretrained":
        save_tiny("mobilenetv3_small_050", Path("backbone"))
    with cuda():
        cli.main(["search", f"space={name}", *SPACES[name], *npz(), *SHORT, "out=search"])
        cli.main(["retrain", "architecture=search/architecture.json", *SHORT[:3], "out=model"])
    assert plan("search")["device"] == plan("model")["device"] == "cuda"
    assert np.isfinite(pd.read_csv("model/history.csv")["train/loss"]).all()


def test_the_commands_on_images_agree_with_the_cpu(cuda, run, photos):
    data, changes = photos(), ("data.quarter_turns=true", "recipe.contrast=0.2", "recipe.crop=0.8")
    with cuda():
        run("run", *data, *changes, "space.blocks=1", "trainer.max_epochs=5", "out=run")
        run("predict", "model=run", "input=photos", "out=on_gpu")
        run("evaluate", "model=run", *data, "out=scored")
        run("export", "model=run", "out=exported")
        cli.main(["retrain", "model=run", *SHORT[:3], "out=next"])
        run("compare", "architecture=run/architecture.json", "trainer.max_epochs=1", "out=rivals")
    run("predict", "model=run", "input=photos", "device=cpu", "out=on_cpu")
    ours, reference = (pd.read_csv(f"on_{name}/predictions.csv") for name in ("gpu", "cpu"))
    pd.testing.assert_frame_equal(ours, reference, atol=0.02)
    accuracy = storage.read_metrics(Path("run"))["test_accuracy"]
    assert accuracy > 0.9 and storage.read_metrics(Path("scored"))["accuracy"] > 0.9
    assert plan("next")["device"] == plan("rivals/winner")["device"] == "cuda"


def test_the_commands_on_rows(cuda, run, table):
    data = "data=table", "data.path=table.csv", "data.target=kind"
    with cuda():
        run("evolve", "runs=2", "device=cuda", "out=weights")
        run("features", *data, "edl.steps_per_epoch=8", "edl.finetune_epochs=1", "out=features")
    assert all(storage.read_metrics(Path("weights"))["solved"])
    assert plan("weights")["device"] == plan("features")["device"] == "cuda"


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
def test_a_run_goes_from_the_gpu_to_the_cpu_and_back(cuda, run, npz, optimizer):
    with cuda():
        run("search", *npz(), "space.blocks=1", f"recipe.optimizer={optimizer}", "out=run")
    cli.main(
        ["search", "resume=true", "out=run", "trainer.max_epochs=4", "trainer.accelerator=cpu"]
    )
    with cuda():
        cli.main(
            ["search", "resume=true", "out=run", "trainer.max_epochs=5", "trainer.accelerator=cuda"]
        )
    assert pd.read_csv("run/history.csv")["epoch"].tolist() == [1, 2, 3, 4, 5]


class Recording(TorchDispatchMode):
    """Each operation with its shapes and its numbers, which a CUDA graph would hold for good."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        leaves = tree_leaves((args, kwargs))
        kept = [
            getattr(each, "shape", each)
            for each in leaves
            if not isinstance(each, torch.ScriptObject | torch._C.Generator)
        ]
        # The rate is filled in before a graph is replayed.
        if op is not torch.ops.aten.fill_.Scalar:
            self.calls.append((op, kept))
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
def test_every_step_of_the_final_network_is_the_same_graph(arrays, optimizer):
    steps, counts = [], []

    def start(*_):
        counts.append((gpu.waits, Generator.made))
        steps.append(Recording().__enter__())

    def stop(*_):
        steps[-1].__exit__(None, None, None)
        counts[-1] = counts[-1] == (gpu.waits, Generator.made)

    watcher = LambdaCallback(on_train_batch_start=start, on_train_batch_end=stop)
    settings = {"trainer.max_epochs": 1, "recipe.batch_size": 8, "recipe.optimizer": optimizer}
    settings |= {"trainer.log_every_n_steps": 1000, "trainer.enable_progress_bar": False}
    with fake_cuda() as gpu:
        api.retrain(NETWORK, arrays, settings=settings, callbacks=[watcher])
    # In the first ten, BatchNorm's statistics are copied before the step.
    first, *others = (step.calls for step in steps[10:])
    assert len(others) > 5 and len(first) > 100 and all(calls == first for calls in others)
    assert steps[1].calls[-len(first) :] == first and all(counts[1:])


def test_muon_is_compiled_once_and_follows_its_rate():
    graphs = []
    weights = [torch.nn.Parameter(torch.randn(4, size)) for size in (4, 4, 8)]
    optimizer = Muon(weights, [], 0.1, 0.9, 0.1)
    optimizer.param_groups[0]["lr"] = rate = torch.tensor(0.1)
    compile_optimizer(optimizer, lambda graph, _: graphs.append(graph) or graph.forward)
    for step in range(4):
        optimizer.zero_grad()
        sum(weight.square().sum() for weight in weights).backward()
        before = weights[0].detach().clone()
        rate.fill_(0.1 * (step < 3))
        optimizer.step()
        assert torch.equal(weights[0], before) == (step == 3)
    assert len(graphs) == 1


def test_crops_on_a_gpu_are_windows_of_the_image():
    ramp = torch.arange(40, 200, 4, dtype=torch.uint8).expand(64, 1, 30, 40).clone()
    with fake_cuda():
        crops = random_crops(ramp.to(CUDA), Generator("cuda"), 0.5, (24, 32)).cpu()
    spans = (crops[..., -1] - crops[..., 0]) / 156
    assert crops.shape == (64, 1, 24, 32) and (crops.diff() >= 0).all()
    assert 0.45 < spans.min() < 0.6 and 0.9 < spans.max() <= 1


@pytest.mark.parametrize(
    ("images", "free", "asked", "batch", "rate"),
    [
        (50_000, 2**33, (), 512, 0.028284),
        (5_000, 2**33, (), 128, 0.014142),
        (500, 2**33, (), 64, 0.01),
        (50_000, 2**25, (), 128, 0.014142),
        (50_000, 2**33, ("learning_rate",), 512, 0.01),
        (50_000, 2**33, ("batch_size",), 64, 0.01),
    ],
)
def test_the_batch_suits_the_data_and_the_memory(images, free, asked, batch, rate):
    left_open = frozenset({"batch_size", "learning_rate"} - {*asked})
    machine = Machine(CUDA, "bf16-mixed", 1, 64, {"learning_rate": 0.01}, float, left_open)
    with fake_cuda(free=free):
        settings = machine.suited_to(NETWORK, images).settings()
    assert settings == {"recipe.batch_size": batch, "recipe.learning_rate": rate}


def test_an_old_gpu_is_refused_by_name_and_one_without_bfloat16_uses_float16():
    with fake_cuda((7, 0)), pytest.raises(InputError, match=r"Fake GPU .* 7\.0, .* needs 7\.5"):
        hardware.choose_device("auto")
    with fake_cuda((7, 5)):
        assert hardware.choose_precision("auto", hardware.choose_device("auto")) == "16-mixed"


def test_cudnn_tunes_while_shapes_are_fixed(run, npz, monkeypatch):
    seen, step = set(), TrainingModule.training_step

    def noting(module, *arguments):
        seen.add((module.network.genotype is None, torch.backends.cudnn.benchmark))
        return step(module, *arguments)

    monkeypatch.setattr(TrainingModule, "training_step", noting)
    cli.main(["search", *SPACES["enas"], *npz(), *SHORT, "out=search"])
    run("retrain", "architecture=search/architecture.json")
    assert seen == {(True, False), (False, True)} and not torch.backends.cudnn.benchmark
