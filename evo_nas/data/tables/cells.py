"""The table within a file: its header, and the cells of text below it."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from evo_nas.data.tables.grid import Grid, read_grid
from evo_nas.errors import InputError

_MOST_TITLE_ROWS = 50


def _numbers(names: list[str]) -> pd.Index:
    return pd.to_numeric(pd.Index(names).str.replace(",", "."), errors="coerce").dropna()


def stray_numbers(names: list[str]) -> int:
    """How many of these are numbers, unless they are in order, as years and wavelengths are."""
    numbers = _numbers(names)
    rising = len(numbers) > 1 and numbers.is_monotonic_increasing
    return 0 if rising or (len(numbers) > 9 and numbers.is_monotonic_decreasing) else len(numbers)


def _header_row(grid: Grid, filled: np.ndarray) -> int:
    """Titles and export details leave columns unnamed. The first column may be a nameless index."""
    start = filled[1:, : 2 * _MOST_TITLE_ROWS]
    used = start[:, start.shape[1] // 2 :].mean(1) >= 0.5
    position = int(start[used, :_MOST_TITLE_ROWS].all(0).argmax())
    if not position or stray_numbers(grid.row(position)):
        return 0
    # A header with a name missing must not make the first sample the header.
    if filled[:, position - 1].mean() > 0.5 and len(_numbers(grid.row(position))):
        return 0
    recurs = (grid.codes[:, position + 1 :] == grid.codes[:, [position]]) & filled[:, [position]]
    return 0 if recurs.sum(1).max() > 1 + len(grid.lines) // 20 else position


def read_body(path: Path, check_quotes: bool = True) -> tuple[list[str], Grid, str]:
    """The names, the rows that are not empty, and the delimiter. A nameless index is dropped."""
    grid, delimiter = read_grid(path, check_quotes)
    filled = grid.matching(r"[^\s\pZ]")
    grid, filled = grid.rows(filled.any(0)), filled[:, filled.any(0)]
    if len(grid.lines) < 2 or (header := _header_row(grid, filled)) == len(grid.lines) - 1:
        raise InputError(f"{path} needs a header and at least one row")
    width = np.flatnonzero(filled[:, header])[-1] + 1
    names = [name.strip() for name in grid.row(header)[:width]]
    body, filled = grid.rows(slice(header + 1, None)), filled[:, header + 1 :]
    if len(ragged := np.flatnonzero((body.codes[width - 1] < 0) | filled[width:].any(0))):
        row = body.row(ragged[0])
        hint = "; look for an unclosed quote" * any("\n" in cell for cell in row)
        raise InputError(
            f"{path}: line {body.lines[ragged[0]]} has {len(row)} values, but line "
            f"{grid.lines[header]}, which must be the header, names {width} columns{hint}"
        )
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}; is its header missing?")
    for position, name in enumerate(names):
        if position and not name and filled[position].any():
            raise InputError(f"{path}: column {position + 1} has values but no name")
    named = [position for position, name in enumerate(names) if name]
    return [names[position] for position in named], body.columns(named), delimiter


def read_cells(path: Path) -> tuple[pd.DataFrame, str]:
    """The untouched cells, indexed by line number, and their delimiter."""
    names, body, delimiter = read_body(path)
    cells = body.values.to_numpy(zero_copy_only=False)[body.codes.T]
    return pd.DataFrame(cells, body.lines, names, dtype=object), delimiter
