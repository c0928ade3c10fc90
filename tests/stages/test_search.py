import csv
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from evo_nas import cli
from evo_nas.evolution.population import Population
from evo_nas.search.module import SupernetModule
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.stages import search as stage
from evo_nas.training.steps import Stepper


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
    assert events.Scalars("result/params")[0].value > 0
    assert "_hparams_/session_start_info" in events.PluginTagToContent("hparams")
    assert {tag for tag in events.Tags()["scalars"] if not tag.startswith("result/")} == {
        *("epoch", "steps/loss", "steps/learning_rate"),
        *("train/loss", "train/learning_rate", "train/images_per_second"),
        *("fitness/min", "fitness/mean", "fitness/max", "fitness/std"),
        *("population/newcomers", "population/diversity"),
        *("best_accuracy/subset", "best_accuracy/whole_validation"),
        *(f"op_share/{op}" for op in Enas.ops),
    }
    assert [event.step for event in events.Scalars("fitness/max")] == [1, 2, 3]
    assert events.Tags()["images"] == ["best_cells"]


def test_the_next_command_that_it_prints_runs_on_the_same_split(run, npz, capsys):
    data = npz("my images, 'v=2' (é) [${x}].npz", x_test=None, y_test=None)
    run("search", "experiment=paper_cifar10", *data, "data.split_seed=5", "out=a b, c=d ${e}")
    _, *command = shlex.split(capsys.readouterr().out.split("Next: ")[1])
    assert "experiment=paper_cifar10" in command
    run(*command, "out=retrain", "seed=9", "network.channels=2", "network.cells_per_stage=1")
    searched, retrained = (
        json.loads(Path(folder, "plan.json").read_text()) for folder in ("a b, c=d ${e}", "retrain")
    )
    assert searched["inputs"]["data"] == retrained["inputs"]["data"]
    cli.main(["search", "resume=true", "out=a b, c=d ${e}", "trainer.max_epochs=4"])
    assert len(history("a b, c=d ${e}")) == 4


def selected(search):
    """How often the least fit of four is chosen as a parent."""
    chosen = search.population.selection(torch.arange(4.0) + 1, 4000, torch.default_generator)
    return round((chosen == 0).double().mean().item(), 1)


@pytest.mark.parametrize(
    ("change", "effect", "expected"),
    [
        ("ga.population_size=6", lambda found: len(found.search.members), 6),
        ("ga.generation_size=9", lambda found: found.search.generation_size, 9),
        ("ga.tournament_size=5", lambda found: selected(found.search), 0),
        ("ga.selection=roulette", lambda found: selected(found.search), 0.1),
        ("ga.tournament_size=1", lambda found: selected(found.search) > 0.15, True),
        ("ga.crossover=uniform", lambda found: found.search.population.crossover_block_size, 1),
        (
            "ga.crossover_probability=0",
            lambda found: found.search.population.crossover_probability,
            0,
        ),
        (
            "ga.mutation_probability=0.5",
            lambda found: found.search.population.mutation_probability,
            0.5,
        ),
        (
            "ga.fitness=accuracy ga.size_weight=0",
            lambda found: found.metrics["fitness"] == found.metrics["supernet_accuracy"],
            True,
        ),
        ("ga.size_weight=1", lambda found: found.search.judge.exponent > 0, True),
        ("ga.scoring_batch_size=4", lambda found: found.search.judge.batch_size, 4),
        ("supernet.scale=0.5", lambda found: found.supernet.layout.input_shape, (3, 3, 5)),
        ("supernet.near_identity=true", lambda found: largest_filter(found) > 1.5, True),
        ("supernet.near_identity=false", lambda found: largest_filter(found) > 1.5, False),
        (
            "space=nasbench201 space.blocks=null",
            lambda found: found.architecture.layout.channels,
            6,
        ),
    ],
)
def test_each_setting_has_its_effect(change, effect, expected, run, npz, monkeypatch):
    results, search = [], stage.search
    monkeypatch.setattr(stage, "search", lambda *a, **k: results.append(search(*a, **k)))
    run("search", *npz(), "trainer.max_epochs=1", *change.split())
    assert effect(results[0]) == expected


