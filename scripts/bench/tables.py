"""CPU seconds to read a small, a long and a wide table, as the least of three readings."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from evo_nas.data.table import read_table

SHAPES = (120, 4), (200_000, 20), (200, 5_000), (200, 20_000)


def write(path: Path, rows: int, columns: int) -> None:
    """Numbers of four decimals, but for a label and one column of categories."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(0, 10, (rows, columns - 2)).round(4)).add_prefix("value_")
    words = {name: random.choice(["red", "green", "blue"], rows) for name in ("colour", "label")}
    table.assign(**words).to_csv(path, index=False)


def seconds(path: Path) -> float:
    started = time.process_time()
    read_table(path, target="label")
    return time.process_time() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for rows, columns in SHAPES:
            write(path := Path(folder, "table.csv"), rows, columns)
            least = min(seconds(path) for _ in range(3))
            print(f"| {rows:,} x {columns:,} | {least:.4f} |", flush=True)
