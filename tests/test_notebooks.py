import json
from pathlib import Path

import matplotlib
import pytest

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
CHECKS = {
    "quick_start": lambda names: names["accuracy"] > 0.85,
    "search_analysis": lambda names: names["history"]["fitness/max"].iloc[-1] > 0.5,
    "evolve_weights": lambda names: (
        names["macro_f1"](names["layer"], names["test"]) > names["before"]
    ),
    "nsl_kdd_features": lambda names: names["probe"].score(names["x_test"], names["y_test"]) > 0.8,
}


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_to_a_sound_result(path):
    matplotlib.use("agg")
    names = {}
    for cell in json.loads(path.read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert CHECKS[path.stem](names)
