"""Each image file's label, split and group: from its folders, from its path or from a table."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from evo_nas.data.folder.label_table import Entry, read_label_table
from evo_nas.data.folder.layout import read_layout, split_named
from evo_nas.data.folder.scan import ImageFile, as_text, find_images, select, shown
from evo_nas.errors import InputError, counted
from evo_nas.limits import MOST_CLASSES

_WHERE_LABELS_COME_FROM = (
    "put each class in a subfolder, or give a table of labels with data.labels=FILE, or take them "
    "from the names with data.label_pattern=REGEX"
)


@dataclass(frozen=True)
class Labelling:
    """The settings under `data` of the same names."""

    include: str | None = None
    exclude: str | None = None
    labels: str | None = None
    path_column: str | None = None
    target: str | None = None
    label_pattern: str | None = None
    group: str | None = None


def _captures(setting: str, pattern: str, files: list[ImageFile]) -> list[str | None]:
    said = f"data.{setting}={shown(pattern)}"
    try:
        expression = re.compile(as_text(pattern))
    except re.PatternError as error:
        raise InputError(f"{said} is not a regular expression: {error}") from None
    if not expression.groups:
        raise InputError(f"{said} captures nothing: put the part that counts in parentheses")
    matches = (expression.search(as_text(file.relative)) for file in files)
    found = [next(filter(None, match.groups()), None) if match else None for match in matches]
    if not any(found):
        raise InputError(f"{said} matches no path, such as {shown(files[0].relative)}")
    return found


def _entries(
    root: Path, everything: list[ImageFile], files: list[ImageFile], how: Labelling, training: bool
) -> list[Entry]:
    if how.labels and how.label_pattern:
        raise InputError("data.labels and data.label_pattern both give labels: keep one")
    if not how.labels and (how.path_column or how.target):
        raise InputError("data.path_column and data.target name columns of data.labels=FILE")
    try:
        places = read_layout(root, files, by_folder=not (how.labels or how.label_pattern))
    except InputError:
        if training:
            raise
        places = [("train", None)] * len(files)
    if how.labels:
        columns = how.path_column or "path", how.target or "label"
        rows = read_label_table(Path(how.labels).expanduser(), root, everything, {*files}, *columns)
        entries = [rows.get(file, Entry(None, None, None)) for file in files]
        if any(entry.split for entry in entries):
            return [entry._replace(split=entry.split or "train") for entry in entries]
        return [e._replace(split=split) for e, (split, _) in zip(entries, places, strict=True)]
    if not how.label_pattern:
        return [Entry(label, split, None) for split, label in places]
    labels = _captures("label_pattern", how.label_pattern, files)
    if all(split_named(label) for label in set(labels) if label) and "test" in dict(places):
        example = shown(files[0].relative)
        raise InputError(f"data.label_pattern captures the split, not the class, in {example}")
    return [Entry(label, split, None) for label, (split, _) in zip(labels, places, strict=True)]


def label_files(
    root: Path, how: Labelling, *, need_labels: bool, training: bool = True
) -> dict[ImageFile, Entry]:
    """In name order. For `training`, unlabelled images are left out, unless all may be and are."""
    others: Counter[str] = Counter()
    everything = find_images(root, others)
    files = select(everything, how.include, how.exclude)
    entries = dict(zip(files, _entries(root, everything, files, how, training), strict=True))
    labelled = {file: entry for file, entry in entries.items() if entry.label}
    if need_labels and how.labels and not labelled:
        raise InputError(f"{shown(how.labels)} gives no image a label: is its column empty?")
    if need_labels and not any(entry.split == "train" for entry in labelled.values()):
        raise InputError(
            f"{shown(root)} has images but no classes to train on: {_WHERE_LABELS_COME_FROM}"
        )
    if (count := len({entry.label for entry in labelled.values()})) > MOST_CLASSES:
        raise InputError(f"{shown(root)} has {count} classes, past the limit of {MOST_CLASSES}")
    if need_labels and count < 2:
        only = shown(next(iter(labelled.values())).label)
        raise InputError(
            f"{shown(root)} needs at least two classes, but has only {only}: "
            f"{_WHERE_LABELS_COME_FROM}"
        )
    if others:
        print(f"Ignoring {counted(others.total(), 'other file')}: {', '.join(sorted(others)[:10])}")
    if training and 0 < len(labelled) < len(files):
        example = shown(next(file for file in files if file not in labelled).relative)
        loose = counted(len(files) - len(labelled), "image")
        print(f"Ignoring {loose} in no class, such as {example}")
        entries = labelled
    if how.group is None:
        return entries
    groups = dict(zip(entries, _captures("group", how.group, list(entries)), strict=True))
    if unnamed := [file for file, group in groups.items() if group is None]:
        example = shown(unnamed[0].relative)
        print(f"data.group names no group for {counted(len(unnamed), 'image')}, such as {example}")
    return {file: e._replace(group=groups[file] or e.group) for file, e in entries.items()}
