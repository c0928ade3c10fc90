"""NAS-Bench-201's table of true accuracies (Dong and Yang, 2020), for the benchmarks alone."""

from pathlib import Path

import pandas as pd

from evo_nas.errors import InputError
from evo_nas.spaces.nasbench201 import NasBench201


def _genes(arch: str) -> tuple[int, ...] | None:
    try:
        return tuple(map(list(NasBench201.ops).index, NasBench201().from_json(arch)))
    except InputError:
        return None


def read_table(path: Path) -> pd.DataFrame:
    """By the benchmark's string. `genes` are without dead edges, and None where no path is left."""
    table = pd.read_csv(path, index_col="arch")
    return table.assign(genes=[_genes(arch) for arch in table.index])
