import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader, TensorDataset

from evo_nas import api
from evo_nas.data.images import ImageSet
from evo_nas.errors import InputError
from evo_nas.search.callback import GeneticSearch
from evo_nas.search.module import SupernetModule
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.network import Network
from evo_nas.spaces.skeleton import Skeleton

SHORT = {"trainer.max_epochs": 2, "trainer.limit_train_batches": 2}
SEARCH = {**SHORT, "space.blocks": 1, "network.channels": 4, "ga.baselines": 3}


def as_dataset(arrays):
    images = torch.from_numpy(arrays["x_train"]).permute(0, 3, 1, 2) / 255
    return TensorDataset(images, torch.from_numpy(arrays["y_train"]))


def test_paths_arrays_and_datasets_give_one_result(arrays, npz):
    npz(x_test=None, y_test=None)
    pair = arrays["x_train"], arrays["y_train"]
    sources = [Path("images.npz"), pair, as_dataset(arrays), as_dataset(arrays).tensors]
    folders = [api.search(source, settings=SEARCH).folder for source in sources]
    assert len({(folder / "history.csv").read_text() for folder in folders}) == 1


def test_the_stages_chain_and_resume_from_memory(arrays, refusal):
    found = api.search(arrays, settings=SEARCH)
    api.retrain(found.folder / "architecture.json", arrays, out="model", settings=SHORT)
    assert "pass them to it again" in refusal("retrain", "resume=true", "out=model")
    trained = api.retrain(
        data=arrays, out="model", resume=True, settings={"trainer.max_epochs": 20}
    )
    table = api.predict("model", arrays["x_test"]).table
    accuracy = (table["label"].astype(int) == arrays["y_test"]).mean()
    assert accuracy == pytest.approx(trained.metrics["test_accuracy"]) == 1
    assert api.export("model").difference < 1e-4


@pytest.mark.parametrize(
    ("data", "settings", "cause"),
    [
        (None, {"limits.param": 5}, "did you mean limits.params"),
        (None, {"seed": "one"}, "seed: Value 'one'"),
        ([1, 2], {}, "data must be a path"),
        ({"images": 1}, {}, "it takes x_train"),
        (TensorDataset(torch.zeros(9, 4, 4)), {}, "pairs"),
    ],
)
def test_a_mistake_is_an_input_error(data, settings, cause):
    with pytest.raises(InputError, match=cause):
        api.search(data, settings=settings)


def test_it_does_not_import_hydra():
    program = (
        "import sys, evo_nas.api; print('evo_nas.cli' in sys.modules or 'hydra' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.mark.filterwarnings("ignore")
def test_the_module_and_the_callback_work_in_a_users_own_trainer(arrays):
    candidates = Candidates(Enas(2), Skeleton(8, 1, 1, (3, 6, 10), 3), {"params": 20_000})
    validation = ImageSet(torch.from_numpy(arrays["x_test"]), torch.from_numpy(arrays["y_test"]))
    search = GeneticSearch(candidates, validation)
    module = SupernetModule(Network(candidates.skeleton, candidates.space).start_near_identity())
    trainer = Trainer(max_epochs=4, callbacks=[search], accelerator="cpu")
    trainer.fit(module, DataLoader(as_dataset(arrays), batch_size=32, shuffle=True))
    assert module.history[-1]["best_accuracy/whole_validation"] > 0.9
    assert search.best.cost()["params"] <= 20_000
