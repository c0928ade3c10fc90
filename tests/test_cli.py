import os
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml

from evo_nas import cli
from evo_nas.config.commands import COMMANDS
from evo_nas.config.schema import DataConfig

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("serch", "did you mean search?"),
        ("search ga.populaton_size=4", "did you mean ga.population_size?"),
        ("search +ga.populaton_size=4", "did you mean ga.population_size?"),
        ("search max_epochs=4", "did you mean trainer.max_epochs?"),
        ("search --seed 2", "write seed=VALUE"),
        ("search images.npz", "not of the form KEY=VALUE"),
        ("search seed=abc", "seed: Value 'abc'"),
        ("search seed=null", "seed: field 'seed' is not Optional"),
        ("search seed=1,2", "seed=1,2"),
        ("search seed=(", "cannot read"),
        (
            "search ga.population_size=1",
            "ga.population_size=1 is not possible: it must be at least 2",
        ),
        ("search ga.mutation_probability=1.5", "at most 1"),
        ("search recipe.learning_rate=nan", "recipe.learning_rate=nan is not possible"),
        ("search recipe.drop_path=1", "below 1"),
        ("search trainer.max_epochs=0", "trainer.max_epochs=0"),
        ("search ga.selection=tornament", "did you mean tournament?"),
        ("search data=imagenet", "data=imagenet is not one of cifar10, cifar100, digits"),
        ("search experiment=paper", "paper_cifar10"),
        ("search data=npz", "needs data.path="),
        ("search data.path=a.npz", "add data=npz"),
        ("search data=npz data.path=absent.npz", "absent.npz does not exist"),
        ("search data=npz data.path=.", "is a folder"),
        ("search resume=true", "needs out=DIR"),
        ("search resume=true out=absent", "holds no run"),
        ("search budget=15", "a time with a unit"),
        ("search budget=0s", "a time with a unit"),
        ("search limits.params=0", "above 0"),
        (
            "search limits.params=10",
            "the smallest value possible for this space, size and data is 43",
        ),
        ("run limits.params=10 out=a/b", "the smallest value possible"),
        ("search space=nasbench201 limits.macs=1e3", "limits.macs=1000 cannot be met"),
        ("search plan=absent.json", "absent.json does not exist"),
        ("search data=folder data.path=absent", "absent does not exist"),
        ("search data=folder data.path=. data.size=big", "HEIGHTxWIDTH"),
        ("search trainer.num_nodes=2", "needs srun or torchrun"),
        ("export", "needs model=DIR"),
        ("export model=.", "model.pt does not exist"),
        ("predict data=digits", "predict has no setting data"),
        ("search out=~typo/run", "names no user's home"),
        ("search -m out=~typo/run", "names no user's home"),
        ("search resume=true out=~typo/run", "names no user's home"),
        ("search out=caf\udce9", "is not UTF-8"),
        ("search space=nasbench201 space.blocks=3", "has no setting space.blocks"),
        ("search space._target_=absent.Space", "cannot be imported"),
        ("search space._target_=collections.Counter", "gives no evo_nas.spaces.space.Space"),
        ("search limits.cost=5", "needs its function"),
        ("search out=", "out is empty"),
        ("retrain", "needs architecture=FILE"),
        ("retrain architecture=absent.json", "absent.json does not exist"),
        ("retrain ga.population_size=4", "retrain has no setting ga.population_size"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing_behind(arguments, cause, refusal):
    assert cause in refusal(*arguments.split())
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"y_train": np.arange(5)}, "5 labels but x_train has 180 images"),
        ({"x_train": np.full((180, 4, 4), np.nan)}, "NaN"),
        ({"y_train": np.zeros(180)}, "one class"),
        ({"y_train": None}, "has no y_train; it holds x_train, x_test, y_test"),
        ({"y_test": None}, "has no y_test"),
        ({"classes": np.array(["a", "b", "c"], object)}, "cannot read classes: it holds Python"),
    ],
)
def test_bad_data_is_refused_before_a_folder_is_made(changes, cause, npz, refusal):
    assert cause in refusal("search", *npz(**changes), "out=run")
    assert not Path("run").exists()


