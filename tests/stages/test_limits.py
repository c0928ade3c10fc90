import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from evo_nas import cli
from evo_nas.report.comparison import summary
from evo_nas.spaces import runtime
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.latency import Latencies
from evo_nas.training.classifier import Classifier

SHORT = [
    *("trainer.max_epochs=2", "trainer.limit_train_batches=2", "recipe.batch_size=16", "out=run"),
    *("supernet.channels=2", "supernet.cells_per_stage=1"),
    *("ga.population_size=3", "ga.baselines=4", "ga.finalists=2"),
]


def written():
    return [
        Architecture.load(p) for p in [Path("run/architecture.json"), *Path("run/pareto").iterdir()]
    ]


@pytest.mark.parametrize(
    ("chosen", "measure", "limit"),
    [("enas", "params", 9000), ("enas", "macs", 200_000), ("nasbench201", "params", 400_000)],
)
def test_the_winner_and_the_front_keep_the_limit(chosen, measure, limit, npz, run, capsys):
    cli.main(["search", *npz(), *SHORT, f"space={chosen}", f"limits.{measure}={limit}"])
    assert "supernet estimates" in capsys.readouterr().out
    assert all(each.cost()[measure] <= limit for each in written())
    scores = pd.read_csv("run/scores.csv")
    assert {"random", "largest"} <= set(scores["kind"])
    assert scores.loc[scores["kind"] == "largest", measure].item() > 0.8 * limit
    assert scores.loc[scores["winner"] == 1, "params"].item() == written()[0].cost()["params"]
    front = scores.dropna(subset="pareto").sort_values("pareto")
    assert front[measure].is_monotonic_increasing and front["score"].is_monotonic_increasing
    assert front["score"].max() == scores["score"].max()
    assert scores.loc[scores["winner"] == 1, "genotype"].item().count("skip_connect") == (
        Path("run/architecture.json").read_text().count("skip_connect")
    )
    run("retrain", f"architecture=run/pareto/{front['pareto'].iloc[0]}", "out=point")
    assert json.loads(Path("point/metrics.json").read_text())["params"] == front["params"].iloc[0]


@pytest.fixture
def slow_pooling(monkeypatch):
    """No sum of costs can foresee this machine's slow max pooling."""

    def measure(latencies, child):
        pools = list(child.space.ops_in(child.genotype)).count("max_pool_3x3")
        latency = child.cost()["params"] / 12_000 + 0.06 * pools
        return latencies.timings.setdefault(latencies._key(child), latency)

    monkeypatch.setattr(Latencies, "measure", measure)
    return lambda child: measure(Latencies(), child)


def test_a_latency_limit_holds_as_measured_even_where_the_estimate_is_wrong(npz, slow_pooling):
    cli.main(["search", *npz(), *SHORT, "space.blocks=2", "limits.latency_ms=0.8"])
    assert 0.2 < slow_pooling(written()[0]) <= 0.8 / 1.1


def test_a_model_that_is_too_slow_once_exported_gives_way_to_a_faster_one(
    run, npz, slow_pooling, monkeypatch, capsys
):
    timings = iter([0.69, 0.69, 0.5])
    monkeypatch.setattr(runtime, "latency_ms", lambda *_: next(timings))
    run("run", *npz(), "space.blocks=1", "limits.latency_ms=0.6", "out=run")
    assert "takes 0.69 ms, not 0.6" in capsys.readouterr().out
    metrics, shipped = json.loads(Path("run/metrics.json").read_text()), Classifier.load("run")
    assert (metrics["latency_ms"], metrics["params"]) == (
        0.5,
        shipped.architecture.cost()["params"],
    )
    assert shipped.architecture == Architecture.load("run/architecture.json")
    assert shipped.architecture.layout.channels < 6
    assert Path("run/model.onnx").read_bytes() == Path("run/retrain/faster/model.onnx").read_bytes()


def test_an_impossible_latency_is_refused_with_the_least_possible(npz, refusal):
    line = refusal(
        "search", *npz(), "space.blocks=1", "network.channels=1", "limits.latency_ms=0.00001"
    )
    assert float(line.split("is ")[-1]) > 0.00001


def test_retraining_narrows_a_network_to_its_limits(npz, run):
    run("search", *npz(), "out=run")
    limit = written()[0].cost()["params"] - 1
    run("retrain", *npz(), "architecture=run/architecture.json", f"limits.params={limit}", "out=b")
    assert Architecture.load(Path("b/architecture.json")).layout.channels == 5


def test_compare_trains_every_network_alike_and_reports_the_spread(npz, run, capsys):
    cli.main(["search", *npz(), *SHORT, "space.blocks=2", "limits.params=9000"])
    run("compare", *npz(), "architecture=run/architecture.json", "out=c", "randoms=3")
    table = pd.read_csv("c/comparison.csv", index_col="name")
    assert list(table.index) == ["winner", "largest", "random1", "random2", "random3"]
    sizes, randoms = table["params"], table["test_accuracy"].iloc[2:]
    assert sizes["winner"] <= sizes["largest"] <= 9000
    assert sizes.iloc[2:].tolist() == pytest.approx([sizes["winner"]] * 3, rel=0.05)
    plans = [json.loads(Path("c", name, "plan.json").read_text()) for name in ("winner", "random3")]
    assert len({str((plan["steps_per_epoch"], plan["settings"])) for plan in plans}) == 1
    metrics = json.loads(Path("c/metrics.json").read_text())
    lead = table.loc["winner", "test_accuracy"] - randoms.mean()
    assert metrics["lead_over_random"] == pytest.approx(lead, abs=1e-5)
    assert metrics["random_std"] == pytest.approx(randoms.std(), abs=1e-5)
    assert f"{100 * lead:+.2f} points" in capsys.readouterr().out

    before = Path("c/random2/model.pt").stat().st_mtime_ns
    cli.main(["compare", "resume=true", "out=c"])
    assert Path("c/random2/model.pt").stat().st_mtime_ns == before


@pytest.mark.parametrize(("randoms", "images"), [(2, 10_000), (5, 10_000), (8, 600), (5, 100)])
def test_compare_finds_a_lead_that_is_not_there_one_time_in_twenty(randoms, images):
    accuracies = np.random.default_rng(0).binomial(images, 0.9, (1500, randoms + 2)) / images
    declared = np.mean([summary(row, images)["clearly_ahead"] for row in accuracies.tolist()])
    assert declared == pytest.approx(0.05, abs=0.017)
    assert summary([0.95, 0.9, *accuracies[0, :5] / 100 + 0.891], images)["clearly_ahead"]
