"""The commands in `space=pretrained`, on a tiny backbone with random weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image

from evo_nas import api, cli
from evo_nas.planning.calibration import Machine
from evo_nas.planning.retraining import plan_retraining
from evo_nas.search.module import SupernetModule
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.pretrained import space as pretrained
from evo_nas.spaces.space import Need, Task
from evo_nas.training.module import TrainingModule

SHORT = [
    *("data=folder", "data.path=photos", "space.backbone=backbone", "trainer.max_epochs=2"),
    *("trainer.limit_train_batches=3", "recipe.batch_size=8", "ga.population_size=3"),
    *("ga.generation_size=3", "ga.baselines=2", "ga.finalists=4", "limits.macs=1.5e6"),
]


@pytest.fixture(autouse=True)
def inputs(isolated, save_tiny):
    """Grey, oblong images of two brightnesses."""
    save_tiny("mobilenetv3_small_050", Path("backbone"))
    noise = np.random.default_rng(0).integers(120, size=(60, 6, 10))
    for number, pixels in enumerate(noise):
        (folder := Path("photos", ("dark", "light")[number % 2])).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray((pixels + 120 * (number % 2)).astype("u1")).resize((50, 30))
        image.save(folder / f"{number}.png")


def test_a_folder_gets_a_dense_model_that_needs_no_backbone(capsys):
    cli.main(["run", *SHORT, "search.recipe.batch_size=8", "trainer.max_epochs=10", "out=run"])
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["test_accuracy"] == 1 and metrics["macs"] <= 1.5e6
    assert "mobilenetv3_small_050" in Path("run/report.html").read_text()
    scores = pd.read_csv("run/search/scores.csv")
    assert scores.query("kind == 'whole backbone'")["raced_accuracy"].notna().all()
    raced = scores.set_index("kind")["raced_accuracy"]
    lead = raced[scores["winner"].to_numpy() == 1].item() - raced["whole backbone"]
    assert f"<td>{100 * lead:+.1f}</td>" in Path("run/report.html").read_text()
    front = scores.dropna(subset="pareto").sort_values("macs")
    assert front["raced_score"].is_monotonic_increasing and front["macs"].max() <= 1.5e6
    point = f"run/search/pareto/{front['pareto'].iloc[0]}"
    assert (
        api.retrain(point, settings={"trainer.max_epochs": 1}).metrics["macs"]
        == front["macs"].iloc[0]
    )

    shutil.rmtree("backbone")
    _, channels, height, width = (
        onnxruntime.InferenceSession("run/model.onnx").get_inputs()[0].shape
    )
    assert (channels, height, width) == Architecture.load("run/architecture.json").input_shape
    assert channels == 1 and height < width
    table = api.predict("run", "photos").table
    assert (table["label"] == table["path"].str.split("/").str[1]).mean() > 0.95


@pytest.mark.parametrize(("epochs", "rate"), [(5, 0.0015), (40, 0.00075)])
def test_a_longer_fine_tuning_gets_a_lower_rate(epochs, rate):
    space = pretrained.Pretrained("backbone")
    allowed = Candidates(space, space.layouts(Task((1, 30, 50), 2), Need(640, {}))[0])
    machine = Machine(torch.device("cpu"), "32-true", 1, 32, dict(space.tactics.recipe), float)
    sizes = {"trained": 640, "validated": 0, "tested": 0, "exported": False, "most_steps": None}
    child = allowed.architecture(allowed.smallest)
    plan = plan_retraining(machine, child, budget=None, max_epochs=epochs, **sizes)
    assert plan.settings["recipe.learning_rate"] == rate


def test_with_no_limit_a_child_of_local_features_races_the_whole_backbone():
    cli.main(["search", *SHORT[:-1], "out=free"])
    raced = pd.read_csv("free/scores.csv").dropna(subset="raced_score").set_index("kind")
    local, whole = (
        json.loads(raced.at[kind, "genotype"]) for kind in ("local features", "whole backbone")
    )
    assert local["size"] == whole["size"] and len(local["cuts"]) < len(whole["cuts"])
    assert not any(cut["gate"] for cut in local["cuts"])


def test_a_few_exceptions_among_many_get_local_features_alone():
    for number in range(15, 60, 2):
        Path("photos/light", f"{number}.png").unlink()
    cli.main(["search", *SHORT[:-1], "out=scarce"])
    scores = pd.read_csv("scarce/scores.csv")
    assert (
        "local features" in {*scores["kind"]}
        and not scores["genotype"].str.contains('"gate": true').any()
    )
    winner = Architecture.load("scarce/architecture.json")
    assert len(winner.genotype.cuts) < len(winner.layout.backbone.blocks) - 2


def test_a_search_and_a_comparison_resume_exactly(monkeypatch):
    cli.main(["search", *SHORT, "out=whole"])
    step = TrainingModule.training_step

    def stopping(module, *arguments):
        if module.current_epoch == 1:
            raise KeyboardInterrupt
        return step(module, *arguments)

    def interrupted(name, *settings):
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(TrainingModule, "training_step", stopping)
            cli.main([name, *settings, f"out={name}"])
        cli.main([name, "resume=true", f"out={name}"])

    interrupted("search", *SHORT)
    scores = [pd.read_csv(f"{each}/scores.csv") for each in ("search", "whole")]
    assert scores[0].dropna(subset="raced_score")["latency_ms"].gt(0).all()
    assert scores[0].drop(columns="latency_ms").equals(scores[1].drop(columns="latency_ms"))
    assert (
        SupernetModule.load_from_checkpoint("search/checkpoints/last.ckpt").network.genotype is None
    )
    settings = "architecture=search/architecture.json", "trainer.max_epochs=2"
    cli.main(["retrain", *settings, "out=alone"])
    interrupted("compare", *settings, "randoms=2")
    weights = [torch.load(f"{each}/model.pt")["state_dict"] for each in ("alone", "compare/winner")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_it_is_the_default_for_folders_and_never_gives_way_silently(monkeypatch, refusal):
    monkeypatch.setattr(pretrained, "SMALL", "backbone")
    quiet = "trainer.enable_progress_bar=false"
    assert "no setting network.channels" in refusal("search", *SHORT, quiet, "network.channels=8")
    Path("backbone/model.safetensors").unlink()
    line = refusal("run", "data=folder", "data.path=photos", quiet)
    assert "space=enas" in line and "space.backbone=" in line
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    ("need", "last"),
    [
        (Need(2000, {}, 40), "small 160"),
        (Need(2000, {}, 500), "large 224"),
        (Need(2000, {}, None), "large 160"),
        (Need(2000, {}, None, "cuda"), "large 224"),
        (Need(2000, {"params": 2e5, "latency_ms": 9}, 500), "small 160"),
        (Need(2000, {"params": 3e6}, 500), "large 160"),
    ],
)
def test_the_backbone_follows_the_limits_the_time_and_the_device(need, last, monkeypatch):
    monkeypatch.setattr(pretrained, "load_backbone", lambda name: (name.split("_")[1], None))
    layout = pretrained.Pretrained().layouts(Task((3, 300, 300), 2), need)[-1]
    assert f"{layout.backbone} {layout.sizes[-1][0]}" == last


def test_small_images_are_not_enlarged_past_use(monkeypatch):
    monkeypatch.setattr(pretrained, "load_backbone", lambda name: (name.split("_")[1], None))
    layouts = pretrained.Pretrained().layouts(Task((3, 64, 64), 2), Need(2000, {}, 500))
    assert [(each.backbone, each.sizes[-1][0]) for each in layouts] == [
        ("small", 96),
        ("small", 128),
        ("large", 128),
    ]