def test_broken_json_is_named_with_its_line(refusal):
    Path("a.json").write_text('{\n"format": 1,\n}')
    assert "line 2" in refusal("retrain", "architecture=a.json")


def composed(capsys, *arguments):
    cli.main([*arguments, "--cfg", "job"])
    return yaml.safe_load(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("data", "channels", "batch"), [("cifar10", 20, 256), ("cifar100", 48, 128)]
)
def test_the_presets_hold_the_published_settings(data, channels, batch, capsys):
    search = composed(capsys, "search", f"experiment=paper_{data}")
    retrain = composed(capsys, "retrain", f"+experiment=paper_{data}", "data=npz")
    common = {"optimizer": "sgd", "momentum": 0.9, "weight_decay": 1e-4, "schedule": "step"}
    common |= {"warmup": 0, "label_smoothing": 0, "dropout": 0.3, "shift": 0.125, "cutout": 0.5}
    common |= {"crop": None, "rotation": 0, "brightness": 0, "contrast": 0}
    assert search["recipe"] == common | {"batch_size": batch, "learning_rate": 0.1, "drop_path": 0}
    assert retrain["recipe"] == common | {
        "batch_size": 256,
        "learning_rate": 0.05,
        "drop_path": 0.1,
    }
    assert (search["trainer"]["max_epochs"], retrain["trainer"]["max_epochs"]) == (320, 600)
    assert search["trainer"]["limit_train_batches"] is None
    assert search["supernet"] == {
        "channels": channels,
        "cells_per_stage": 2,
        "scale": 1,
        "near_identity": False,
    }
    assert search["network"] == retrain["network"] == {"channels": 48, "cells_per_stage": 4}
    published = {"population_size": 20, "generation_size": 20, "mutation_probability": 0.02}
    published |= {"selection": "roulette", "crossover": "block", "fitness": "accuracy", "warmup": 0}
    published |= {"exploration": 0, "size_weight": 0, "finalists": 0}
    assert published.items() <= search["ga"].items()
    assert (search["data"]["name"], retrain["data"]["name"]) == (data, "npz")
    assert search["data"]["flip"] and retrain["data"]["flip"]


@pytest.mark.parametrize("data", ["digits", "mnist", "npz"])
def test_flips_are_off_where_they_could_change_the_class(data, capsys):
    preset = "default" if data == "npz" else "paper_cifar10"
    config = composed(capsys, "search", f"data={data}", f"experiment={preset}")
    assert not DataConfig(**config["data"]).flips


@pytest.mark.parametrize("name", COMMANDS)
def test_the_examples_in_the_help_compose(name, capsys):
    for example in COMMANDS[name].examples:
        if "--multirun" not in example:
            assert "out" in composed(capsys, name, *shlex.split(example))


def test_help_and_mistakes_need_no_torch():
    program = (
        "import sys; from evo_nas.cli import main; main(['search', '--help'])\n"
        "try: main(['search', 'ga.population_size=0'])\n"
        "except SystemExit: print('torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "ga.tournament_size=5" in output
    assert output.endswith("False\n")


def test_a_built_wheel_finds_its_configs_from_any_folder(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall("site")
    output = subprocess.check_output(
        [sys.executable, "-m", "evo_nas", "search", "experiment=paper_cifar100", "--info", "all"],
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        text=True,
    )
    assert str(tmp_path / "site" / "evo_nas" / "conf") in output
    assert "max_epochs: 320" in output


@pytest.mark.parametrize("data", ["cifar10", "cifar100"])
def test_run_takes_each_stages_part_of_a_preset(data, capsys):
    search, retrain, both = (
        composed(capsys, name, f"experiment=paper_{data}", "--resolve")
        for name in ("search", "retrain", "run")
    )
    assert (both["search"]["recipe"], both["recipe"]) == (search["recipe"], retrain["recipe"])
    assert (both["ga"], both["supernet"]) == (search["ga"], search["supernet"])
    assert (both["search"]["max_epochs"], both["trainer"]["max_epochs"]) == (320, 600)
    fast, again = (composed(capsys, name, f"experiment=h100_{data}") for name in ("run", "compare"))
    assert fast["data"]["name"] == data and fast["search"]["share"] >= 0.25
    assert all(fast[key] == again[key] for key in ("recipe", "network", "train_on_validation"))
