"""Files that are either whole or absent, and that say what they hold."""

import csv
import io
import json
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import torch

from evo_nas.errors import InputError, suggestion

if TYPE_CHECKING:
    from pandas import DataFrame

FORMAT = 3
CHECKPOINT = "checkpoint"
# A lone sign and a signed number are no formulas.
_FORMULA = re.compile(r"\s*[=@]|\s*[+-](?![\d.]*$)")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path` and then rename, which is atomic only within one file system."""
    partial = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def copy_file(source: Path, target: Path) -> None:
    with replacing(target) as file:
        file.write(source.read_bytes())


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


def _inert(cell: Any) -> Any:
    """Spreadsheets run text that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_table(path: Path, table: DataFrame) -> None:
    """For tables that hold users' text."""
    safe = table.apply(lambda column: column.map(_inert) if column.dtype.kind == "O" else column)
    with replacing(path) as file:
        safe.rename(columns=_inert).to_csv(file, index=False)


def require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(
            f"{path} is a folder, not a file" if path.is_dir() else f"{path} does not exist"
        )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"the key {key!r} appears twice in one object")
        content[key] = value
    return content


def _loaded_json(path: Path) -> Any:
    require_file(path)
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def read_json(path: Path) -> dict[str, Any]:
    _check_format(path, content := _loaded_json(path))
    return content


def read_metrics(folder: Path) -> dict[str, float]:
    return _loaded_json(folder / "metrics.json")


def as_json(value: Any, otherwise: Callable[[Any], Any] | None = None) -> Any:
    """As it would come back from a file."""
    return json.loads(json.dumps(value, default=otherwise))


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def parsed[Kind](kind: type[Kind], content: Any, prefix: str = "", extra: str = "forbid") -> Kind:
    """A dataclass from JSON's values, which must suit its annotations."""
    try:
        return _adapter(kind).validate_json(json.dumps(content), strict=True, extra=extra)  # type: ignore[arg-type]
    except ValueError as error:
        first = error.errors()[0]  # type: ignore[attr-defined]
        key, known = ".".join(map(str, first["loc"])), getattr(kind, "__dataclass_fields__", ())
        hint = suggestion(key, known) if "unexpected" in first["type"] else ""
        raise InputError(f"{prefix}{key}: {first['msg']}{hint}") from None


def save_tensors(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    # Writing to the file itself, torch would report a full disk as a fault of its own.
    buffer = io.BytesIO()
    torch.save({**content, "format": FORMAT, "kind": kind}, buffer)
    with replacing(path) as file:
        file.write(buffer.getbuffer())


def load_tensors(path: Path, kind: str) -> dict[str, Any]:
    """Load onto the CPU, running no code from the file."""
    require_file(path)
    try:
        # torch writes a checksum for each tensor, but does not check it.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Damage surfaces as almost any type, from zipfile or pickle.
        raise InputError(f"{path} is damaged, or was not written by evo-nas") from error
    _check_format(path, content)
    if content.get("kind") != kind:
        raise InputError(f"{path} is of kind {content.get('kind')!r}, but {kind!r} is needed")
    return content


def _check_format(path: Path, content: Any) -> None:
    found = content.get("format") if isinstance(content, dict) else None
    if type(found) is not int or found < 1:
        raise InputError(f"{path} has no 'format', the whole number that evo-nas files carry")
    if found > FORMAT:
        raise InputError(f"{path} has format {found}, newer than {FORMAT}: upgrade evo-nas")
