"""Kill `evo-nas run` at random moments, resume it each time, and compare it with a whole run.

After each kill -9, every checkpoint must load and must be no older than it was after the last.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from evo_nas import storage

SETTINGS = [
    *("space.blocks=2", "network.channels=8", "trainer.limit_train_batches=4", "ga.baselines=4"),
    *("ga.population_size=4", "ga.generation_size=4", "trainer.enable_progress_bar=false"),
]
COMPARED = ("search/history.csv", "retrain/history.csv", "architecture.json", "model.onnx")


def start(out: Path, settings: list[str]) -> subprocess.Popen[bytes]:
    own = ["resume=true"] if (out / "config.yaml").exists() else settings
    command = [sys.executable, "-u", "-m", "evo_nas", "run", f"out={out}", *own]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def finish(job: subprocess.Popen[bytes]) -> None:
    job.communicate()
    if job.returncode:
        sys.exit(f"the run ended with {job.returncode}")


def wait_for_work(job: subprocess.Popen[bytes]) -> float:
    """Wait for its first line. A kill during the imports before it could break nothing."""
    assert job.stdout
    job.stdout.readline()
    return time.monotonic()


def epochs_saved(out: Path) -> list[int]:
    paths = [out / stage / "checkpoints" / "last.ckpt" for stage in ("search", "retrain")]
    return [
        len(storage.load_tensors(path, storage.CHECKPOINT)["history"]) if path.exists() else 0
        for path in paths
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--epochs", type=int, default=60, help="of each stage")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    settings, moments = (
        [*SETTINGS, f"trainer.max_epochs={options.epochs}"],
        random.Random(options.seed),
    )

    with tempfile.TemporaryDirectory() as folder:
        whole, killed = Path(folder, "whole"), Path(folder, "killed")
        began = wait_for_work(job := start(whole, settings))
        finish(job)
        longest, before, kills = 2 * (time.monotonic() - began) / options.kills, [0, 0], 0
        while kills < options.kills:
            with start(killed, settings) as job:
                wait_for_work(job)
                time.sleep(moment := moments.uniform(0, longest))
                if job.poll():
                    sys.exit(f"a resumed run ended with {job.returncode}")
                if job.poll() == 0:
                    longest /= 2
                    continue
                job.kill()
            kills, now = kills + 1, epochs_saved(killed)
            print(f"kill {kills} after {moment:.2f} s: epochs saved {now}", flush=True)
            if any(new < old for new, old in zip(now, before, strict=True)):
                sys.exit("a checkpoint went backwards")
            before = now
        finish(start(killed, settings))
        for name in COMPARED:
            if (whole / name).read_bytes() != (killed / name).read_bytes():
                sys.exit(f"{name} differs from that of the whole run")
    print(f"After {kills} kills, {', '.join(COMPARED)} are byte for byte those of the whole run.")


if __name__ == "__main__":
    main()
