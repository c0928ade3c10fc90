import errno
import json
import threading
from pathlib import Path

import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary.writer.record_writer import RecordWriter

from evo_nas import hardware, watching
from evo_nas.config.schema import EvolveConfig, OptionalTableConfig
from evo_nas.neuroevolution.evolution import Evolution
from evo_nas.neuroevolution.tasks import EvolvedModel
from evo_nas.stages import evolve

TABLE = ("data=table", "data.path=table.csv", "max_generations=300", "out=run")


def metrics(folder="run"):
    return json.loads(Path(folder, "metrics.json").read_text())


def test_by_default_it_solves_xor_and_saves_the_network(run):
    run("evolve", "runs=3", "out=run")
    assert metrics()["solved"] == [True] * 3
    assert len(metrics()["generations"]) == 3
    patterns = [[0, 0, 0], [0, 1, 0], [1, 1, 0], [1, 1, 1]]
    assert EvolvedModel.load("run/model.pt").predict(patterns).tolist() == [0, 1, 0, 1]
    curves = EventAccumulator("run/tensorboard").Reload().Tags()["scalars"]
    assert {"error/best", "mutation/rate", "mutation/dynstep", "population/diversity"} <= set(
        curves
    )


def test_an_unsolved_run_counts_as_the_limit(run):
    run("evolve", "task=parity", "parity_bits=5", "max_generations=30", "out=run")
    assert (metrics()["generations"], metrics()["solved"], metrics()["params"]) == (
        [30],
        [False],
        36,
    )


@pytest.mark.parametrize(
    "change",
    [
        "operators.selection=inverse_roulette",
        "operators.crossover=two_point",
        "operators.dynstep_interval=1",
        "operators.steps_per_mutation=2",
        "operators.reset_at_full_rate=true",
        "coding.overflow=clamp",
        "coding.limit=100",
    ],
)
def test_each_reading_of_the_paper_is_an_option(change, run):
    common = ("algorithm=heuristic", "operators.rate_increment=0.1", "runs=4", "max_generations=60")
    run("evolve", *common, "out=a")
    run("evolve", *common, "out=b", change)
    assert metrics("a")["errors"] != metrics("b")["errors"]


def test_it_classifies_a_table(run, table):
    run("evolve", *TABLE, "data.target=kind", "data.drop=price")
    assert metrics()["test_accuracy"] > 0.9 > 0.6 > metrics()["baseline_accuracy"]
    assert (EvolvedModel.load("run/model.pt").predict(table) == table["kind"]).mean() > 0.9


def test_it_regresses_a_table_in_its_own_units(run, table):
    run("evolve", *TABLE, "data.target=price", "data.drop=[kind, noise]")
    assert metrics()["baseline_rmse"] == pytest.approx(36, abs=8)
    assert metrics()["test_rmse"] < 8


def test_it_is_scored_on_rows_it_never_saw(run, table):
    table.assign(coin=table["noise"].rank(method="first") % 2).head(40).to_csv(
        "table.csv", index=False
    )
    run("evolve", *TABLE, "data.target=coin", "data.test_fraction=0.5", "max_generations=1500")
    assert metrics()["errors"][0] < 0.1
    assert metrics()["test_accuracy"] < 0.8


def held_out(frame, **settings):
    frame.to_csv("table.csv", index=False)
    data = OptionalTableConfig("table", "table.csv", target="kind", **settings)
    return evolve.make_task(EvolveConfig(data=data))[1:]


def test_no_held_out_row_repeats_a_training_row(table):
    train, test = held_out(pd.concat([table] * 3).assign(id=range(900)))
    assert not set(train.features["price"] + train.features["noise"]) & set(
        test.features["price"] + test.features["noise"]
    )


def test_a_table_of_one_category_is_still_split(table):
    assert set(held_out(table[["colour", "kind"]])[1].features["colour"]) == {"red", "blue"}


def test_a_run_of_version_1_reads_and_splits_as_it_did(table):
    train, test = held_out(table.assign(id=["007", "3.10"] * 150), version=1)
    assert (train.fingerprint(), len(test.features)) == ("e35bf50fa9cc508f", 60)


def test_thousands_of_classes_are_refused(refusal):
    Path("table.csv").write_text("x,y\n" + "".join(f"{n},c{n // 2}\n" for n in range(4000)))
    assert "2,000 classes" in refusal("evolve", *TABLE, "data.target=y")


def test_escape_codes_in_a_table_do_not_reach_the_terminal(run, table, capsys, refusal):
    table = table.assign(kind="\x1b[2J" + table["kind"]).rename(columns={"noise": "\x1b[31m"})
    table.to_csv("table.csv", index=False)
    run("evolve", *TABLE, "data.target=kind", "max_generations=1")
    shown = capsys.readouterr().out + refusal("evolve", *TABLE, "out=other")
    assert "\x1b" not in shown and r"\x1b[31m" in shown and r"\x1b[2J" in shown


@pytest.mark.parametrize(("runs", "asked"), [(100, "cpu"), (10_000, "auto")])
def test_only_large_work_looks_for_a_gpu(runs, asked, monkeypatch):
    seen = []
    monkeypatch.setattr(hardware, "choose_device", lambda d: seen.append(d) or torch.device("cpu"))
    config = EvolveConfig(runs=runs)
    evolve.make_evolution(config, evolve.make_task(config)[0])
    assert seen == [asked]


@pytest.mark.parametrize("command", ["evolve", "features"])
def test_a_disk_that_fills_under_the_curves_gives_no_traceback(command, run, monkeypatch, capsys):
    write, records = RecordWriter.write, []

    def filling(writer, data):
        records.append(threading.current_thread())
        if len(records) > 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(writer, data)

    monkeypatch.setattr(RecordWriter, "write", filling)
    monkeypatch.setattr(threading, "excepthook", threading.__excepthook__)
    watching.quiet_writer_threads.cache_clear()
    with pytest.raises(SystemExit):
        run(command, "out=run")
    records[0].join()
    errors = capsys.readouterr().err
    assert "No space left" in errors and "Traceback" not in errors


def test_an_interrupted_run_ends_exactly_as_a_whole_one(run, monkeypatch):
    run("evolve", "runs=6", "out=whole")
    run_round = Evolution.run_round

    def interrupted(evolution):
        if evolution.scored == 75:
            raise KeyboardInterrupt
        run_round(evolution)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Evolution, "run_round", interrupted)
        patch.setattr(evolve, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
        run("evolve", "runs=6", "out=parts")
    run("evolve", "resume=true", "out=parts")
    assert metrics("parts") | {"seconds": 0} == metrics("whole") | {"seconds": 0}
    assert Path("parts/history.csv").read_text() == Path("whole/history.csv").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("coding.limit=5", "initial ones reach ±10"),
        ("population_size=21", "must be even"),
        ("parity_bits=6", "add task=parity"),
        ("runs=1000000000", "GiB is free"),
        ("algorithm=heuristik", "did you mean heuristic?"),
        ("data=digits", "not one of none, table"),
        ("data.path=table.csv", "add data=table"),
        ("data=table data.path=table.csv", "needs data.target="),
        ("data=table data.path=table.csv data.target=id", "too few rows"),
        ("data=table data.path=table.csv data.target=kind data.drop=prize", "did you mean price?"),
    ],
)
def test_a_mistake_is_refused_before_a_folder_is_made(arguments, cause, refusal, table):
    assert cause in refusal("evolve", "out=run", *arguments.split())
    assert not Path("run").exists()
