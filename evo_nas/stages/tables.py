"""From the data.* settings to a table."""

import csv
from pathlib import Path

from evo_nas.config.schema import TableConfig
from evo_nas.data.table import Table, read_table
from evo_nas.errors import InputError


def _names(listed: str) -> list[str]:
    """Both `a,b` and Hydra's `[a,b]`, with double quotes around a name that has a comma."""
    if listed.startswith("[") and listed.endswith("]"):
        listed = listed[1:-1]
    return [name.strip() for row in csv.reader([listed], skipinitialspace=True) for name in row]


def load_table(
    data: TableConfig, like: dict[str, bool] | None = None, usual_target: str | None = None
) -> Table:
    if data.path is None:
        raise InputError("data=table needs data.path=")
    return read_table(
        Path(data.path).expanduser(),
        target=data.target or usual_target,
        target_required=data.target is not None,
        drop=_names(data.drop),
        text=_names(data.text),
        decimal={"point": ".", "comma": ","}.get(data.decimal),
        like=like,
    )
