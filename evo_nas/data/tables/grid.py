"""A delimited text file, split by Arrow into a grid of text with its line numbers."""

import gzip
import json
import re
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from evo_nas.errors import InputError
from evo_nas.limits import MOST_TABLE_COLUMNS
from evo_nas.storage import require_file

# Commas come late, since they also turn up in the names and numbers of files that use the others.
_DELIMITERS = "\t;,|"
_QUOTED = re.compile(r'(?<![^\s,;|])"[^"]*+(?:""[^"]*+)*+"')
_MOST_PADDING = 10
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 2**21


@dataclass(frozen=True)
class Grid:
    """Each distinct cell is held once: `values[codes[column, row]]`. Code -1 pads a short row."""

    values: pa.Array
    codes: np.ndarray
    lines: np.ndarray

    @classmethod
    def of(cls, cells: pa.Array, lines: np.ndarray) -> Grid:
        """`cells` lists one column after another."""
        distinct = cells.dictionary_encode()
        codes = distinct.indices.fill_null(-1).to_numpy().reshape(-1, len(lines))
        return cls(distinct.dictionary, codes, lines)

    def with_values(self, values: pa.Array) -> Grid:
        """`values` replace the present ones, some of which may thereby become one."""
        if values.equals(self.values):
            return self
        distinct = values.dictionary_encode()
        return Grid(distinct.dictionary, np.append(distinct.indices, -1)[self.codes], self.lines)

    def row(self, position: int) -> list[str]:
        codes = self.codes[:, position]
        return self.values.take(codes[codes >= 0]).to_pylist()

    def rows(self, chosen: np.ndarray | slice) -> Grid:
        return Grid(self.values, self.codes[:, chosen], self.lines[chosen])

    def columns(self, chosen: list[int]) -> Grid:
        return Grid(self.values, self.codes[chosen], self.lines)

    def matching(self, pattern: str) -> np.ndarray:
        found = pc.match_substring_regex(self.values, pattern)
        return np.append(found, False)[self.codes]


def _read_text(path: Path) -> str:
    require_file(path)
    data = path.read_bytes()
    try:
        data = gzip.decompress(data) if path.suffix.lower() == ".gz" else data
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file: {error}") from error
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"PAR1\x15", b"\x1f\x8b")):
        raise InputError(f"{path} is a workbook or an archive, not text; save it as CSV")
    # Excel saves "Unicode text" and "CSV UTF-8" with a mark, and plain "CSV" as Windows-1252.
    for encoding in (json.detect_encoding(data), "cp1252"):
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    raise InputError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text; save it as CSV UTF-8")


def _layout(text: str) -> tuple[str, int]:
    """The delimiter that splits most of the first rows alike, and the widest of those rows."""
    end = text.find("\n", _SAMPLE_CHARACTERS)
    start = "\n".join(text[: end if end > 0 else None].split("\n")[:_SAMPLE_LINES])
    sample = [line for line in re.split("[\r\n]", _QUOTED.sub("x", start)) if line.strip()]

    def merit(delimiter: str) -> tuple[bool, int]:
        counts = Counter(line.count(delimiter) for line in sample if line.strip(_DELIMITERS))
        count, rows = max(counts.items(), key=lambda item: item[::-1], default=(0, 0))
        return count > 0, rows

    stated = re.match(r'"?sep=(.)', text, re.IGNORECASE)
    delimiter = stated[1] if stated and stated[1].isascii() else max(_DELIMITERS, key=merit)
    return delimiter, 1 + max((line.count(delimiter) for line in sample), default=0)


def _parse(text: str, delimiter: str, width: int, quotes: bool) -> Grid:
    """Short rows are padded, so that titles and ragged ends can be judged afterwards."""
    if width > MOST_TABLE_COLUMNS:
        raise InputError(f"it has {width:,} columns, past the limit of {MOST_TABLE_COLUMNS:,}")
    if width * text.count("\n") > _MOST_PADDING * max(len(text), _SAMPLE_CHARACTERS):
        raise InputError(f"one row has {width:,} values, and most have far fewer")
    widths: list[int] = []

    def too_long(row: csv.InvalidRow) -> str:
        widths.append(row.actual_columns)
        return "skip"

    data = (text + "\n").encode()
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(
            column_names=list(map(str, range(width))),
            use_threads=False,
            block_size=min(len(data) + 1, 2**30),
        ),
        csv.ParseOptions(
            delimiter=delimiter,
            quote_char=quotes and '"',
            newlines_in_values=True,
            ignore_empty_lines=False,
            pad_short_rows=True,
            invalid_row_handler=too_long,
        ),
        csv.ConvertOptions(default_column_type=pa.large_string(), check_utf8=False),
    )
    if widths:
        return _parse(text, delimiter, max(widths), quotes)
    chunks = [chunk for column in table.columns for chunk in column.chunks]
    grid = Grid.of(pa.concat_arrays(chunks), np.arange(len(table)) + 1)
    if len(table) > text.count("\n"):
        return grid
    breaks = np.append(pc.count_substring(grid.values, "\n"), 0)[grid.codes].sum(0)
    return Grid(grid.values, grid.codes, grid.lines + breaks.cumsum() - breaks)


def _stray_quote(text: str, grid: Grid, delimiter: str) -> int | None:
    """The line of a quote that joins lines which are whole rows by themselves.

    A program that quotes line breaks on purpose also leaves lines that are not.
    """
    heights = np.diff(grid.lines, append=text.count("\n") + 2)
    if not len(tall := np.flatnonzero(heights > 1)):
        return None
    lines = text.split("\n")
    counts = Counter(line.count(delimiter) for line in lines[:_SAMPLE_LINES] if delimiter in line)
    usual = max(counts, key=counts.__getitem__, default=0)
    for first, height in zip(grid.lines[tall], heights[tall], strict=True):
        joined = [line for line in lines[first - 1 : first - 1 + height] if line.strip()]
        is_last = first + height > len(lines)
        if is_last and "".join(joined).count('"') % 2:
            return int(first)
        if not usual or any(line.count(delimiter) < usual for line in joined):
            return None
    return int(grid.lines[tall[0]])


def read_grid(path: Path, check_quotes: bool = True) -> tuple[Grid, str]:
    """Every row of the file, and its delimiter."""
    text = _read_text(path).rstrip("\r\n\x1a")
    if "\r" in text:
        text = re.sub("\r\n?", "\n", text)
    delimiter, width = _layout(text)
    text = re.sub(r'(?i)\A"?sep=.*', "", text)
    if f'{delimiter} "' in text:
        # Arrow takes a quote for one only at the very start of a value.
        text = re.sub(rf"(?<![^\n{re.escape(delimiter)}]) *({_QUOTED.pattern})", r"\1", text)
    try:
        grid = _parse(text, delimiter, width, quotes=True)
        if not (check_quotes and '"' in text and (line := _stray_quote(text, grid, delimiter))):
            return grid, delimiter
        if delimiter != "\t":
            raise InputError(f"line {line} has an unclosed quote, which swallows the next rows")
        # Many programs write tabs with no quoting, so that a quote is just a character.
        grid = _parse(text, delimiter, width, quotes=False)
    except (InputError, pa.ArrowInvalid) as error:
        raise InputError(f"{path}: {error}") from None
    values = pc.replace_substring_regex(grid.values, '^"([^"]*)"$', r"\1")
    return grid.with_values(values), delimiter
