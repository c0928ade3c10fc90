"""Imports run down the list in docs/code.md."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import evo_nas

PACKAGE = Path(evo_nas.__file__).parent
LAYERS = (
    "__main__ __init__ cli api stages planning report search training neuroevolution edl kernels "
    "deploy spaces evolution data watching hardware seeding storage config migrations limits errors"
)


def imports():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    yield path.relative_to(PACKAGE).with_suffix("").parts, prefix + alias.name


def test_no_part_imports_one_above_it():
    place = LAYERS.split().index
    upward = [
        (parts, name)
        for parts, name in imports()
        if name.startswith("evo_nas.") and place(name.split(".")[1]) < place(parts[0])
    ]
    assert upward == []


def test_each_secret_has_one_keeper():
    def users(*starts):
        return {parts[0] for parts, name in imports() if name.startswith(starts)}

    of_cells = [
        f"evo_nas.spaces.{name}" for name in ("skeleton", "blocks", "enas", "nasb", "darts")
    ]
    assert users(*of_cells) == {"spaces"}
    assert users("numba", "llvmlite") == {"kernels"}
    assert users("evo_nas.kernels") == {"kernels", "training"}
    assert users("hydra") == {"cli"}


def test_a_search_runs_without_the_kernels_and_never_loads_numba():
    shutil.copytree(PACKAGE, "evo_nas", ignore=shutil.ignore_patterns("kernels"))
    program = (
        "import sys; from evo_nas import api\n"
        "api.search(settings={'trainer.max_epochs': 1, 'trainer.limit_train_batches': 1, "
        "'space.blocks': 1, 'ga.scoring_images': 8})\n"
        "print(api.__file__, 'numba' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.endswith(f"{Path('evo_nas/api.py').absolute()} False\n")
