"""Budgets, on a clock that only the work moves, so that no test waits or depends on the machine."""

import json
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch

from evo_nas import cli
from evo_nas.planning.search import affordable_counts
from evo_nas.spaces import runtime
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.skeleton import CellBody, Skeleton
from evo_nas.training.module import TrainingModule

SMALL = "space.blocks=1 supernet.channels=2 network.channels=4 ga.population_size=3 ga.baselines=3"


@pytest.fixture
def clock(monkeypatch):
    """A training step takes `step` seconds, and a pass without gradients a tenth of a second."""

    class Clock:
        now, step = 1000.0, 1.0

    each = CellBody.each

    def timed(body, maps, genotypes):
        Clock.now += len(genotypes) * (Clock.step if torch.is_grad_enabled() else 0.1)
        return each(body, maps, genotypes)

    monkeypatch.setattr(CellBody, "each", timed)
    monkeypatch.setattr(time, "perf_counter", lambda: Clock.now)
    monkeypatch.setattr(runtime, "latency_ms", lambda model: 1.0)
    return Clock


@pytest.fixture
def start(npz, genotypes):
    Architecture(Enas(1), genotypes(1, 1)[0], Skeleton(3, 1, 1, (3, 6, 10), 3)).save(Path("a.json"))

    def command(name, *overrides):
        own = SMALL.split() if name in ("search", "run") else ["architecture=a.json"]
        cli.main([name, *npz(), *own, *overrides])

    return command


def plan(folder):
    return json.loads(Path(folder, "plan.json").read_text())


def slow_down(monkeypatch, clock, at_step, to):
    step = TrainingModule.training_step

    def slowed(module, *arguments):
        if module.global_step == at_step:
            if to is None:
                raise KeyboardInterrupt
            clock.step = to
        return step(module, *arguments)

    monkeypatch.setattr(TrainingModule, "training_step", slowed)


@pytest.mark.parametrize("name", ["search", "retrain", "run", "compare"])
def test_a_command_ends_on_time_and_its_plan_repeats_it(name, start, clock):
    start(name, "budget=4m", "out=a")
    assert clock.now - 1000 == pytest.approx(240, rel=0.1)
    clock.step = 7.0
    start(name, "plan=a/plan.json", "out=b")
    files = [*Path("a").rglob("history.csv"), *Path("a").rglob("architecture.json")]
    assert len(files) >= 2
    for path in files:
        assert Path("b", path.relative_to("a")).read_text() == path.read_text()


@pytest.mark.parametrize("name", ["search", "retrain"])
@pytest.mark.parametrize("step", [0.6, 2.5])
def test_a_change_of_speed_is_corrected_and_the_schedule_completes(
    name, step, start, clock, monkeypatch
):
    slow_down(monkeypatch, clock, 20, step)
    start(name, "budget=4m", "out=a")
    assert clock.now - 1000 == pytest.approx(240, rel=0.1)
    rates = pd.read_csv("a/history.csv")["train/learning_rate"]
    assert len(rates) == plan("a")["epochs"]
    assert rates.iloc[-1] < 0.05 * rates.max()
    assert len(set(plan("a")["steps_per_epoch"])) > 1


@pytest.mark.parametrize("name", ["search", "retrain", "run"])
def test_a_resumed_run_has_only_the_rest_of_its_budget(name, start, clock, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        slow_down(patch, clock, 100, None)
        start(name, "budget=5m", "out=a")
    used, clock.now = clock.now - 1000, 90_000.0
    cli.main([name, "resume=true", "out=a"])
    assert used + clock.now - 90_000 == pytest.approx(300, rel=0.15)


def test_a_budget_that_is_far_too_short_still_ends_with_a_scored_winner(start, clock, capsys):
    start("search", "budget=1s", "out=a")
    assert "past the budget" in capsys.readouterr().out
    assert 0 < json.loads(Path("a/metrics.json").read_text())["fitness"] < 1


def test_with_no_budget_the_time_is_foretold_and_the_seed_alone_fixes_the_work(
    start, clock, capsys
):
    start(
        "retrain",
        "out=a",
        "recipe.batch_size=2",
        "trainer.limit_train_batches=1",
        "train_on_validation=false",
    )
    minutes, seconds = map(int, capsys.readouterr().out.split("take ")[1].split()[0:3:2])
    assert clock.now - 1000 == pytest.approx(60 * minutes + seconds, rel=0.2)
    assert plan("a")["steps_per_epoch"] == [1] * 30


def test_a_plan_of_another_command_or_a_damaged_one_is_refused(run, npz, start, refusal):
    run("search", *npz(), "out=a")
    assert "no plan for evo-nas retrain" in refusal(
        "retrain", *npz(), "architecture=a.json", "plan=a"
    )
    Path("bad.json").write_text(json.dumps(plan("a") | {"steps_per_epoch": [3, 0]}))
    assert "bad.json is damaged" in refusal("search", "plan=bad.json")
    assert "is for other data: its list of classes" in refusal("search", "plan=a")
    assert "the plan is for 6" in refusal("search", *npz(), "plan=a", "network.channels=8")


@pytest.mark.parametrize(("seconds", "expected"), [(None, 12), (600, 12), (40, 3), (-1, 2)])
def test_a_search_that_cannot_afford_its_scoring_has_a_smaller_population(seconds, expected):
    usual = {"population_size": 12, "generation_size": 12}
    assert affordable_counts(usual, seconds, 0.01) == dict.fromkeys(usual, expected)


@pytest.mark.parametrize(("asked", "share"), [((), 0.1), (("search.share=0.3",), 0.3)])
def test_a_run_that_is_short_of_passes_searches_less_unless_told(
    asked, share, start, clock, monkeypatch
):
    clock.step = 20.0
    monkeypatch.setattr("evo_nas.stages.run._retrain", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        start("run", "budget=10m", "recipe.batch_size=16", *asked, "out=a")
    assert plan("a/search")["budget_seconds"] == pytest.approx(600 * share, abs=45)