def largest_filter(found):
    return max(
        each.max() for name, each in found.supernet.named_parameters() if "depthwise" in name
    )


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
    table = pd.read_csv("sweep/sweep.csv")
    assert table["ga.population_size"].tolist() == [3, 5] and "seed" not in table
    assert table["params"][1] == json.loads(Path("sweep/1/metrics.json").read_text())["params"]


def test_a_search_in_mixed_precision_learns(run, npz):
    options = "trainer.precision=bf16-mixed", "trainer.gradient_clip_val=5", "trainer.max_epochs=8"
    run("search", *npz(), "out=run", *options)
    assert float(history("run")[-1]["best_accuracy/whole_validation"]) > 0.9


def test_a_proxy_that_hides_the_classes_is_enlarged(run, npz, capsys):
    """Stripes of one pixel, across or down, which any shrinking turns to the same grey."""
    labels, noise = np.arange(400) % 2, np.random.default_rng(0).integers(100, size=(400, 32, 32))
    window = np.outer(*[np.hanning(32)] * 2)
    stripes = 75 + 75 * window * (2 * (np.indices((32, 32)) % 2)[labels] - 1)
    data = npz(x_train=(noise + stripes).astype("u1"), y_train=labels, x_test=None, y_test=None)
    options = (
        "trainer.max_epochs=4",
        "trainer.limit_train_batches=6",
        "data.validation_fraction=0.4",
    )
    run("search", *data, "out=run", *options, "ga.scoring_images=64", "recipe.shift=0")
    assert "Enlarging its images" in capsys.readouterr().out
    plan, metrics = (
        json.loads(Path(f"run/{name}.json").read_text()) for name in ("plan", "metrics")
    )
    assert plan["layouts"]["supernet"]["input_shape"] == [1, 32, 32]
    assert metrics["learned"] and metrics["supernet_accuracy"] > 0.9


def test_a_search_that_learns_nothing_names_no_winner(run, npz, capsys):
    run(
        "search",
        *npz(y_train=(np.arange(180) % 10 == 0).astype(int), x_test=None, y_test=None),
        "out=run",
    )
    output = capsys.readouterr().out
    assert "learned nothing" in output and "Winner" not in output
    assert pd.read_csv("run/scores.csv").query("winner == 1")["kind"].item() == "largest"


def test_a_final_round_that_is_stopped_goes_on_from_its_last_lap(run, npz, monkeypatch):
    options = *npz(), "ga.finalists=4", "trainer.max_epochs=6"
    steps, step, stop_at = [], Stepper.step, None

    def counting(runner, *arguments):
        if len(steps) == stop_at:
            raise KeyboardInterrupt
        step(runner, *arguments)
        steps.append(runner.module.network.classifier.weight.tolist())

    monkeypatch.setattr(Stepper, "step", counting)
    run("search", *options, "out=whole")
    whole, steps[:], stop_at = steps[:], [], 4
    with pytest.raises(SystemExit):
        run("search", *options, "out=parts")
    stop_at = None
    cli.main(["search", "resume=true", "out=parts"])
    assert steps == whole and len(whole) == 6


@pytest.mark.parametrize(
    "change",
    ["trainer.gradient_clip_val=1e-3", "recipe.label_smoothing=0.5", "recipe.dropout=0.5"],
)
def test_the_final_round_follows_the_recipe(change, run, npz, monkeypatch):
    """The supernet is left untrained, so that finalists start alike."""
    weights, train = [], Stepper.step

    def recording(runner, *arguments):
        train(runner, *arguments)
        weights.append(runner.module.network.classifier.weight.tolist())

    monkeypatch.setattr(Stepper, "step", recording)
    monkeypatch.setattr(SupernetModule, "optimizer_step", lambda *arguments: arguments[-1]())
    for changes in ([], [], [change]):
        run("search", *npz(), "recipe.optimizer=sgd", "trainer.max_epochs=1", *changes)
    assert weights[:2] == weights[2:4] != weights[4:]
