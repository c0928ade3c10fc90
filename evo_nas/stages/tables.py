"""From the data.* settings to a table, its target and its split."""

import csv
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from evo_nas.config.fields import values
from evo_nas.config.schema import SourceConfig, TableConfig
from evo_nas.data.table import Table, read_table
from evo_nas.data.table_encoder import Column, listed
from evo_nas.data.tables.split import row_keys, split_rows
from evo_nas.data.tables.target import as_classes, holds_classes
from evo_nas.errors import InputError

_FOR_ANY_SOURCE = {"name", "path", "test_fraction", "split_seed", "version", "target"}


def _names(names: str) -> list[str]:
    """Both `a,b` and Hydra's `[a,b]`, with double quotes around a name that has a comma."""
    if names.startswith("[") and names.endswith("]"):
        names = names[1:-1]
    return [name.strip() for row in csv.reader([names], skipinitialspace=True) for name in row]


def refuse_unused_settings(data: TableConfig) -> None:
    """Those of images for a table, and those of tables for images."""
    is_table, defaults, of_sources = (
        data.name == "table",
        values(TableConfig()),
        values(SourceConfig()),
    )
    for key, value in values(data).items():
        for_images = key in of_sources
        misplaced = for_images and key not in _FOR_ANY_SOURCE if is_table else not for_images
        if misplaced and value != defaults[key] and data.version > 1:
            raise InputError(
                f"data.{key} is for images, not for a table"
                if is_table
                else f"add data=table to use data.{key}"
            )


def load_table(
    data: TableConfig,
    *,
    learned: bool,
    like: Mapping[str, Column] | None = None,
    usual_target: str | None = None,
) -> Table:
    """A target that is not `learned` is only handed on, so it may hold anything."""
    if data.path is None:
        raise InputError("data=table needs data.path=")
    table = read_table(
        Path(data.path).expanduser(),
        target=data.target or usual_target,
        target_kind=data.target_kind if learned else "classification",
        target_required=data.target is not None,
        drop=_names(data.drop),
        text=_names(data.text),
        numbers=_names(data.numbers),
        decimal={"point": ".", "comma": ","}.get(data.decimal),
        dates=None if data.dates == "auto" else data.dates,
        like=like,
        version=data.version,
    )
    if table.left_out:
        print(f"Left out, as a total or a second header: line {listed(table.left_out)}.")
    return table


def with_target_to_learn(table: Table, data: TableConfig) -> tuple[Table, bool]:
    """The table, and whether its target holds classes."""
    assert table.target is not None and table.labels is not None
    classify = holds_classes(table.target, data.target_kind, data.version)
    if classify and data.version > 1:
        table = replace(table, target=as_classes(table.target, table.labels))
    return table, classify


def split_table(
    table: Table, strata: np.ndarray, data: TableConfig
) -> tuple[np.ndarray, np.ndarray]:
    keys = row_keys(table.features) if data.version > 1 else None
    return split_rows(strata, data.test_fraction, data.split_seed, keys)
