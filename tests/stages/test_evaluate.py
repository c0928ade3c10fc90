"""What follows a training: scoring the model, acting on its answers, and going on from it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from evo_nas import api, cli
from evo_nas.errors import InputError
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.skeleton import Skeleton
from evo_nas.training.classifier import Classifier

TINTS = {"good": (60, 0, 0), "crack": (0, 60, 0), "dent": (0, 0, 60), "burn": (50, 50, 0)}
COUNTS = {"good": 160, "crack": 50, "dent": 50}
QUICK = {"trainer.enable_progress_bar": False, "recipe.batch_size": 16}
BARELY = QUICK | {"trainer.max_epochs": 1, "trainer.limit_train_batches": 1}
FORMAT_2 = Path(__file__).parents[1] / "formats" / "2" / "classifier.pt"


def parts(root, counts, seed):
    """Smooth patterns, each of its own, with a tint for the class."""
    random = np.random.default_rng(seed)
    for name, count in counts.items():
        Path(root, name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            coarse = random.integers(30, 170, (8, 8, 1)) + TINTS[name] + random.integers(0, 20, 3)
            image = Image.fromarray(coarse.astype(np.uint8))
            image.resize((16, 16), Image.Resampling.BICUBIC).save(
                f"{root}/{name}/{seed}_{number}.png"
            )


def names(folder, *splits):
    table = pd.read_csv(Path(folder, "splits.csv"))
    return set(table["path"][table["split"].isin(splits)])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root, space = tmp_path_factory.mktemp("shared"), Enas(1)
    parts(root / "parts", COUNTS, 0)
    genotype = space.decode([count - 1 for count in space.choices])
    settings = QUICK | {"trainer.max_epochs": 6, "data.cache": root / "cache"}
    settings |= {"recall.target": 0.9, "recall.normal": "good", "data.validation_fraction": 0.25}
    architecture = Architecture(space, genotype, Skeleton(6, 1, 1, (3, 16, 16), 3))
    return api.retrain(architecture, root / "parts", out=root / "model", settings=settings)


@pytest.fixture
def model(trained):
    shutil.copytree(trained.folder.with_name("parts"), "parts")
    return trained.folder


def test_uneven_classes_lead_with_balanced_accuracy_in_the_report(trained):
    page, metrics = (trained.folder / "report.html").read_text(), trained.metrics
    assert f"{metrics['test_balanced_accuracy']:.1%} test balanced accuracy</title>" in page
    assert metrics["test_commonest_accuracy"] == pytest.approx(32 / 52, abs=0.02)
    assert "false alarms" in page.lower() and "Did the search help" not in page


def test_the_training_folder_gives_the_test_figures_again(trained, model, capsys):
    cli.main(["evaluate", f"model={model}", "data=folder", "data.path=parts", "out=scores"])
    assert capsys.readouterr().out.splitlines()[1].startswith("Balanced accuracy")
    metrics = json.loads(Path("scores/metrics.json").read_text())
    assert metrics.pop("seen_images") == len(names(model, "train", "validation"))
    assert metrics == pytest.approx({key: trained.metrics[f"test_{key}"] for key in metrics})
    table = pd.read_csv("scores/predictions.csv")
    assert set(table["path"][~table["seen"]]) == names(model, "test")
    with pytest.raises(InputError, match="overwritten"):
        api.evaluate(model, "parts", out="scores")


def test_new_images_are_scored_by_class_name_without_copies_of_old_ones(model):
    parts("new", {"dent": 12, "good": 30}, 1)
    old = min(name for name in names(model, "train") if name.startswith("good"))
    Image.open(Path("parts", old)).resize((40, 40)).save("new/good/resaved.jpg", quality=90)
    for path in sorted(Path("new/good").iterdir())[:3]:
        path.rename(f"new/dent/mislabelled_{path.name}")
    shutil.copy("new/dent/1_5.png", "new/loose.png")
    result = api.evaluate(model, "new", out="with")
    assert result.table["path"][result.table["seen"]].tolist() == ["good/resaved.jpg"]
    assert result.metrics["accuracy"] == pytest.approx(39 / 42, abs=1e-6)
    assert result.metrics["balanced_accuracy"] == pytest.approx((1 + 12 / 15) / 2)
    api.evaluate(model, "new", out="without", settings={"report.photos": False})
    shared, private = (Path(each, "report.html").read_text() for each in ("with", "without"))
    assert shared.count("<img") == 3 and "mislabelled" in shared
    assert "<img" not in private and "mislabelled" not in private


def test_arrays_are_scored_too_and_what_cannot_be_is_refused(model):
    parts("new", {"crack": 4, "burn": 1}, 2)
    files = [*sorted(Path("new/crack").iterdir()), Path("parts", min(names(model, "train")))]
    images = np.stack([Image.open(path) for path in files])
    np.savez("new.npz", x_test=images, y_test=["crack"] * 5)
    metrics = api.evaluate(model, "new.npz").metrics
    assert (metrics["images"], metrics["seen_images"], metrics["accuracy"]) == (4, 1, 1)
    for data, settings, cause in [
        ((images[4:], ["crack"]), {}, "seen all"),
        ("new", {}, "has no class burn"),
        ("new/crack", {}, "no image has a label"),
        ("new", {"data.size": "8"}, "no use for data.size"),
    ]:
        with pytest.raises(InputError, match=cause):
            api.evaluate(model, data, settings=settings)


def test_an_old_model_says_that_it_has_no_record(capsys):
    classifier = Classifier.load(FORMAT_2)
    images = np.random.default_rng(0).random((6, 8, 8)) * classifier.pixel_range[1]
    result = api.evaluate(FORMAT_2, (images, classifier.classes[:2] * 3), out="scores")
    for text in (capsys.readouterr().out, Path("scores/report.html").read_text()):
        assert "before models kept a record" in text
    assert result.metrics["images"] == 6 and "seen_images" not in result.metrics
    assert api.predict(FORMAT_2, images).table["unfamiliar"].isna().all()


def test_noise_and_blank_frames_are_unfamiliar_and_defects_are_flagged(model):
    random = np.random.default_rng(0)
    blanks = np.broadcast_to(np.arange(0, 256, 5)[:, None, None, None], (52, 16, 16, 3))
    odd = np.concatenate([random.integers(0, 256, (50, 16, 16, 3)), blanks]).astype(np.uint8)
    assert api.predict(model, odd).table["unfamiliar"].all()
    parts("new", {"good": 60, "crack": 60}, 3)
    result = api.predict(model, "new", settings={"probabilities": True})
    text = pd.read_csv(result.path, dtype=str)
    assert list(text)[:5] == ["path", "label", "confidence", "unfamiliar", "flagged"]
    assert set(text["flagged"]) == {"true", "false"}
    table, cracked = result.table, result.table["path"].str.contains("crack")
    assert table["unfamiliar"].mean() < 0.1
    assert table["flagged"][cracked].mean() >= 0.85 and not table["flagged"][~cracked].any()
    shares = table[["probability_crack", "probability_dent", "probability_good"]]
    np.testing.assert_allclose(shares.sum(axis=1), 1, atol=1e-3)
    assert shares.max(axis=1).equals(table["confidence"])


def test_predict_needs_neither_numba_nor_a_home(model):
    program = (
        "import sys; from evo_nas.cli import main; main(['predict', *sys.argv[1:]])\n"
        "print({'numba', 'lightning', 'onnx'} & set(sys.modules))"
    )
    home = Path("home").absolute()
    environment = os.environ | {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    command = [sys.executable, "-c", program, f"model={model}", "input=parts/dent"]
    assert subprocess.check_output(command, env=environment, text=True).endswith("set()\n")
    assert not home.exists()


def test_a_finished_run_takes_another_recall_without_training(trained, model):
    shutil.copytree(model, "again")
    result = api.retrain(out="again", resume=True, settings={"recall.target": 0.99})
    assert result.classifier.alarm.threshold < trained.classifier.alarm.threshold
    assert torch.equal(*(each.classifier.network.classifier.weight for each in (result, trained)))
    assert "extrapolation" in Path("again/report.html").read_text()


@pytest.mark.parametrize("split_seed", [0, 1])
def test_the_next_version_keeps_what_it_knew_and_is_tested_on_nothing_old(model, split_seed):
    parts("parts", {"burn": 30, "good": 30}, 4)
    shutil.copytree(model, "old")
    settings = BARELY | {"data.path": "parts", "data.split_seed": split_seed}
    result = api.retrain(
        model="old", out="next", settings=settings | {"recipe.learning_rate": 1e-6}
    )
    assert result.classifier.classes == ["burn", "crack", "dent", "good"]
    assert len(names("next", "test")) >= 30
    assert not names("next", "test") & names(model, "train", "validation")
    assert not names("next", "validation") & names(model, "train")
    assert min(each.recall.value for each in result.evaluation.by_class[1:]) > 0.8
    shutil.rmtree("old")
    api.retrain(out="next", resume=True, settings={"trainer.max_epochs": 2})
    assert len(pd.read_csv("next/history.csv")) == 2


def test_a_model_remembers_the_images_of_the_one_before_it(model):
    parts("new", {"good": 20, "dent": 20}, 5)
    for path in Path("new").glob("*/*"):
        Image.open(path).convert("L").resize((24, 24)).save(path)
    result = api.retrain(model=model, data="new", out="next", settings=BARELY)
    assert result.classifier.input_shape == (1, 16, 16)
    table = api.evaluate("next", "parts", settings={"data.exclude": "crack"}).table
    assert set(table["path"][~table["seen"]]) <= names(model, "test")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("compare", "not model="),
        ("retrain network.channels=8", "leave out network.channels"),
        ("retrain recall.target=0.9", "one of recall.normal"),
        ("retrain recall.target=0.9 recall.normal=god", "did you mean good?"),
        ("retrain recall.target=0.9 recall.of=dent train_on_validation=true", "held-out"),
    ],
)
def test_settings_that_cannot_hold_are_refused_before_training(trained, refusal, arguments, cause):
    assert cause in refusal(*arguments.split(), f"model={trained.folder}", "out=next")
    assert not Path("next").exists()
