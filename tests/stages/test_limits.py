import json
from pathlib import Path

import pandas as pd
import pytest

from evo_nas import cli
from evo_nas.spaces import runtime
from evo_nas.spaces.architecture import Architecture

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
    front = scores.dropna().sort_values("pareto")
    assert front[measure].is_monotonic_increasing and front["fitness"].is_monotonic_increasing
    assert front["fitness"].max() == scores["fitness"].max()
    run("retrain", *npz(), f"architecture=run/pareto/{front['pareto'].iloc[0]}", "out=point")
    assert json.loads(Path("point/metrics.json").read_text())["params"] == front["params"].iloc[0]


def test_a_latency_limit_holds_as_measured_even_where_the_estimate_is_wrong(npz, monkeypatch):
    def latency(model, seconds=0):
        """No sum of costs can foresee this machine's slow max pooling."""
        ops = [node.op_type for node in model.graph.node]
        return model.ByteSize() / 50_000 + 0.02 * ops.count("MaxPool")

    monkeypatch.setattr(runtime, "latency_ms", latency)
    cli.main(["search", *npz(), *SHORT, "space.blocks=2", "limits.latency_ms=0.8"])
    times = [latency(runtime.to_onnx(each.build())) for each in written()]
    assert 0.4 < max(times) <= 0.8


def test_an_impossible_latency_is_refused_with_the_least_possible(npz, refusal):
    line = refusal("search", *npz(), "limits.latency_ms=0.00001")
    assert float(line.split("is ")[-1]) > 0.00001


def test_retraining_narrows_a_network_to_its_limits(npz, run):
    run("search", *npz(), "out=run")
    limit = written()[0].cost()["params"] - 1
    run("retrain", *npz(), "architecture=run/architecture.json", f"limits.params={limit}", "out=b")
    assert Architecture.load(Path("b/architecture.json")).skeleton.channels == 5


def test_compare_trains_every_network_alike_and_reports_the_spread(npz, run, capsys):
    cli.main(["search", *npz(), *SHORT, "space.blocks=2", "limits.params=9000"])
    run("compare", *npz(), "architecture=run/architecture.json", "out=c", "randoms=3")
    table = pd.read_csv("c/comparison.csv", index_col="name")
    assert list(table.index) == ["winner", "largest", "random1", "random2", "random3"]
    sizes, randoms = table["params"], table["test_accuracy"].iloc[2:]
    assert sizes["winner"] <= sizes["largest"] <= 9000
    assert sizes.iloc[2:].tolist() == pytest.approx([sizes["winner"]] * 3, rel=0.05)
    plans = [json.loads(Path("c", name, "plan.json").read_text()) for name in table.index]
    assert len({str((plan["steps_per_epoch"], plan["settings"])) for plan in plans}) == 1
    metrics = json.loads(Path("c/metrics.json").read_text())
    lead = table.loc["winner", "test_accuracy"] - randoms.mean()
    assert metrics["lead_over_random"] == pytest.approx(lead, abs=1e-5)
    assert metrics["random_std"] == pytest.approx(randoms.std(), abs=1e-5)
    assert f"{100 * lead:+.2f} points" in capsys.readouterr().out

    before = Path("c/random2/model.pt").stat().st_mtime_ns
    cli.main(["compare", "resume=true", "out=c"])
    assert Path("c/random2/model.pt").stat().st_mtime_ns == before
