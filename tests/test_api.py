import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import TensorDataset

from evo_nas import api
from evo_nas.errors import InputError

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


def test_the_best_of_a_search_retrains_on_its_data_with_callbacks_and_loggers(arrays):
    epochs, logger = [], CSVLogger("logs", version=0)
    counter = LambdaCallback(
        on_train_epoch_end=lambda trainer, _: epochs.append(trainer.current_epoch)
    )
    found = api.search(arrays, settings=SEARCH, callbacks=[counter], loggers=[logger])
    assert epochs == [0, 1] and "fitness/max" in Path(logger.log_dir, "metrics.csv").read_text()
    trained = api.retrain(found.search.best, out="model", settings=SHORT)
    assert trained.classifier.architecture == found.architecture
    assert trained.metrics["test_images"] == 30
    longer = api.retrain(data=arrays, out="model", resume=True, settings={"trainer.max_epochs": 3})
    assert longer.classifier.architecture == found.architecture
