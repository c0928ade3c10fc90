"""A user's table, as features and a target."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_numeric_dtype

from evo_nas.data.splits import stratified_split
from evo_nas.data.table_cells import read_cells
from evo_nas.data.table_types import type_columns
from evo_nas.errors import InputError, suggestion
from evo_nas.seeding import generator_for

_MOST_NUMBERED_CLASSES = 20


@dataclass(frozen=True)
class Table:
    """Both are indexed by line number in the file."""

    features: pd.DataFrame
    target: pd.Series | None

    def fingerprint(self) -> str:
        whole = pd.concat([self.features, self.target], axis=1)
        return f"{pd.util.hash_pandas_object(whole).sum():016x}"


def _require_columns(names: Collection[str], cells: pd.DataFrame, path: Path) -> None:
    for name in names:
        if name not in cells:
            listed = ", ".join(cells.columns[:20]) + (", ..." if cells.shape[1] > 20 else "")
            hint = suggestion(name, cells.columns) or f"; it has {listed}"
            raise InputError(f"{path} has no column {name!r}{hint}")


def _looks_like_values(names: pd.Index) -> bool:
    """Names such as 0, 1, 2 or wavelengths are numbers too, but they rise."""
    numbers = pd.to_numeric(names.str.replace(",", "."), errors="coerce").dropna()
    return 2 * len(numbers) >= len(names) and not numbers.is_monotonic_increasing


def read_table(
    path: str | Path,
    *,
    target: str | None = None,
    target_required: bool = True,
    drop: Collection[str] = (),
    text: Collection[str] = (),
    decimal: str | None = None,
    like: dict[str, bool] | None = None,
) -> Table:
    """`decimal` is "." or ","; by default it is told from the numbers.

    `like` maps the features of an earlier table to whether they held numbers. Just those are then
    read, with those types.
    """
    path = Path(path)
    cells, delimiter = read_cells(path)
    if not target_required and target not in cells:
        target = None
    labels = [target] if target else []
    _require_columns([*labels, *drop, *text, *(like or ())], cells, path)
    if not (labels or drop or like) and _looks_like_values(cells.columns):
        raise InputError(f"{path} has numbers for column names; is its header missing?")
    kept = list(like) if like else [name for name in cells if name not in (*labels, *drop)]
    if not kept:
        raise InputError(f"{path} has no feature column; it has only {', '.join(cells.columns)}")
    numbers = [name for name, numeric in (like or {}).items() if numeric]
    if needed := [name for name in like or () if name in (*labels, *drop)]:
        raise InputError(f"the column {needed[0]!r} is one of the model's features")
    text = [name for name in (*text, *(like or ())) if name not in numbers]
    try:
        typed = type_columns(
            cells[[*kept, *labels]], delimiter, decimal=decimal, text=text, numbers=numbers
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not target:
        return Table(typed, None)

    values = typed.pop(target)
    if like is None and (copies := [name for name in kept if typed[name].equals(values)]):
        raise InputError(
            f"{path}: column {copies[0]!r} is a copy of the target; add it to data.drop="
        )
    if is_numeric_dtype(values) and (values.dropna() % 1 == 0).all() and values.abs().max() < 2**53:
        values = values.astype("Int64")
    return Table(typed, values)


def holds_classes(target: pd.Series, kind: str) -> bool:
    """Under "auto": text does, and so do a few distinct whole numbers."""
    distinct = target.nunique()
    if distinct < 2:
        raise InputError(f"the target {target.name!r} has fewer than two distinct values")
    if not is_numeric_dtype(target):
        if kind == "regression":
            raise InputError(f"the target {target.name!r} holds text, so it cannot be regressed")
        return True
    if np.isinf(target.astype(float)).any():
        raise InputError(f"the target {target.name!r} has an infinite value")
    few = target.dtype == "Int64" and distinct <= _MOST_NUMBERED_CLASSES
    return kind == "classification" or (kind == "auto" and few)


def split_rows(strata: np.ndarray, fraction: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions of the training and the held-out rows. A row of stratum -1 is in neither."""
    usable = np.flatnonzero(strata >= 0)
    generator = generator_for(seed, "test")
    kept, held = stratified_split(torch.tensor(strata[usable]), fraction, generator)
    if len(kept) < 2 or len(held) < 2:
        classes = f", in {strata.max() + 1} classes" if strata.max() > 0 else ""
        raise InputError(f"too few rows to hold some out: {len(usable)} are usable{classes}")
    return usable[kept.numpy()], usable[held.numpy()]
