"""Numbers as a locale writes them, and which of the two decimal marks a column has."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from evo_nas.data.tables.grid import Grid
from evo_nas.errors import InputError

MARKS = ".,"
_MISSING = (
    r"(?i)^(|n/?a|n\.a\.|-?nan|<na>|nat|null|none|\\N|[?.\x{2013}\x{2014}-]|--"
    r"|#(n/a|nv|div/0!|value!|ref!|num!|name\?|null!))$"
)


def matches(values: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(values, pattern))


def _read(values: pa.Array, mark: str) -> np.ndarray:
    """NaN for what is no number under this decimal mark."""
    group = rf"[{MARKS.replace(mark, '')}\pZ'\x{{2019}}]"
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if mark == "." else ""
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+{lakhs})"
    number = rf"({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    plain = matches(values, rf"^-?(\d+([{mark}]\d+)?([eE][+-]?\d+)?|(?i:inf|infinity))$")
    numbers, rest = np.full(len(values), np.nan), np.flatnonzero(~plain)
    numbers[plain] = pc.replace_substring(values.filter(plain), ",", ".").cast(pa.float64())
    sign = r"[+\x{2212}-]?"
    pattern = rf"^({sign}\p{{Sc}}?|\p{{Sc}} ?{sign}){number}(\pZ?[%\p{{Sc}}])?$"
    rest = rest[matches(values.take(rest), pattern)]
    dressed = pc.replace_substring(values.take(rest), "\N{MINUS SIGN}", "-")
    bare = pc.replace_substring_regex(dressed, rf"[^\deE{mark}-]", "")
    numbers[rest] = pc.replace_substring(bare, ",", ".").cast(pa.float64())
    numbers[rest[matches(dressed, "%$")]] /= 100
    return numbers


@dataclass(frozen=True)
class Readings:
    """Of each distinct cell: its number under each mark, and whether it says "no number"."""

    numbers: dict[str, np.ndarray]
    missing: np.ndarray

    @classmethod
    def of(cls, values: pa.Array) -> Readings:
        numbers = {mark: _read(values, mark) for mark in MARKS}
        missing = np.isnan(numbers["."]) & np.isnan(numbers[","])
        missing[missing] = matches(values.filter(missing), _MISSING)
        return cls(numbers, missing)

    def unreadable(self, mark: str) -> np.ndarray:
        return np.isnan(self.numbers[mark]) & ~self.missing


def where(grid: Grid, names: Sequence[str], column: int, wrong: np.ndarray) -> str:
    """Names the column's first cell that is `wrong`, which is a mask of the distinct values."""
    row = wrong[grid.codes[column]].argmax()
    value = grid.values[grid.codes[column, row]].as_py()
    return f"column {names[column]!r} has {value[:60]!r} on line {grid.lines[row]}"


def check_one_unit(grid: Grid, names: Sequence[str], readings: Readings) -> None:
    """Dollars beside euros are not one scale, and 55 beside 55% may not be."""
    for column in np.flatnonzero(grid.matching(r"[%\p{Sc}]").any(1)).tolist():
        codes = pd.unique(grid.codes[column])
        codes = codes[~readings.missing[codes] & (readings.numbers["."][codes] != 0)]
        units = np.array(pc.replace_substring_regex(grid.values.take(codes), r"[^%\p{Sc}]", ""))
        usual = max(units, key=len, default="")
        if len(others := codes[(units != usual) & ((units != "") | ("%" in units))]):
            place = where(grid, names, column, np.isin(np.arange(len(grid.values)), others))
            raise InputError(f"{place}, but its other numbers are in {usual}: mend the value")


def decimal_marks(
    grid: Grid, names: Sequence[str], readings: Readings, delimiter: str
) -> np.ndarray:
    """Each column's mark: from its own numbers, or from the file's if 1.747 is all that it has."""
    not_point, not_comma = (readings.unreadable(mark) for mark in MARKS)
    commas, points = (wrong[grid.codes].sum(1) for wrong in (not_point, not_comma))
    marks = np.where(commas > points, ",", ".")
    shown = set(marks[commas + points > 0])
    point, comma = (readings.numbers[mark] for mark in MARKS)
    twofold = (point < comma) | (point > comma)
    doubtful = np.flatnonzero(twofold[grid.codes].any(1) & (commas + points == 0)).tolist()
    with_point = np.abs(point) < np.abs(comma)
    # Among commas, a quoted 1,2 may be a list, and the points the true decimals.
    has_points = "." in shown or with_point[grid.codes[doubtful]].any()
    if delimiter == "," and "," in shown and has_points:
        raise InputError(
            f"{where(grid, names, int((marks == ',').argmax()), not_point)}, but other numbers "
            "have points: name the column in data.text=, or set data.decimal=comma"
        )
    for column in doubtful:
        codes = grid.codes[column]
        own = "." if with_point[codes].any() else ","
        bare = np.abs(point[codes[~twofold[codes]]])
        small = np.abs(readings.numbers[own][codes[twofold[codes]]])
        # 850 beside 1.747 is how thousands look, whatever the other columns do.
        grouped = (bare >= 100).any() and np.median(bare[bare > 0]) > 10 * np.median(small)
        if len(shown) == 1 and not (grouped and own in shown):
            (marks[column],) = shown
        elif delimiter != "," or own == "," or grouped:
            raise InputError(
                f"{where(grid, names, column, twofold)}, where {own!r} may mark decimals or "
                "thousands: set data.decimal=comma or data.decimal=point"
            )
    return marks
