"""A user's op, space, fitness and cost, from files of the user's own."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from evo_nas import api, cli
from evo_nas.errors import InputError
from evo_nas.spaces import darts
from evo_nas.training.classifier import Classifier

SHORT = ["trainer.max_epochs=2", "trainer.limit_train_batches=2", "ga.baselines=3", "out=run"]


@pytest.fixture(autouse=True)
def own_files(isolated, monkeypatch):
    for path in (Path(__file__).parents[1] / "examples").glob("*.py"):
        shutil.copy(path, ".")
    Path("my_darts.py").write_text(Path(darts.__file__).read_text().replace('"darts"', '"mine"'))
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    for name in ("gated_op", "chain_space", "my_darts"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("target", ["gated_op.GatedEnas", "my_darts.Darts"])
def test_it_runs_resumes_and_exports_only_when_named(target, npz, refusal, capsys):
    own = f"space._target_={target}"
    small = "space.blocks=1", "network.channels=2", "ga.population_size=3"
    # Only the largest of all networks has enough of the new op to be preferred.
    fitness = "ga.fitness_function=own_fitness.gates"
    Path("own_fitness.py").write_text(
        "def gates(x, y, child): return str(child.genotype).count('gate')"
    )
    cli.main(["run", *npz(), *SHORT, *small, own, fitness])
    assert own in capsys.readouterr().out.split("Next: ")[1]
    assert Path("run/model.onnx").exists() and "<img" in Path("run/report.html").read_text()

    del sys.modules[module := target.split(".")[0]]
    assert f"give {own} again" in refusal("run", "resume=true", "out=run", fitness)
    assert "space._target_=" in refusal("export", "model=run", "out=elsewhere")
    assert "space._target_=" in refusal("retrain", "architecture=run/architecture.json")
    assert module not in sys.modules
    cli.main(["run", "resume=true", "out=run", "trainer.max_epochs=3", own, fitness])
    assert len(pd.read_csv("run/retrain/history.csv")) == 3


def test_a_plan_names_no_code(npz):
    cli.main(["search", *npz(), *SHORT, "space.blocks=1"])
    plan = json.loads(Path("run/plan.json").read_text())
    plan["settings"] |= {"space._target_": "gated_op.GatedEnas"}
    Path("plan.json").write_text(json.dumps(plan))
    cli.main(["search", *npz(), *SHORT, "space.blocks=1", "plan=plan.json", "out=again"])
    assert "gated_op" not in sys.modules


def test_a_small_space_takes_arguments_a_fitness_and_a_cost(npz):
    own = "space._target_=chain_space.Chain", "space.arguments={depth:3}"
    limit = "limits.cost_function=chain_space.filter_area", "limits.cost=30"
    cli.main(
        ["search", *npz(), *SHORT, *own, *limit, "ga.fitness_function=chain_space.worst_recall"]
    )
    scores = pd.read_csv("run/scores.csv")
    areas = [sum((2 * gene + 1) ** 2 for gene in json.loads(each)) for each in scores["genotype"]]
    assert scores["cost"].tolist() == areas and 20 < max(areas) <= 30
    assert (scores["fitness"] == scores["score"]).all()
    assert (scores["score"] <= scores["supernet_accuracy"] + 1e-6).all()


def test_python_objects_need_no_importable_name(arrays):
    from chain_space import Chain

    class Local(Chain):
        name = "local"

    settings = {"trainer.max_epochs": 2, "trainer.limit_train_batches": 2, "ga.finalists": 0}
    fewest = {"space": Local(2), "fitness": lambda x, y, child: -child.cost()["params"]}
    result = api.run(arrays, out="run", settings=settings, **fewest)
    assert Classifier.load("run", Local(2)).architecture.genotype == (0, 0)
    assert len(api.predict("run", arrays["x_test"], space=Local(2)).table) == 30
    with pytest.raises(InputError, match="never imported"):
        api.run(arrays, out="run", resume=True)
    assert (
        api.run(arrays, out="run", resume=True, **fewest).metrics["params"]
        == result.metrics["params"]
    )
