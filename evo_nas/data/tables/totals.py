"""Rows that are no samples: totals, and a header that comes again where files were joined."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from evo_nas.data.tables.grid import Grid

_TOTAL = (
    r"(?i)^\W*((grand|sub|overall)[ -]?)?(total(s|e|es)?|totaal|sum(me|ma|a)?"
    r"|gesamt(summe|ergebnis)?|insgesamt|somme|razem"
    r"|итого|всего|合计|总计|合計|총계|합계)( g[eé]n[eé]ral)?( ?\(.*\))?\W*$"
)
_AVERAGE = r"(?i)^(average|avg|mean|median|mittelwert|moyenne)[.:]?$"
_FOOTER_ROWS, _LEAST_SUMMANDS, _LEAST_ROWS_FOR_AVERAGE = 5, 5, 20


def named_summaries(grid: Grid, names: list[str], categories: Collection[str]) -> np.ndarray:
    """Whether each row is one. A word that recurs, or is among the `categories`, is a value."""
    count = len(grid.lines)
    found = np.zeros(count, bool)
    for row in np.flatnonzero(grid.codes[0] == grid.values.index(names[0]).as_py()):
        found[row] = len(names) > 1 and grid.row(int(row)) == names
    edges = np.unique(np.r_[0, max(0, count - _FOOTER_ROWS) : count])
    ends = Grid.of(grid.values.take(grid.codes[:, edges].ravel()), grid.lines[edges])
    totals = ends.matching(_TOTAL)
    named = totals | (ends.matching(_AVERAGE) & (count >= _LEAST_ROWS_FOR_AVERAGE) & (edges > 0))
    for column, edge in reversed(np.argwhere(named.T)[:, ::-1]):
        row, codes = edges[edge], grid.codes[column]
        alone = (codes == codes[row]).sum() == 1 and ends.row(edge)[column] not in categories
        if alone and count > 2 and (row == 0 or found[row + 1 :].all()):
            found[row] = True
            if totals[column, edge]:
                # A spreadsheet's subtotals: "Subtotal", or "North Total" below the rows of North.
                found |= grid.columns([column]).matching(r"(?i)(^sub-?|\S )total:?$")[0]
    return found


def ends_in_sums(typed: pd.DataFrame) -> bool:
    """Whether most numbers in the last row are the sums of their columns, whatever it is called."""
    numbers = typed.select_dtypes(float).to_numpy()
    numbers = np.where(np.isinf(numbers), np.nan, numbers)
    above, last = numbers[:-1], numbers[-1]
    telling = ((above > 0).sum(0) >= _LEAST_SUMMANDS) & np.isfinite(last)
    sums = np.isclose(np.nansum(above[:, telling], 0), last[telling], rtol=1e-3)
    # Where signs are mixed, a sample can equal the sum by chance, but it would not stand out.
    sums &= last[telling] > 1.5 * np.nanmax(above[:, telling], 0, initial=0)
    return bool(sums.any() and sums.mean() > 0.5)
