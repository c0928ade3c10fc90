import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from evo_nas.config.schema import DataConfig, RetrainConfig, TrainerConfig
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.skeleton import Skeleton
from evo_nas.stages.retrain import retrain
from evo_nas.training.classifier import Classifier

SCRIPT = Path(__file__).parents[2] / "scripts" / "retrain.py"


@pytest.fixture(autouse=True)
def architecture(isolated, genotypes):
    Architecture(Enas(3), genotypes(1)[0], Skeleton(12, 1, 1, (3, 32, 32), 100)).save(
        Path("a.json")
    )


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def test_it_learns_the_digits_with_an_architecture_from_other_data():
    result = retrain(
        RetrainConfig(
            data=DataConfig("digits"), architecture="a.json", trainer=TrainerConfig(max_epochs=8)
        )
    )
    assert result.metrics["test_accuracy"] > 0.93
    assert result.classifier.network.skeleton == Skeleton(12, 1, 1, (1, 8, 8), 10)


def test_the_saved_model_gives_the_reported_accuracy_and_size(run, npz, arrays):
    labels = np.where(np.arange(30) < 7, 0, arrays["y_test"])
    data = npz(y_test=labels, classes=np.array(["red", "green", "blue"]))
    run("retrain", *data, "architecture=a.json", "out=run", "trainer.max_epochs=10")
    classifier = Classifier.load("run/model.pt")
    images = torch.from_numpy(arrays["x_test"]).permute(0, 3, 1, 2) / 255
    predicted = [classifier.network(image[None]).argmax().item() for image in images]
    assert predicted == arrays["y_test"].tolist()
    assert metrics("run")["test_accuracy"] == pytest.approx(26 / 30, abs=1e-6)
    assert metrics("run")["params"] == sum(w.numel() for w in classifier.network.parameters())
    assert classifier.classes == ["red", "green", "blue"]


@pytest.mark.parametrize("key", ["drop_path", "dropout", "cutout", "shift", "label_smoothing"])
def test_each_regulariser_is_on_by_default(key, run, npz):
    common = (*npz(), "architecture=a.json", "trainer.limit_train_batches=null")
    common += ("recipe.batch_size=81", "network.channels=4", "trainer.max_epochs=15")
    run("retrain", *common, "out=on")
    run("retrain", *common, "out=off", f"recipe.{key}=0")
    assert Path("on/history.csv").read_text() != Path("off/history.csv").read_text()


def test_the_papers_preset_widens_the_network_and_trains_on_every_image(run, npz):
    run(
        "retrain",
        "experiment=paper_cifar10",
        *npz(),
        "architecture=a.json",
        "out=run",
        "trainer.max_epochs=1",
        "recipe.batch_size=256",
    )
    assert Architecture.load(Path("run/architecture.json")).layout.channels == 48
    assert json.loads(Path("run/plan.json").read_text())["steps_per_epoch"] == [1]
    assert "validation_accuracy" not in metrics("run")


def test_the_script_is_the_command_and_prints_no_library_noise():
    options = ["architecture=a.json", "data=digits", "out=run", "trainer.max_epochs=1"]
    done = subprocess.run(
        [sys.executable, SCRIPT, *options, "trainer.enable_progress_bar=false"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert f"Test accuracy: {metrics('run')['test_accuracy']:.2%}" in done.stdout
    assert done.stderr == ""


def test_a_network_trained_for_a_few_steps_predicts_as_it_trained(run, npz, arrays):
    plain = [f"recipe.{key}=0" for key in ("drop_path", "cutout", "shift")]
    short = ("trainer.max_epochs=2", "recipe.batch_size=180", "recipe.learning_rate=1e-6")
    run("retrain", *npz(), "architecture=a.json", "out=run", *plain, *short)
    classifier = Classifier.load("run/model.pt")
    network, tolerance = classifier.network, 0.1 / (classifier.temperature or 1)
    images = torch.from_numpy(arrays["x_train"]).permute(0, 3, 1, 2) / 255
    torch.testing.assert_close(network(images), network.train()(images), atol=tolerance, rtol=0)


def test_with_no_data_it_takes_the_searchs_or_stops(run, npz, refusal):
    assert "add data=" in refusal("retrain", "architecture=a.json")
    run("search", *npz(x_test=None, y_test=None), "data.split_seed=4", "out=search")
    run("retrain", "architecture=search/architecture.json", "out=run")
    inputs = [
        json.loads(Path(each, "plan.json").read_text())["inputs"] for each in ("search", "run")
    ]
    assert inputs[0].items() <= inputs[1].items()


@pytest.mark.parametrize(
    ("options", "steps"), [(["train_on_validation=true"], 180 // 9), ([], 162 // 9)]
)
def test_the_validation_images_are_trained_on_only_if_they_decide_nothing(options, steps, run, npz):
    whole = "trainer.limit_train_batches=null", "recipe.batch_size=9", "trainer.max_epochs=1"
    run("retrain", *npz(), "architecture=a.json", "network.channels=2", "out=run", *whole, *options)
    assert json.loads(Path("run/plan.json").read_text())["steps_per_epoch"] == [steps]
    assert ("validation_accuracy" in metrics("run")) == (not options)
    assert (Classifier.load("run").temperature is None) == bool(options)
