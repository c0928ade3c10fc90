"""Telling numbers, dates and text apart, column by column."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from evo_nas.data.tables.dates import DATE, orders_shown, read_dates
from evo_nas.data.tables.grid import Grid
from evo_nas.data.tables.numbers import Readings, check_one_unit, decimal_marks, matches, where
from evo_nas.errors import InputError
from evo_nas.limits import MOST_CATEGORIES

type Kind = Literal["number", "date", "text"]

FEW_VALUES = 20
# NA, None and null are words too: a region, an answer, a hypothesis.
_MISSING_TEXT = pa.array(["", "?", "#N/A", "<NA>"], pa.large_string())
# A float would lose the zeros of 007, and the last of 16 digits.
_IDENTIFIER = r"^(0\d+|-?\d{16,})$"
_AMOUNT = r"\d[\d.,]*"
# 12 kg, 5.1mg/dL, USD 9, <0.5, (3.50) and 7-, but not 1st, 3G or <=50K.
_MEASUREMENT = (
    rf"^(-?{_AMOUNT}(\pZ\D{{1,10}}[23]?|[a-zµ°/]{{1,5}}[CF]?|-)|-?\d+[.,]\d+\D{{1,4}}"
    rf"|([A-Z]{{3}} |[<>~]=? ?){_AMOUNT}|\(\p{{Sc}}?{_AMOUNT}\))$"
)


def _are_versions(values: pa.Array) -> bool:
    """Nothing that prints numbers writes both 3.9 and 3.10."""
    return bool(
        len(values) <= MOST_CATEGORIES
        and matches(values, r"^\d+(\.(\d?[1-9]|[12]?0))?$").all()
        and matches(values, r"\.[12]0$").any()
        and matches(values, r"\.[1-9]$").any()
    )


def folded(text: str) -> str:
    """What is left of a name or a category whatever its case, spacing and kind of letters."""
    plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return plain[:-1] if plain.endswith(".") and plain[:-1].isalpha() else plain


def _in_one_spelling(values: list[str], counts: np.ndarray) -> list[str]:
    """Red and RED take the commonest spelling, unless case tells values apart, as in Aa and aa."""
    keys = list(map(folded, values))
    spellings, usual = Counter(keys), {}
    if len(spellings) == len(values):
        return values
    for _, value, key in sorted(zip(counts, values, keys, strict=True)):
        is_word = len(key) > 2 or key in ("no", "ok")
        is_plain = value in (value.lower(), value.upper(), value.title(), value.capitalize())
        if spellings[key] > 1 and not (is_word and is_plain):
            return values
        usual[key] = value
    return [usual[key] for key in keys]


@dataclass(frozen=True)
class Columns:
    """`grid` holds trimmed cells, each distinct one once."""

    grid: Grid
    names: Sequence[str]

    @cached_property
    def readings(self) -> Readings:
        return Readings.of(self.grid.values)

    @cached_property
    def _words(self) -> np.ndarray:
        return self.readings.unreadable(".") & self.readings.unreadable(",")

    def _refuse(self, column: int, wrong: np.ndarray, kind: Kind, fixed: bool) -> InputError:
        advice = "" if fixed else ", or name the column in data.text= or data.drop="
        place = where(self.grid, self.names, column, wrong)
        return InputError(f"{place}, but should hold {kind}s: mend the value{advice}")

    def _distinct(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        codes = self.grid.codes[column]
        return np.unique(codes[~self.readings.missing[codes]], return_counts=True)

    def _kind_with_words(self, column: int) -> Kind:
        codes, counts = self._distinct(column)
        values, words = self.grid.values.take(codes), self._words[codes]
        if matches(values, DATE).mean() > 0.5:
            return "date"
        fractions = np.modf(self.readings.numbers["."][codes[~words]])[0]
        if len(codes) <= FEW_VALUES and 2 * len(codes) <= counts.sum() and not fractions.any():
            # Such as 1, 2 and 3+. A lone word among numbers is a slip, or a row of units.
            return "text" if counts[words].sum() > 1 else "number"
        measured = matches(values, _MEASUREMENT) & ~matches(values, r"\d(st|nd|rd|th)\b")
        # By distinct values and by rows, since a placeholder such as "unknown" may fill most rows.
        numeric = ~words | measured
        return "number" if max(numeric.mean(), numeric @ counts / counts.sum()) >= 0.5 else "text"

    def kinds(self, fixed: Mapping[str, Kind]) -> list[Kind]:
        has_words = self._words[self.grid.codes].any(1)
        has_identifiers = self.grid.matching(_IDENTIFIER).any(1)
        has_fractions = (np.abs(np.modf(self.readings.numbers["."])[0]) > 0)[self.grid.codes].any(1)
        # Fixed decimals also give 3.10, but never 3.9 beside it.
        has_tenth = self.grid.matching(r"^\d+\.[12]0$").any(1)

        def kind(column: int) -> Kind:
            if has_words[column]:
                return self._kind_with_words(column)
            if has_identifiers[column] and (
                not has_fractions[column] or len(self._distinct(column)[0]) <= MOST_CATEGORIES
            ):
                return "text"
            if has_tenth[column] and _are_versions(
                self.grid.values.take(self._distinct(column)[0])
            ):
                return "text"
            return "number"

        return [fixed.get(name) or kind(column) for column, name in enumerate(self.names)]

    def all_numbers(self, column: int) -> bool:
        has_identifiers = self.grid.columns([column]).matching(_IDENTIFIER).any()
        return not (has_identifiers or self._words[self.grid.codes[column]].any())

    def text(self, column: int, as_spelt: bool = False) -> pd.Series:
        rows, codes = pd.factorize(self.grid.codes[column])
        values = self.grid.values.take(codes)
        if not as_spelt:
            values = pa.array(_in_one_spelling(values.to_pylist(), np.bincount(rows)), values.type)
        missing = np.asarray(pc.is_in(values, _MISSING_TEXT))
        return pd.Series(values.take(pa.array(rows, mask=missing[rows])), self.grid.lines, "str")

    def _numbers(
        self, chosen: list[int], fixed: Mapping[str, Kind], delimiter: str, decimal: str | None
    ) -> pd.DataFrame:
        grid, names = self.grid.columns(chosen), [self.names[column] for column in chosen]

        def refuse_any(wrong: np.ndarray, among: Any = True) -> None:
            for position in np.flatnonzero(wrong[grid.codes].any(1) & among):
                raise self._refuse(chosen[position], wrong, "number", names[position] in fixed)

        refuse_any(self._words)
        check_one_unit(grid, names, self.readings)
        marks = np.full(len(chosen), decimal) if decimal else None
        if marks is None:
            marks = decimal_marks(grid, names, self.readings, delimiter)
        numbers = np.empty(grid.codes.shape)
        for mark in set(marks):
            refuse_any(self.readings.unreadable(mark), marks == mark)
            numbers[marks == mark] = self.readings.numbers[mark][grid.codes[marks == mark]]
        return pd.DataFrame(numbers.T, grid.lines, names, copy=False)

    def _dates(
        self, chosen: list[int], fixed: Mapping[str, Kind], order: str | None
    ) -> dict[str, np.ndarray]:
        codes = {column: self._distinct(column)[0] for column in chosen}
        values = {c: pd.Series(self.grid.values.take(codes[c]), dtype="str") for c in chosen}
        shown = {column: orders_shown(values[column]) for column in chosen}
        in_file = {each for orders in shown.values() for each in orders or ()}
        columns = {}
        for column in chosen:
            orders = {order} if order else shown[column] or in_file
            if shown[column] == set() and len(orders) != 1:
                raise InputError(
                    f"{where(self.grid, self.names, column, ~self.readings.missing)}, where day "
                    "or month may come first: set data.dates=day_first or data.dates=month_first"
                )
            dates = np.full(len(self.grid.values), np.datetime64("NaT", "us"))
            dates[codes[column]] = read_dates(values[column], min(orders, default="day_first"))
            wrong = np.isnat(dates) & ~self.readings.missing
            if wrong[codes[column]].any():
                raise self._refuse(column, wrong, "date", self.names[column] in fixed)
            columns[self.names[column]] = dates[self.grid.codes[column]]
        return columns

    def typed(
        self, fixed: Mapping[str, Kind], delimiter: str, decimal: str | None, dates: str | None
    ) -> pd.DataFrame:
        """Floats, dates or strings, with pandas' missing values. `fixed` settles columns' kinds."""
        kinds = self.kinds(fixed)
        number, date, text = (
            [column for column, each in enumerate(kinds) if each == kind]
            for kind in ("number", "date", "text")
        )
        others = self._dates(date, fixed, dates) | {self.names[c]: self.text(c) for c in text}
        parts = (
            self._numbers(number, fixed, delimiter, decimal),
            pd.DataFrame(others, self.grid.lines),
        )
        return pd.concat(parts, axis=1)[list(self.names)]
