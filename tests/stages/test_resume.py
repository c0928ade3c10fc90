import gc
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from filelock import FileLock

from evo_nas import cli, storage
from evo_nas.errors import InputError
from evo_nas.search import dashboard
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.skeleton import Skeleton
from evo_nas.training.module import TrainingModule


@pytest.fixture
def start(run, npz, genotypes):
    Architecture(Enas(3), genotypes(1)[0], Skeleton(4, 1, 1, (3, 6, 10), 3)).save(Path("a.json"))

    def command(name, *overrides):
        run(name, *npz(), *(["architecture=a.json"] if name == "retrain" else []), *overrides)

    return command


def checkpoint(folder):
    return torch.load(Path(folder, "checkpoints/last.ckpt"), weights_only=True)


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
@pytest.mark.parametrize(
    ("name", "step"), [("search", 1), ("search", 4), ("search", 10), ("retrain", 7)]
)
def test_an_interrupted_run_ends_exactly_as_a_whole_one(
    name, step, optimizer, start, monkeypatch, capsys
):
    options = ["trainer.max_epochs=4", "seed=3", f"recipe.optimizer={optimizer}"]
    options += ["ga.warmup=0.5"] if name == "search" else []
    start(name, "out=whole", *options)
    training_step = TrainingModule.training_step

    def interrupted(module, *arguments):
        if module.global_step == step:
            raise KeyboardInterrupt
        return training_step(module, *arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(TrainingModule, "training_step", interrupted)
        start(name, "out=parts", *options)
    assert f"To continue: evo-nas {name} resume=true out=parts" in capsys.readouterr().err

    Path("elsewhere").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        cli.main([name, "resume=true", "out=../parts"])
    for file in ("history.csv", "architecture.json"):
        assert Path("parts", file).read_text() == Path("whole", file).read_text()
    ours, whole = (checkpoint(folder)["state_dict"] for folder in ("parts", "whole"))
    torch.testing.assert_close(ours, whole, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["search", "retrain"])
def test_a_finished_run_resumes_to_the_same_result_or_for_more_epochs(name, start, refusal):
    start(name, "out=run")
    finished = Path("run/architecture.json").read_text(), Path("run/history.csv").read_text()
    cli.main([name, "resume=true", "out=run"])
    assert (
        Path("run/architecture.json").read_text(),
        Path("run/history.csv").read_text(),
    ) == finished
    cli.main([name, "resume=true", "out=run", "trainer.max_epochs=5"])
    assert checkpoint("run")["global_step"] == 15
    assert Path("run/history.csv").read_text().startswith(finished[1])
    assert "5 epochs are already done" in refusal(
        name, "resume=true", "out=run", "trainer.max_epochs=2"
    )


def test_a_run_is_neither_overwritten_nor_resumed_as_another(start, refusal, npz, arrays):
    start("search", "out=run", "seed=3")
    files = {path: path.read_bytes() for path in Path("run").rglob("[!.]*") if path.is_file()}
    resume = ("resume=true", "out=run")
    assert "already holds a run" in refusal("search", "out=run")
    assert "already holds a run" in refusal("retrain", "architecture=a.json", *npz(), "out=run")
    assert "seed was 3 and is now 0" in refusal("search", *resume, "seed=0")
    assert "data.name was npz" in refusal("search", *resume, "data=digits")
    assert "another command" in refusal("retrain", *resume)
    with FileLock("run/.lock"):
        assert "in use" in refusal("search", *resume)
    npz(x_train=arrays["x_train"][::-1])
    assert "data has changed" in refusal("search", *resume)
    assert all(path.read_bytes() == content for path, content in files.items())


def test_a_damaged_checkpoint_is_named(start, refusal):
    start("retrain", "out=run")
    path = Path("run/checkpoints/last.ckpt")
    path.write_bytes(path.read_bytes()[:1000])
    assert "last.ckpt is damaged" in refusal("retrain", "resume=true", "out=run")


def test_a_diverging_loss_stops_with_advice_and_spares_the_checkpoint(start, monkeypatch, capsys):
    def spoil(module, *_):
        if module.global_step == 4:
            module.network.classifier.bias.data.fill_(torch.nan)

    monkeypatch.setattr(TrainingModule, "on_train_batch_start", spoil)
    with pytest.raises(SystemExit, match="1"):
        start("search", "out=run")
    assert "lower recipe.learning_rate" in capsys.readouterr().err
    assert all(weight.isfinite().all() for weight in checkpoint("run")["state_dict"].values())


def test_a_failed_write_leaves_the_old_file():
    storage.save_tensors(Path("model.pt"), "classifier", {"value": 1})
    with (
        pytest.raises(OSError, match=r"No space.*model\.pt"),
        storage.replacing(Path("model.pt")) as file,
    ):
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert storage.load_tensors(Path("model.pt"), "classifier")["value"] == 1
    assert [path.name for path in Path().iterdir()] == ["model.pt"]
    with pytest.raises(InputError, match="kind 'classifier'"):
        storage.load_tensors(Path("model.pt"), "checkpoint")


def test_sigterm_exits_non_zero_and_says_how_to_continue():
    command = "-m evo_nas search out=run trainer.max_epochs=9999 trainer.limit_train_batches=2"
    with subprocess.Popen(
        [sys.executable, *command.split()], stderr=subprocess.PIPE, text=True
    ) as job:
        try:
            while job.poll() is None and not Path("run/checkpoints/last.ckpt").exists():
                time.sleep(0.1)
            job.send_signal(signal.SIGTERM)
            errors = job.communicate(timeout=120)[1]
        finally:
            job.kill()
    assert job.returncode == 128 + signal.SIGTERM
    assert "To continue: evo-nas search resume=true out=run" in errors
    assert checkpoint("run")["global_step"] % 2 == 0


def test_one_changed_byte_in_a_model_is_noticed():
    storage.save_tensors(Path("model.pt"), "classifier", {"weights": torch.ones(1000)})
    content = bytearray(Path("model.pt").read_bytes())
    content[content.index(torch.ones(100).numpy().tobytes())] ^= 1
    Path("model.pt").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        storage.load_tensors(Path("model.pt"), "classifier")


def test_running_out_of_memory_ends_with_advice_and_spares_the_checkpoint(
    start, monkeypatch, capsys
):
    def exhaust(module, *_):
        if module.global_step == 4:
            raise torch.OutOfMemoryError

    monkeypatch.setattr(TrainingModule, "on_train_batch_start", exhaust)
    with pytest.raises(SystemExit, match="1"):
        start("search", "out=run")
    assert "out of memory; start again with a smaller batch" in capsys.readouterr().err
    assert checkpoint("run")["global_step"] == 3


def test_memory_stays_flat_over_200_generations(start, monkeypatch):
    counts, end = {}, TrainingModule.on_train_epoch_end

    def counting(module):
        end(module)
        if module.current_epoch in (39, 199):
            gc.collect()
            counts[module.current_epoch] = len(gc.get_objects()), psutil.Process().memory_info().rss

    monkeypatch.setattr(TrainingModule, "on_train_epoch_end", counting)
    monkeypatch.setattr(dashboard, "_SECONDS_BETWEEN_DRAWINGS", 9999)
    short = "space.blocks=1 trainer.limit_train_batches=1 ga.warmup=0 ga.mutation_probability=0.3"
    start("search", "trainer.max_epochs=201", *short.split())
    assert counts[199][0] - counts[39][0] < 3000
    assert counts[199][1] - counts[39][1] < 30 * 2**20
