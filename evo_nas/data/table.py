"""A user's table, as features and a target."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from evo_nas.data.table_encoder import Column, TextColumn, listed
from evo_nas.data.tables.cells import read_body, stray_numbers
from evo_nas.data.tables.totals import ends_in_sums, named_summaries
from evo_nas.data.tables.types import Columns, Kind, folded
from evo_nas.data.tables.version1 import typed_as_version_1
from evo_nas.errors import InputError, printable, suggestion


@dataclass(frozen=True)
class Table:
    """Indexed by line number in the file. `labels` is the target as the file spells it.

    `left_out` lists the lines that were totals, or the header again.
    """

    features: pd.DataFrame
    target: pd.Series | None
    labels: pd.Series | None = None
    left_out: tuple[int, ...] = ()

    def rows(self, chosen: np.ndarray) -> Table:
        target, labels = (None if s is None else s.iloc[chosen] for s in (self.target, self.labels))
        return replace(self, features=self.features.iloc[chosen], target=target, labels=labels)

    def fingerprint(self) -> str:
        whole = pd.concat([self.features, self.target], axis=1)
        return f"{pd.util.hash_pandas_object(whole).sum():016x}"


def _renamed(names: list[str], wanted: Collection[str]) -> list[str]:
    """A column that is asked for in another letter case takes that spelling."""
    absent = {folded(name): name for name in set(wanted) - set(names)}
    if not absent:
        return names
    return [name if name in wanted else absent.pop(folded(name), name) for name in names]


def _check_names(names: list[str], wanted: Collection[str]) -> None:
    present = set(names)
    for name in (name for name in wanted if name not in present):
        hint = printable(suggestion(name, names)) or f"; it has {listed(names, 20)}"
        raise InputError(f"there is no column {name!r}{hint}")
    if not wanted and 2 * stray_numbers(names) >= max(len(names), 3):
        raise InputError("its columns have numbers for names; is its header missing?")


def read_table(
    path: str | Path,
    *,
    target: str | None = None,
    target_kind: str = "auto",
    target_required: bool = True,
    drop: Collection[str] = (),
    text: Collection[str] = (),
    numbers: Collection[str] = (),
    decimal: str | None = None,
    dates: str | None = None,
    like: Mapping[str, Column] | None = None,
    version: int = 2,
) -> Table:
    """`decimal` is "." or ",", and `dates` is "day_first" or "month_first". By default both are
    told from the values.

    `like` is the `types` of an earlier table's encoder. Just its features are then read, as they
    were then.
    """
    names, grid, delimiter = read_body(Path(path), check_quotes=version > 1)
    trimmed = pc.utf8_trim_whitespace(pc.utf8_rtrim(grid.values, "\0" * (version > 1)))
    grid = grid.with_values(pc.utf8_normalize(trimmed, "NFC") if version > 1 else trimmed)
    known = {v for c in (like or {}).values() if isinstance(c, TextColumn) for v in c.categories}
    summaries = named_summaries(grid, names, known) & (version > 1)
    left_out, grid = grid.lines[summaries].tolist(), grid.rows(~summaries)

    wanted = dict.fromkeys([*([target] if target else []), *drop, *text, *numbers, *(like or ())])
    names = _renamed(names, wanted)
    if target and not target_required and target not in names:
        del wanted[target]
        target = None
    apart = {target, *drop}
    kept = list(like) if like else [name for name in names if name not in apart]
    fixed: dict[str, Kind] = dict.fromkeys(text, "text")
    fixed |= dict.fromkeys(numbers, "number")
    fixed |= {name: column.kind for name, column in (like or {}).items()}
    try:
        _check_names(names, wanted)
        if not kept or not len(grid.lines):
            raise InputError(f"there are no features; it has only {listed(names)}")
        if needed := [name for name in kept if name in apart]:
            raise InputError(f"the column {needed[0]!r} is one of the model's features")
        read = [*kept, target] if target else kept
        columns = Columns(grid.columns(pd.Index(names).get_indexer(read).tolist()), read)
        if version == 1:
            typed = typed_as_version_1(columns, fixed, decimal)
        else:
            if target and target_kind == "regression":
                fixed.setdefault(target, "number")
            elif target and target_kind == "classification" and not columns.all_numbers(-1):
                fixed.setdefault(target, "text")
            typed = columns.typed(fixed, delimiter, decimal, dates)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

    table = Table(typed, None)
    if target:
        labels = columns.text(len(kept), as_spelt=True).rename(target)
        values = _target(typed.pop(target), labels)
        table = Table(typed, values, labels)
        same = (columns.grid.codes[:-1] == columns.grid.codes[-1]).all(1)
        if values.dtype.kind != "O":
            numeric = typed.select_dtypes(float)
            equal = np.isclose(numeric.T, values.astype(float), 0, 0, equal_nan=True).all(1)
            same |= typed.columns.isin(numeric.columns[equal])
        if like is None and same.any():
            raise InputError(
                f"{path}: column {kept[same.argmax()]!r} is a copy of the target; "
                "add it to data.drop="
            )
    if version > 1 and ends_in_sums(typed):
        left_out.append(int(typed.index[-1]))
        table = table.rows(np.arange(len(typed) - 1))
    return replace(table, left_out=tuple(left_out))


def _target(values: pd.Series, labels: pd.Series) -> pd.Series:
    if values.dtype.kind == "M":
        return labels
    whole = values.dtype.kind == "f" and (values.dropna() % 1 == 0).all()
    return values.astype("Int64") if whole and values.abs().max() < 2**53 else values
