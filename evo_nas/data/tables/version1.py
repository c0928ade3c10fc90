"""Cells as `data.version=1` types them. A run that began so resumes on exactly those values."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from evo_nas.data.tables.types import Columns, Kind

_MISSING_TEXT = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NULL", "?"]


def typed_as_version_1(
    columns: Columns, fixed: Mapping[str, Kind], decimal: str | None
) -> pd.DataFrame:
    """One decimal mark serves the whole file, and all that reads as numbers is numbers."""
    grid, readings = columns.grid, columns.readings
    free = np.array([fixed.get(name) != "text" for name in columns.names])
    free &= ~grid.matching(r"[%\p{Sc}]").any(1)
    numeric = {mark: free & ~readings.unreadable(mark)[grid.codes].any(1) for mark in ".,"}
    decimal = decimal or ("," if (numeric[","] & ~numeric["."]).any() else ".")
    values = grid.values.to_numpy(zero_copy_only=False)
    typed = {}
    for name, codes, is_numeric in zip(columns.names, grid.codes, numeric[decimal], strict=True):
        missing = pd.Index(values[codes]).isin([""] if name in fixed else _MISSING_TEXT)
        text = np.where(missing, np.array(None), values[codes])
        typed[name] = readings.numbers[decimal][codes] if is_numeric else text
    return pd.DataFrame(typed, grid.lines)
