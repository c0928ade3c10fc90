"""Telling number columns from text columns, and reading numbers as a locale writes them."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from evo_nas.errors import InputError

_MISSING_TEXT = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NULL", "?"}
_MISSING = {marker.lower() for marker in _MISSING_TEXT} | {"none", "-", "."}
_WITH_COMMA = re.compile(r"[+-]?[\d.]*,\d+([eE][+-]?\d+)?")
_WITH_POINT = re.compile(r"[+-]?[\d,]*\.\d+([eE][+-]?\d+)?")
# Digits with at most a sign, a currency or a comparison before them, and a unit after.
_NUMBER_LIKE = re.compile(
    r"(\W{1,3}|[A-Z]{3} )?\d[\d.,'\u2019\s]*([eE][+-]?\d+)?(\D{0,3}|\s\D{1,10}[23]?|[a-z]+/\w+)"
)


def _grouped(separator: str, decimal: str) -> re.Pattern[str]:
    return re.compile(rf"[+-]?[1-9]\d{{0,2}}([{separator}]\d{{3}})+([{decimal}]\d+)?")


_GROUPED = {".": _grouped(",", "."), ",": _grouped(".", ",")}


@dataclass
class _Column:
    """Each distinct cell is looked at once: `values[codes]` is the column."""

    cells: pd.Series
    codes: np.ndarray
    values: list[str]

    @classmethod
    def of(cls, cells: pd.Series) -> _Column:
        codes, values = pd.factorize(cells.to_numpy())
        return cls(cells, codes, [value.strip() for value in values])

    def where(self, value: str) -> str:
        line = self.cells.index[np.argmax(self.codes == self.values.index(value))]
        return f"column {self.cells.name!r} has {value!r} on line {line}"

    def could_be_numbers(self) -> bool:
        """Judged on a sample, since this only decides whose decimal marks count."""
        return all(_NUMBER_LIKE.fullmatch(v) or v.lower() in _MISSING for v in self.values[:100])

    def text(self, missing: Collection[str]) -> np.ndarray:
        return np.array([None if value in missing else value for value in self.values], object)[
            self.codes
        ]


def _decimal_mark(columns: list[_Column], delimiter: str) -> str:
    """The file's own, from any number that can be read in only one way."""
    doubtful = None
    columns = [column for column in columns if column.could_be_numbers()]
    for mark, other, pattern in ((",", ".", _WITH_COMMA), (".", ",", _WITH_POINT)):
        for column in columns:
            for value in filter(pattern.fullmatch, (v for v in column.values if mark in v)):
                if _GROUPED[other].fullmatch(value) is None:
                    # Among commas, a quoted 1,2 may be a list, and the points the true decimals.
                    if mark == delimiter and any(
                        "." in v.strip(".") for c in columns for v in c.values
                    ):
                        raise InputError(
                            f"{column.where(value)}, but other numbers have points: "
                            "name the column in data.text=, or set data.decimal=comma"
                        )
                    return mark
                # 1.234 is in doubt only among semicolons, which come with decimal commas.
                if not doubtful and (mark == "," or delimiter == ";"):
                    doubtful = f"{column.where(value)}, where {mark!r}"
    if doubtful:
        raise InputError(
            f"{doubtful} may mark decimals or thousands: "
            "set data.decimal=comma or data.decimal=point"
        )
    return "."


def _number(value: str, decimal: str) -> float | None:
    """NaN for a missing value, and None for what is not a number."""
    thousands = "," if decimal == "." else "."
    if thousands in value and _GROUPED[decimal].fullmatch(value):
        value = value.replace(thousands, "")
    try:
        # float() would also take 1_000, and a point in a file of decimal commas.
        if thousands not in value and "_" not in value:
            return float(value.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        pass
    return np.nan if value.lower() in _MISSING else None


def _typed(column: _Column, decimal: str, must_be_numbers: bool) -> np.ndarray:
    numbers = [_number(value, decimal) for value in column.values]
    if None not in numbers:
        return np.array(numbers)[column.codes]
    present = np.array([value.lower() not in _MISSING for value in column.values])
    numeric = np.array([bool(_NUMBER_LIKE.fullmatch(value)) for value in column.values])
    counts = np.bincount(column.codes)
    # By distinct values and by rows, since a placeholder such as "unknown" may fill most rows.
    shares = numeric[present].mean(), np.average(numeric[present], weights=counts[present])
    if must_be_numbers or max(shares) >= 0.5:
        advice = "" if must_be_numbers else ", or name the column in data.text= or data.drop="
        raise InputError(
            f"{column.where(column.values[numbers.index(None)])}, but should hold numbers: "
            f"mend the value{advice}"
        )
    return column.text(_MISSING_TEXT)


def type_columns(
    cells: pd.DataFrame,
    delimiter: str,
    *,
    decimal: str | None,
    text: Collection[str],
    numbers: Collection[str],
) -> pd.DataFrame:
    """Floats or strings, NaN where missing. `text` and `numbers` fix a column's type."""
    columns = {str(name): _Column.of(cells[name]) for name in cells}
    decimal = decimal or _decimal_mark(
        [columns[name] for name in columns if name not in text], delimiter
    )
    typed = {
        name: column.text([""]) if name in text else _typed(column, decimal, name in numbers)
        for name, column in columns.items()
    }
    return pd.DataFrame(typed, cells.index)
