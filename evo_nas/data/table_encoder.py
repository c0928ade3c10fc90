"""Typed columns to numbers in [0, 1]. Its state is builtins, so a saved model needs no pickle."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from evo_nas.errors import InputError
from evo_nas.limits import MOST_CATEGORIES

_HEAVY_SKEW = 2.0


@dataclass(frozen=True)
class NumberColumn:
    """With a `log_scale`, values far above it are compressed, so that a tail flattens nothing."""

    fill: float
    log_scale: float | None
    low: float
    high: float

    @classmethod
    def fit(cls, column: pd.Series) -> NumberColumn | None:
        finite = column[np.isfinite(column)].astype(float)
        if finite.nunique() < 2:
            return None
        heavy = abs(finite.skew()) > _HEAVY_SKEW
        log_scale = float(finite[finite != 0].abs().quantile(0.1)) if heavy else None
        return cls(float(finite.median()), log_scale, float(finite.min()), float(finite.max()))

    @property
    def width(self) -> int:
        return 1

    def write(self, column: pd.Series, out: np.ndarray) -> None:
        values = np.append(column.astype(float).fillna(self.fill), [self.low, self.high])
        if self.log_scale:
            values = np.arcsinh(values / self.log_scale)
        out[:, 0] = ((values[:-2] - values[-2]) / (values[-1] - values[-2])).clip(0, 1)


@dataclass(frozen=True)
class TextColumn:
    """An indicator for each common category. Rare, unseen and missing values set none."""

    categories: list[str]

    @classmethod
    def fit(cls, column: pd.Series) -> TextColumn | None:
        counts = column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        # A value seen once tells nothing about other rows, so a column of IDs gives no feature.
        common = counts[(counts > 1) & (counts < len(column))].index[:MOST_CATEGORIES]
        return cls(common.tolist()) if len(common) else None

    @property
    def width(self) -> int:
        return len(self.categories)

    def write(self, column: pd.Series, out: np.ndarray) -> None:
        out[:] = pd.Index(self.categories).get_indexer(column)[:, None] == np.arange(self.width)


@dataclass(frozen=True)
class TableEncoder:
    """`columns` leaves out those that did not vary in training."""

    columns: dict[str, NumberColumn | TextColumn]

    @classmethod
    def fit(cls, features: pd.DataFrame) -> TableEncoder:
        fitted = {
            str(name): (NumberColumn if is_numeric_dtype(column) else TextColumn).fit(column)
            for name, column in features.items()
        }
        if not any(fitted.values()):
            raise InputError(
                "no feature is usable: each column is constant, empty or all distinct text"
            )
        return cls({name: column for name, column in fitted.items() if column})

    @cached_property
    def types(self) -> dict[str, bool]:
        """For `read_table(like=)`."""
        return {name: isinstance(column, NumberColumn) for name, column in self.columns.items()}

    def describe(self, features: pd.DataFrame) -> str:
        kinds = {name: self.types.get(name) for name in map(str, features.columns)}
        parts = []
        for kind, caption in ((True, "Numbers"), (False, "Categories"), (None, "Ignored")):
            if names := [name for name in kinds if kinds[name] is kind]:
                more = f" and {len(names) - 12:,} more" if len(names) > 12 else ""
                parts.append(f"{caption}: {', '.join(names[:12])}{more}.")
        return "\n".join(parts)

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
