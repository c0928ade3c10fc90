import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import settings
from PIL import Image

from evo_nas import cli
from evo_nas.evolution.operators import random_genomes
from evo_nas.seeding import seeded_weights
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.darts import Darts
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.nasbench201 import NasBench201
from evo_nas.spaces.nasbench_macro import NasBenchMacro
from evo_nas.spaces.skeleton import Skeleton

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

HUB = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
SMALL = {
    "search": (
        "trainer.max_epochs=3 trainer.limit_train_batches=3 recipe.batch_size=16 space.blocks=2 "
        "supernet.channels=4 supernet.cells_per_stage=1 network.channels=6 "
        "network.cells_per_stage=1 ga.population_size=4 ga.generation_size=4 ga.scoring_images=12 "
        "ga.baselines=3 ga.finalists=2"
    ),
    "retrain": "trainer.max_epochs=3 trainer.limit_train_batches=3 recipe.batch_size=16",
    "features": "edl.steps_per_epoch=40",
}
SMALL["run"] = SMALL["search"] + " search.recipe.batch_size=16"
SMALL["compare"] = SMALL["retrain"] + " randoms=2"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Downloaded weights are kept between tests.
    monkeypatch.setenv("HF_HOME", HUB)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    torch.manual_seed(0)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def genotypes():
    def draw(count, blocks=3):
        generator = torch.Generator().manual_seed(1)
        genomes = random_genomes(torch.tensor(Enas(blocks).choices), count, generator)
        return [Enas(blocks).decode(genes) for genes in genomes.tolist()]

    return draw


@pytest.fixture(
    params=[Enas(3), NasBench201(), NasBenchMacro(), Darts(2)], ids=lambda space: space.name
)
def space(request):
    return request.param


@pytest.fixture
def children(space):
    def draw(count):
        candidates = Candidates(space, Skeleton(4, 1, 1, (3, 8, 8), 2))
        return list(map(space.decode, candidates.distinct(count, torch.Generator().manual_seed(1))))

    return draw


@pytest.fixture
def arrays():
    """Three classes of 6 x 10 colour images, each bright in a channel of its own."""
    random = np.random.default_rng(0)

    def split(count):
        labels = np.arange(count) % 3
        images = random.integers(0, 156, (count, 6, 10, 3)) + 100 * np.eye(3)[labels, None, None]
        return images.astype(np.uint8), labels

    (x_train, y_train), (x_test, y_test) = split(180), split(30)
    return {"x_train": x_train, "y_train": y_train, "x_test": x_test, "y_test": y_test}


@pytest.fixture
def npz(arrays, tmp_path):
    """Saves `arrays` with changes, None dropping an array, and returns the data's settings."""

    def save(name="images.npz", **changes):
        kept = {key: value for key, value in (arrays | changes).items() if value is not None}
        np.savez(tmp_path / name, **kept)
        return "data=npz", f"data.path={tmp_path / name}"

    return save


@pytest.fixture
def photos(arrays):
    """Saves the training images as photos/CLASS/NUMBER.png, and returns the data's settings."""

    def save(root="photos", classes=("red", "green", "blue"), count=90):
        for number in range(count):
            path = Path(root, classes[arrays["y_train"][number]], f"{number}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(arrays["x_train"][number]).save(path)
        return "data=folder", f"data.path={root}"

    return save


@pytest.fixture
def run():
    """The real command on its real configs, shrunk."""

    def command(name, *overrides):
        applying = any(override.startswith("model=") for override in overrides)
        small = [] if applying else SMALL.get(name, "").split()
        if name in ("run", "search") and not any(each.startswith("space=") for each in overrides):
            small.append("space=enas")
        cli.main([name, *small, *overrides])

    return command


@pytest.fixture
def refusal(capsys):
    """Runs a command that must fail with one line, and returns that line."""

    def command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            cli.main(list(arguments))
        assert stop.value.code not in (0, None)
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return command


@pytest.fixture
def table():
    """Saved as table.csv. `kind` follows from a number and a category, and `price` is linear."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": [f"row-{number}" for number in range(300)],
            "length (mm)": random.normal(50, 10, 300).round(2),
            "noise": random.random(300).round(3),
            "colour": random.choice(["red", "blue"], 300),
        }
    )
    frame["kind"] = np.where(frame["length (mm)"] > 50, frame["colour"] + " long", "=short")
    frame["price"] = (1000 + 3 * frame["length (mm)"] + 40 * (frame["colour"] == "red")).round(2)
    frame.to_csv("table.csv", index=False)
    return frame


@pytest.fixture(scope="session")
def save_tiny():
    """Saves a timm network with random weights, as a folder for `space.backbone=`."""
    import timm
    from timm.models._hub import save_for_hf

    def save(name, folder, **arguments):
        with seeded_weights(0):
            network = timm.create_model(name, num_classes=2, **arguments)
            for module in network.modules():
                if isinstance(module, torch.nn.BatchNorm2d):
                    torch.nn.init.uniform_(module.weight, 0.5, 1)
                    torch.nn.init.normal_(module.bias, 0.3, 0.3)
                    module.running_var.fill_(0.01)
        save_for_hf(network, folder, model_args=arguments, safe_serialization=True)
        return network

    return save
