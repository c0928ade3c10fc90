"""What the folders that an image lies in say about its split and its class."""

import re
from pathlib import Path

from evo_nas.data.folder.scan import ImageFile, as_text, shown
from evo_nas.errors import InputError

type Tree = dict[str, Tree]
type Place = tuple[str, str | None]

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT_WORDS = SPLITS | {"trn": "train", "validate": "validation", "dev": "validation"}
_SPLIT_WORDS |= {"tests": "test", "holdout": "test"}
_FILLER = "(?:data)?sets?|data|images?|imgs?|photos?|pictures?|pics|files|split|dir|folder|samples"
_SPLIT_WORD = re.compile(f"({'|'.join(_SPLIT_WORDS)})(?:{_FILLER})?")
# These are also ordinary names of classes.
_PLAIN_WORDS = {"train", "test", "valid"}


def split_named(name: str) -> tuple[str, str] | None:
    """The split that `name` speaks of, and its other words: ("train", "seg") for seg_train."""
    words = re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    found = [_SPLIT_WORD.fullmatch(word) for word in words]
    if len(splits := {_SPLIT_WORDS[match[1]] for match in found if match}) != 1:
        return None
    rest = (word for word, match in zip(words, found, strict=True) if not match)
    return splits.pop(), " ".join(word for word in rest if not re.fullmatch(_FILLER, word))


def _splits_in(tree: Tree) -> dict[str, str]:
    """freight_train is no split. seg_train is, beside seg_test or with the classes of test."""
    named = {folder: found for folder in tree if (found := split_named(folder))}
    return {
        folder: split
        for folder, (split, rest) in named.items()
        if not rest
        or any(
            other_split != split
            and (other_rest == rest or len(tree[folder].keys() & tree[other]) > 1)
            for other, (other_split, other_rest) in named.items()
        )
    }


def _unwrapped(tree: Tree, classes: Tree | None = None) -> tuple[int, Tree]:
    """How many single folders wrap the classes, as unpacking archives leaves them, and those."""
    depth = 0
    while len(tree) == 1:
        ((name, inner),) = tree.items()
        is_no_class = split_named(name) or re.fullmatch(_FILLER, name.lower())
        if name in (classes or ()) or not (inner or is_no_class):
            break
        depth, tree = depth + 1, inner
    return depth, tree


def _top_splits(root: Path, tree: Tree, by_folder: bool) -> dict[str, str]:
    """The folders that are splits, if `tree` is divided so. `train` beside `bus` is a class."""
    splits = _splits_in(tree)
    kinds, others = set(splits.values()), sorted(tree.keys() - splits)
    classed = sorted(folder for folder in tree if len(_unwrapped(tree[folder])[1]) > 1)
    classed_splits = [folder for folder in classed if folder in splits]
    train_and_more = "train" in kinds and len(kinds) > 1
    if not others or not by_folder:
        return splits if train_and_more or classed_splits or (splits and not by_folder) else {}
    if classed == classed_splits and train_and_more:
        if classed or not {folder.lower() for folder in splits} <= _PLAIN_WORDS:
            return splits
    elif len(classed_splits) > 1 or (classed_splits and len(others) <= 2):
        stray = shown(min(set(others) & set(classed) or others))
        raise InputError(
            f"in {shown(root)}, {shown(classed_splits[0])} looks like a split, but {stray} beside "
            f"it is not called train, val or test: rename it, or add data.exclude={stray}"
        )
    return {}


def read_layout(root: Path, files: list[ImageFile], by_folder: bool = True) -> list[Place]:
    """Each file's split and, if it lies in one, its class. Labels may not be `by_folder`."""
    folders = {file.parts[:-1] for file in files}
    tree: Tree = {}
    for parts in folders:
        branch = tree
        for name in parts:
            branch = branch.setdefault(as_text(name), {})
    top, tree = _unwrapped(tree)
    splits = _top_splits(root, tree, by_folder)
    classes: Tree = {}
    for folder in (folder for folder, split in splits.items() if split == "train"):
        classes |= _unwrapped(tree[folder])[1]
    wraps = {folder: _unwrapped(tree[folder], classes)[0] for folder in splits}
    # Some lay it out the other way round: cat/train, cat/test, dog/train and so on.
    inner = {folder: _splits_in(branch) for folder, branch in tree.items()}
    kinds = [set(found.values()) for found in inner.values()]
    split_inside = all(kinds) or any("train" in found and len(found) > 1 for found in kinds)

    def place(parts: tuple[str, ...]) -> Place:
        names = [as_text(name) for name in parts[top:]]
        if not names or (splits and names[0] not in splits):
            return "train", None
        first, *rest = names
        if splits:
            return splits[first], next(iter(rest[wraps[first] :]), None)
        return inner[first].get(rest[0], "train") if split_inside and rest else "train", first

    places = {parts: place(parts) for parts in folders}
    return [places[file.parts[:-1]] for file in files]
