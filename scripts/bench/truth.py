"""The tables of true accuracies, for the benchmarks alone.

They are NAS-Bench-201's (Dong and Yang, 2020) and NAS-Bench-Macro's (Su et al., 2021).
"""

from pathlib import Path

import pandas as pd

from evo_nas.errors import InputError
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.nasbench201 import NasBench201
from evo_nas.spaces.nasbench_macro import NasBenchMacro
from evo_nas.spaces.space import Genes, Need, Task


def _cell_genes(arch: str) -> Genes | None:
    try:
        return tuple(map(list(NasBench201.ops).index, NasBench201().from_json(arch)))
    except InputError:
        return None


def read_table(path: Path) -> tuple[Candidates, pd.DataFrame]:
    """The table's space, and its rows by their string. `genes` are None where no path is left."""
    table = pd.read_csv(path, dtype={"arch": str}).set_index("arch")
    if table.index[0].isdigit():
        space = NasBenchMacro()
        genes = [space.canonical([*map(int, arch)]) for arch in table.index]
    else:
        space, genes = NasBench201(), [*map(_cell_genes, table.index)]
    (layout,) = space.layouts(Task((3, 32, 32), 10), Need(50_000, {}))
    return Candidates(space, layout), table.assign(genes=genes)
