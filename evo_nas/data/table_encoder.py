"""Typed columns to numbers in [0, 1]. Its state is builtins, so a saved model needs no pickle."""

import re
from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from evo_nas.data.tables.types import Kind, folded
from evo_nas.errors import InputError, printable
from evo_nas.limits import MOST_CATEGORIES

_HEAVY_SKEW = 2.0
# As people and the spreadsheets of several languages write them.
_TRUTHS = (
    {"true", "t", "yes", "y", "1", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"},
    {"false", "f", "no", "n", "0", "falsch", "faux", "falso", "onwaar"},
)


def listed(names: Collection[object], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return printable(", ".join(map(str, list(names)[:most]))) + more


def _floats(column: pd.Series, dates: bool) -> np.ndarray:
    if dates:
        moments = pd.to_datetime(column, format="ISO8601", utc=True).dt.tz_localize(None)
        return (moments.to_numpy() - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    return column.to_numpy(float, na_value=np.nan)


@dataclass(frozen=True)
class NumberColumn:
    """With a `log_scale`, values far above it are compressed, so that a tail flattens nothing.

    `dates` count in days from 1970.
    """

    fill: float
    log_scale: float | None
    low: float
    high: float
    dates: bool = False
    width: ClassVar[int] = 1

    @classmethod
    def fit(cls, column: pd.Series) -> NumberColumn | None:
        dates = column.dtype.kind == "M"
        values = _floats(column, dates)
        finite = values[np.isfinite(values)]
        if not len(finite) or (low := float(finite.min())) == (high := float(finite.max())):
            return None
        heavy = not dates and abs(pd.Series(finite).skew()) > _HEAVY_SKEW
        log_scale = float(np.quantile(np.abs(finite[finite != 0]), 0.1)) if heavy else None
        return cls(float(np.median(finite)), log_scale, low, high, dates)

    @property
    def kind(self) -> Kind:
        return "date" if self.dates else "number"

    def write(self, column: pd.Series, out: np.ndarray) -> None:
        values = np.append(_floats(column, self.dates), [self.low, self.high])
        values[np.isnan(values)] = self.fill
        if self.log_scale:
            values = np.arcsinh(values / self.log_scale)
        out[:, 0] = ((values[:-2] - values[-2]) / (values[-1] - values[-2])).clip(0, 1)


@dataclass(frozen=True)
class TextColumn:
    """An indicator for each common category. Rare, unseen and missing values set none.

    Unless `exact`, a category is also known as a spreadsheet saves it: True as TRUE, 007 as 7.
    """

    categories: list[str]
    exact: bool = False
    kind: ClassVar[Kind] = "text"

    @classmethod
    def fit(cls, column: pd.Series, exact: bool) -> TextColumn | None:
        counts = column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        # A value seen once tells nothing about other rows, so a column of IDs gives no feature.
        common = counts[(counts > 1) & (counts < len(column))].index[:MOST_CATEGORIES]
        if not len(common):
            return None
        # Where training tells 01 from 1, or Aa from aa, so must prediction.
        loose = {folded(str(value)).lstrip("0") for value in counts.index}
        return cls(common.tolist(), exact or len(loose) < len(counts))

    @property
    def width(self) -> int:
        return len(self.categories)

    def _other_spellings(self) -> dict[str, int]:
        positions = {folded(str(name)): position for position, name in enumerate(self.categories)}
        others = {re.sub(r"^0+(?=\d+$)", "", name): at for name, at in positions.items()}
        if positions.keys() <= set.union(*_TRUTHS):
            for words in _TRUTHS:
                if len(known := words & positions.keys()) == 1:
                    others |= dict.fromkeys(words, positions[known.pop()])
        return others | positions

    def positions(self, column: pd.Series) -> np.ndarray:
        """Of each value among the categories, or -1."""
        rows, values = pd.factorize(column)
        found = pd.Index(self.categories).get_indexer(values)
        if not self.exact and len(unseen := np.flatnonzero(found < 0)):
            others = self._other_spellings()
            spelt = (folded(str(value)) for value in values[unseen].tolist())
            found[unseen] = [others.get(v, others.get(v.removesuffix(".0"), -1)) for v in spelt]
        return np.append(found, -1)[rows]

    def write(self, column: pd.Series, out: np.ndarray) -> None:
        out[:] = self.positions(column)[:, None] == np.arange(self.width)


type Column = NumberColumn | TextColumn


@dataclass(frozen=True)
class TableEncoder:
    """`columns` leaves out those that did not vary in training."""

    columns: dict[str, Column]

    @classmethod
    def fit(cls, features: pd.DataFrame, exact: bool = False) -> TableEncoder:
        fitted = {
            str(name): NumberColumn.fit(column)
            if is_numeric_dtype(column) or column.dtype.kind == "M"
            else TextColumn.fit(column, exact)
            for name, column in features.items()
        }
        if not any(fitted.values()):
            raise InputError(
                "no feature is usable: each column is constant, empty or all distinct text"
            )
        return cls({name: column for name, column in fitted.items() if column})

    @property
    def types(self) -> dict[str, Column]:
        """For `read_table(like=)`."""
        return self.columns

    def describe(self, features: pd.DataFrame) -> str:
        captions = {"number": "Numbers", "date": "Dates", "text": "Categories", None: "Ignored"}
        names: dict[str | None, list[str]] = {kind: [] for kind in captions}
        for name in map(str, features.columns):
            names[self.columns[name].kind if name in self.columns else None].append(name)
        return "\n".join(f"{captions[k]}: {listed(names[k])}." for k in captions if names[k])

    def unfamiliar(self, features: pd.DataFrame) -> list[str]:
        """The columns of categories that have values, but none that training knew."""
        return [
            name
            for name, column in self.columns.items()
            if isinstance(column, TextColumn)
            and features[name].notna().any()
            and (column.positions(features[name]) < 0).all()
        ]

    def transform(self, features: pd.DataFrame) -> np.ndarray:
        ends = np.cumsum([column.width for column in self.columns.values()])
        encoded = np.empty((len(features), ends[-1]), np.float32)
        for (name, column), end in zip(self.columns.items(), ends, strict=True):
            if name not in features:
                raise InputError(f"the table has no column {name!r}, which the model needs")
            column.write(features[name], encoded[:, end - column.width : end])
        return encoded

    def to_builtins(self) -> dict[str, Any]:
        return {name: asdict(column) for name, column in self.columns.items()}

    @classmethod
    def from_builtins(cls, saved: dict[str, Any]) -> TableEncoder:
        return cls(
            {
                name: TextColumn(**fields) if "categories" in fields else NumberColumn(**fields)
                for name, fields in saved.items()
            }
        )
