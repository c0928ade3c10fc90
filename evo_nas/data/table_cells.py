"""A delimited text file, read into cells of text with their line numbers."""

import csv
import gzip
import zlib
from collections import Counter
from pathlib import Path

import pandas as pd

from evo_nas.errors import InputError
from evo_nas.limits import MOST_TABLE_COLUMNS
from evo_nas.storage import require_file

_DELIMITERS = "\t;,"


def _read_lines(path: Path) -> list[str]:
    require_file(path)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            return file.readlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file: {error}") from error


def _delimiter(lines: list[str]) -> str:
    """The one that splits the header and most of the first rows alike.

    Commas come last, since they also turn up in names and numbers of files that use the others.
    """
    sample = [line for line in lines[:200] if line.strip(f" \r\n{_DELIMITERS}")]

    def merit(delimiter: str) -> tuple[bool, int]:
        widths = [
            len(row) for row in csv.reader(sample, delimiter=delimiter, skipinitialspace=True)
        ]
        width, rows = Counter(widths or [0]).most_common(1)[0]
        return width > 1, rows

    return max(_DELIMITERS, key=merit)


def _read_rows(path: Path) -> tuple[dict[int, list[str]], str]:
    """The rows that are not empty, by line number, and their delimiter."""
    lines, rows, last = _read_lines(path), {}, 0
    try:
        reader = csv.reader(lines, delimiter=_delimiter(lines), skipinitialspace=True)
        for row in reader:
            # A stray quote swallows the rows after it, and only a strict reader objects.
            if reader.line_num > last + 1:
                list(csv.reader(lines[last : reader.line_num], reader.dialect, strict=True))
            if "".join(row).strip():
                rows[last + 1] = row
            last = reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}, line {last + 1}: {error}; look for an unclosed quote") from error
    return rows, reader.dialect.delimiter


def read_cells(path: Path) -> tuple[pd.DataFrame, str]:
    """The cells and their delimiter. A first column with no name is a row index, and is dropped.

    The csv module splits the rows, because pandas pads a short row with missing values unasked.
    """
    rows, delimiter = _read_rows(path)
    if len(rows) < 2:
        raise InputError(f"{path} needs a header and at least one row")
    header_line = next(iter(rows))
    names = [name.strip() for name in rows.pop(header_line)]
    if len(names) > MOST_TABLE_COLUMNS:
        raise InputError(
            f"{path} has {len(names):,} columns, past the limit of {MOST_TABLE_COLUMNS:,}"
        )
    while not names[-1]:
        names.pop()
    for line, row in rows.items():
        if len(row) < len(names) or "".join(row[len(names) :]).strip():
            raise InputError(
                f"{path}: line {line} has {len(row)} values, but line {header_line}, "
                f"which must be the header, names {len(names)} columns"
            )
        del row[len(names) :]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}; is its header missing?")

    cells = pd.DataFrame(list(rows.values()), list(rows), names, dtype=object)
    for position, name in enumerate(names):
        if position and not name and "".join(cells.iloc[:, position]).strip():
            raise InputError(f"{path}: column {position + 1} has values but no name")
    return cells.loc[:, [bool(name) for name in names]], delimiter
