"""Real processes: DDP on loopback, Hydra's launchers, signals and a full disk."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

from evo_nas import cli, storage
from evo_nas.data.datamodule import ImageDataModule
from evo_nas.search import callback, fitness

TINY = [
    *("space.blocks=1", "network.channels=4", "trainer.limit_train_batches=2", "ga.baselines=3"),
    *("ga.population_size=4", "ga.generation_size=4", "trainer.enable_progress_bar=false"),
]


def checkpoint(folder):
    return storage.load_tensors(Path(folder, "checkpoints/last.ckpt"), storage.CHECKPOINT)


def start(*arguments, **options):
    command = [sys.executable, "-m", "evo_nas", *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def wait_for(path, job):
    while job.poll() is None and not Path(path).exists():
        time.sleep(0.02)


def test_two_ranks_divide_the_work_write_one_result_and_resume_exactly(monkeypatch, capfd):
    settings = ["run", *TINY, "trainer.devices=2", "trainer.max_epochs=12", "ga.size_weight=0"]
    scored, batches = [], []
    score, batch = fitness.score_children, ImageDataModule.training_batch
    monkeypatch.setattr(fitness, "score_children", lambda *a: scored.append(len(a[1])) or score(*a))
    monkeypatch.setattr(
        ImageDataModule, "training_batch", lambda *a: batches.append(a[1:]) or batch(*a)
    )
    cli.main([*settings, "out=whole"])
    assert capfd.readouterr().err == ""
    assert scored[0] == max(scored[:9]) == 2
    assert batches[:2] == [(0, 0, 2), (1, 0, 2)]
    assert [path.name for path in Path().glob("[!.]*")] == ["whole"]
    writers = {
        path.name.split(".")[-2] for path in Path("whole/search/tensorboard").glob("events*")
    }
    assert writers == {str(os.getpid())}

    with start(*settings, "out=parts") as job:
        wait_for("parts/search/checkpoints/last.ckpt", job)
        followers = psutil.Process(job.pid).children()
        job.terminate()
        errors = job.communicate(timeout=120)[1]
    assert (job.returncode, len(followers)) == (128 + signal.SIGTERM, 1)
    assert errors.strip() == "Stopped. To continue: evo-nas run resume=true out=parts"
    assert not followers[0].is_running()
    cli.main(["run", "resume=true", "out=parts"])
    for name in ("search/history.csv", "retrain/history.csv", "model.onnx"):
        assert Path("parts", name).read_bytes() == Path("whole", name).read_bytes()


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_launcher_spreads_the_seeds(launcher):
    settings = ["search", *TINY, "trainer.max_epochs=1"]
    with start(*settings, "-m", "seed=1,2", "out=sweep", f"hydra/launcher={launcher}") as job:
        assert job.communicate(timeout=300)[1] == ""
    assert Path("sweep/sweep.csv").read_text().startswith("job,seed,")
    cli.main([*settings, "seed=2", "out=alone"])
    first, second, alone = (
        checkpoint(name)["state_dict"]["network.classifier.weight"]
        for name in ("sweep/0", "sweep/1", "alone")
    )
    torch.testing.assert_close(second, alone, atol=5e-3, rtol=0)
    assert not torch.allclose(first, second, atol=0.05)


@pytest.mark.parametrize(
    ("variable", "flags", "folder"),
    [("SLURM_RESTART_COUNT", [], "job"), ("SUBMITIT_EXECUTOR", ["-m"], "job/0")],
)
def test_a_requeued_job_resumes_by_itself(variable, flags, folder, monkeypatch, capsys):
    settings = ["search", *TINY, "trainer.max_epochs=3", "out=job", *flags]
    generation = callback.GeneticSearch._run_generation
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(
            callback.GeneticSearch,
            "_run_generation",
            lambda search, module: (
                sys.exit(143) if search.generations else generation(search, module)
            ),
        )
        cli.main(settings)
    with pytest.raises(SystemExit):
        cli.main(settings)
    assert "already holds a run" in capsys.readouterr().err
    monkeypatch.setenv(variable, "1")
    cli.main(settings)
    assert "Resuming after epoch 1 of 3" in capsys.readouterr().out
    assert json.loads(Path(folder, "metrics.json").read_text())["generations"] == 3


def test_a_full_disk_is_named_and_spares_the_checkpoint():
    resource = pytest.importorskip("resource")
    cli.main(["search", *TINY, "trainer.max_epochs=1", "out=run"])
    room = Path("run/checkpoints/last.ckpt").stat().st_size // 2
    with start(
        *("search", "resume=true", "out=run", "trainer.max_epochs=2"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    ) as job:
        errors = job.communicate(timeout=120)[1]
    assert job.returncode == 1 and "Traceback" not in errors
    assert "File too large" in errors and "last.ckpt" in errors and "To continue" in errors
    assert len(checkpoint("run")["history"]) == 1
    assert not [*Path("run/checkpoints").glob(".*")]
    cli.main(["search", "resume=true", "out=run"])
    assert len(checkpoint("run")["history"]) == 2


def test_kills_at_random_moments_lose_nothing(capsys):
    path = Path(__file__).parents[2] / "scripts" / "bench" / "kills.py"
    spec = importlib.util.spec_from_file_location("kills", path)
    spec.loader.exec_module(script := importlib.util.module_from_spec(spec))
    script.main(["--kills=2", "--epochs=6"])
    assert "After 2 kills" in capsys.readouterr().out
