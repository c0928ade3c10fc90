"""Files that released versions wrote must go on opening, with the same meaning.

Each folder of tests/formats/ is named after its format number, and its files never change.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from evo_nas import cli
from evo_nas.edl.model import FeatureModel
from evo_nas.neuroevolution.tasks import EvolvedModel
from evo_nas.spaces.architecture import Architecture
from evo_nas.training.checkpoints import AtomicCheckpointIO
from evo_nas.training.classifier import Classifier

ROWS = pd.DataFrame({"size": [1.0, 7.0], "colour": ["red", "blue"]})

each_format = pytest.mark.parametrize(
    "folder", sorted(Path(__file__).with_name("formats").iterdir())
)


def outputs(folder):
    features = FeatureModel.load(folder / "edl.pt")
    images = torch.linspace(0, 1, 128).view(2, 1, 8, 8)
    return {
        "cost": list(Architecture.load(folder / "architecture.json").cost().values()),
        "classifier": Classifier.load(folder / "classifier.pt").network(images).tolist(),
        "evolved": EvolvedModel.load(folder / "evolved.pt").predict(ROWS).tolist(),
        "edl": features.edl.transform(features.encoder.transform(ROWS)).tolist(),
    }


@each_format
def test_saved_models_give_the_outputs_they_gave(folder):
    expected = json.loads((folder / "outputs.json").read_text())
    for name, values in outputs(folder).items():
        np.testing.assert_allclose(values, expected[name], atol=1e-4, err_msg=name)


@each_format
@pytest.mark.parametrize("name", ["search", "retrain"])
def test_a_saved_run_resumes_with_its_optimiser(name, folder):
    shutil.copytree(folder / name, "run")
    given = [f"architecture={folder / 'architecture.json'}"] if name == "retrain" else []
    cli.main([name, "resume=true", "out=run", "trainer.max_epochs=2", *given])
    assert pd.read_csv("run/history.csv")["epoch"].tolist() == [1, 2]
    checkpoint = AtomicCheckpointIO().load_checkpoint("run/checkpoints/last.ckpt")
    states = checkpoint["optimizer_states"][0]["state"].values()
    assert max(state["step"] for state in states) == checkpoint["global_step"] == 4
