import csv
import json
import shlex
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from evo_nas import cli
from evo_nas.evolution.population import Population
from evo_nas.search.module import SupernetModule
from evo_nas.search.race import Runner
from evo_nas.spaces.enas.genotype import OPS


def history(folder):
    with Path(folder, "history.csv").open() as file:
        return list(csv.DictReader(file))


def test_it_writes_its_files_and_shows_its_progress(run, npz, capsys):
    run("search", *npz(), "trainer.log_every_n_steps=2")
    (folder,) = Path("outputs").iterdir()
    written = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
    assert written == {
        *("architecture.json", "history.csv", "metrics.json", "plan.json", "config.yaml"),
        *("checkpoints", "tensorboard", "scores.csv", "pareto"),
    }
    progress = capsys.readouterr().err
    assert f"left, best fitness {float(history(folder)[-1]['fitness/max']):.3f}" in progress

    events = EventAccumulator(str(folder / "tensorboard")).Reload()
    assert set(events.Tags()["scalars"]) == {
        *("epoch", "steps/loss", "steps/learning_rate"),
        *("train/loss", "train/learning_rate", "train/images_per_second"),
        *("fitness/min", "fitness/mean", "fitness/max", "fitness/std"),
        *("population/newcomers", "population/diversity"),
        *("best_accuracy/subset", "best_accuracy/whole_validation"),
        *(f"op_share/{op}" for op in OPS),
    }
    assert [event.step for event in events.Scalars("fitness/max")] == [1, 2, 3]
    assert events.Tags()["images"] == ["best_cells"]


def test_the_next_command_that_it_prints_runs_on_the_same_split(run, npz, capsys):
    data = npz("my images, 'v=2' (é) [${x}].npz", x_test=None, y_test=None)
    run("search", *data, "data.split_seed=5", "out=a b, c=d ${e}")
    _, *command = shlex.split(capsys.readouterr().out.split("Next: ")[1])
    run(*command, "out=retrain", "seed=9")
    searched, retrained = (
        json.loads(Path(folder, "plan.json").read_text()) for folder in ("a b, c=d ${e}", "retrain")
    )
    assert searched["inputs"]["data"] == retrained["inputs"]["data"]
    cli.main(["search", "resume=true", "out=a b, c=d ${e}", "trainer.max_epochs=4"])
    assert len(history("a b, c=d ${e}")) == 4


@pytest.mark.parametrize(
    "change",
    [
        "seed=1",
        "ga.population_size=6",
        "ga.generation_size=9",
        "ga.selection=roulette",
        "ga.tournament_size=1",
        "ga.crossover=uniform",
        "ga.crossover_probability=0",
        "ga.mutation_probability=0.5",
        "ga.fitness=accuracy",
        "ga.scoring_batch_size=4",
        "ga.size_weight=0",
        "ga.exploration=0",
        "supernet.scale=0.5",
        "supernet.near_identity=false",
    ],
)
def test_each_setting_reaches_the_search(change, run, npz):
    run("search", *npz(), "out=a", "trainer.max_epochs=2")
    run("search", *npz(), "out=b", "trainer.max_epochs=2", change)
    assert history("a") != history("b")


def test_children_are_random_during_the_warmup_and_bred_after_it(run, npz, monkeypatch):
    bred, sample = [], Population.sample

    def recording(population, generator):
        bred.append(len(history("run")))
        return sample(population, generator)

    monkeypatch.setattr(Population, "sample", recording)
    run("search", *npz(), "out=run", "trainer.max_epochs=4", "ga.warmup=0.5", "ga.exploration=0")
    assert bred == [2, 2, 2, 3, 3, 3]
    assert [bool(row["fitness/max"]) for row in history("run")] == [False, False, True, True]


def test_a_sweep_gives_each_job_a_folder(run, npz):
    run("search", *npz(), "out=sweep", "-m", "ga.population_size=3,5", "trainer.max_epochs=1")
    for job, size in enumerate((3, 5)):
        assert f"population_size: {size}" in Path(f"sweep/{job}/config.yaml").read_text()
        assert Path(f"sweep/{job}/architecture.json").exists()


def test_mixed_precision_runs_on_the_plain_kernels(run, npz):
    run("search", *npz(), "out=run", "trainer.precision=bf16-mixed", "trainer.gradient_clip_val=5")
    assert 0 < float(history("run")[-1]["fitness/max"]) < 1


@pytest.mark.parametrize(
    "change",
    ["trainer.gradient_clip_val=1e-3", "recipe.label_smoothing=0.5", "recipe.dropout=0.5"],
)
def test_the_final_round_follows_the_recipe(change, run, npz, monkeypatch):
    """The supernet is left untrained, so that finalists start alike."""
    weights, train = [], Runner.train

    def recording(runner, *arguments):
        train(runner, *arguments)
        weights.append(runner.network.classifier.weight.tolist())

    monkeypatch.setattr(Runner, "train", recording)
    monkeypatch.setattr(SupernetModule, "optimizer_step", lambda *arguments: arguments[-1]())
    for changes in ([], [], [change]):
        run("search", *npz(), "recipe.optimizer=sgd", "trainer.max_epochs=1", *changes)
    assert weights[:2] == weights[2:4] != weights[4:]
