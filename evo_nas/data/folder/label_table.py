"""Labels, and perhaps splits and groups, from a table that names the image files."""

import posixpath
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from evo_nas.data.folder.decode import as_list
from evo_nas.data.folder.layout import split_named
from evo_nas.data.folder.scan import ImageFile, as_text, shown
from evo_nas.data.tables.cells import read_cells
from evo_nas.errors import InputError, counted, printable, suggestion


class Entry(NamedTuple):
    """A cell that is empty or absent is None."""

    label: str | None
    split: str | None
    group: str | None


class _Finder:
    """Files by their paths as people write them: from any folder down, with or without a suffix."""

    def __init__(self, root: Path, files: list[ImageFile]) -> None:

        self.roots = {as_text(path.name).lower() for path in (root.absolute(), root.resolve())}
        self.exact = {as_text(file.relative): file for file in files}
        self.loose: defaultdict[str, list[ImageFile]] = defaultdict(list)

    def _index(self) -> None:
        """Whole paths start with a slash, and their endings do not."""
        for path, file in self.exact.items():
            for spelling in {path.lower(), posixpath.splitext(path)[0].lower()}:
                parts = spelling.strip().split("/")
                self.loose["/" + "/".join(parts)].append(file)
                for start in range(1, len(parts)):
                    self.loose["/".join(parts[start:])].append(file)

    def find(self, written: str) -> list[ImageFile]:
        if written in self.exact:
            return [self.exact[written]]
        if not self.loose:
            self._index()
        path = posixpath.normpath(written.replace("\\", "/")).lstrip("/")
        if path in self.exact:
            return [self.exact[path]]
        parts = path.lower().split("/")
        # The path may lead through the folder itself, from here or on another machine.
        below = [parts[at + 1 :] for at, name in enumerate(parts) if name in self.roots]
        spellings = ["/" + "/".join(way) for way in (parts, *below)] + ["/".join(parts)]
        return next((self.loose[way] for way in spellings if way in self.loose), [])


def _text(cell: object) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return as_text(re.sub(r"^'(?=\s*[=@+-])", "", str(cell).strip()))


def _columns(path: Path, wanted: dict[str, str]) -> dict[int, list[str]]:
    """By line: the cells of the columns that the `wanted` settings name, then split and group."""
    cells = read_cells(path)[0]
    names = {name.lower(): name for name in cells.columns} | {name: name for name in cells.columns}
    for setting, name in wanted.items():
        if name not in names and name.lower() not in names:
            raise InputError(
                printable(
                    f"{path} has no column {name}, but {', '.join(cells.columns[:20])}: name it "
                    f"with {setting}={suggestion(name, cells.columns)}"
                )
            )
    found = [names.get(name) or names.get(name.lower()) for name in wanted.values()]
    found += [None if names.get(name) in found else names.get(name) for name in ("split", "group")]
    columns = [cells[name].map(_text) if name else [""] * len(cells) for name in found]
    return {line: row for line, *row in zip(cells.index, *columns, strict=True)}


def read_label_table(
    path: Path,
    root: Path,
    files: list[ImageFile],
    chosen: set[ImageFile],
    path_column: str,
    target: str,
) -> dict[ImageFile, Entry]:
    """The entries of the `chosen` files. Every row must name one of the `files`."""
    finder, faults = _Finder(root, files), []
    entries: dict[ImageFile, tuple[int, Entry]] = {}
    rows = _columns(path, {"data.path_column": path_column, "data.target": target})
    for line, (written, label, split, group) in rows.items():
        found = finder.find(written)
        kept, named = [file for file in found if file in chosen], split_named(split)
        entry = Entry(label or None, named[0] if named else None, group or None)
        if not found:
            faults.append(f"line {line}: there is no image {written or 'named'}")
        elif len(kept) > 1:
            both = " or ".join(as_text(file.relative) for file in kept[:2])
            faults.append(f"line {line}: {written} may be {both}; settle it with data.exclude=")
        elif split and (not named or named[1]):
            faults.append(f"line {line}: the split {split} is not train, validation or test")
        elif kept:
            first, before = entries.setdefault(kept[0], (line, entry))
            faults += [
                f"line {line}: {written} has the {name} {now}, but {then} on line {first}"
                for name, now, then in zip(Entry._fields, entry, before, strict=True)
                if now != then
            ]
    if faults:
        raise InputError(
            f"{shown(path)} has {counted(len(faults), 'fault')}, for the images in {shown(root)}:"
            f"{as_list(faults)}"
        )
    return {file: entry for file, (_, entry) in entries.items()}
