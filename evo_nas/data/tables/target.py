"""Whether a target holds classes or amounts."""

import re

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from evo_nas.data.tables.types import FEW_VALUES
from evo_nas.errors import InputError

_CLASS_NAME = re.compile(
    r"(?i)(^|[\W_])(label|class|category|code|type|id|species|version)s?($|[\W_])"
)


def _is_named_as_classes(target: pd.Series) -> bool:
    return bool(_CLASS_NAME.search(str(target.name)))


def _could_be_codes(target: pd.Series) -> bool:
    """Codes recur. Amounts thin out into values that are seen once, with gaps between them."""
    counts = target.value_counts()
    all_recur = counts.mean() >= 4 and (counts == 1).mean() < 0.05
    if target.dtype != "Int64":
        return bool(all_recur and (len(counts) <= FEW_VALUES or _is_named_as_classes(target)))
    numbered = target.min() in (0, 1) and len(counts) > 0.9 * target.max()
    return bool(all_recur or (numbered and counts.mean() >= 2))


def holds_classes(target: pd.Series, kind: str, version: int = 2) -> bool:
    """Under "auto": text does, and so do a few whole numbers. Other numbers that recur may."""
    distinct = target.nunique()
    if distinct < 2:
        raise InputError(f"the target {target.name!r} has fewer than two distinct values")
    if not is_numeric_dtype(target):
        if kind == "regression":
            raise InputError(f"the target {target.name!r} holds text, so it cannot be regressed")
        return True
    if np.isinf(target.astype(float)).any():
        raise InputError(f"the target {target.name!r} has an infinite value")
    if kind != "auto":
        return kind == "classification"
    if target.dtype == "Int64" and distinct <= FEW_VALUES:
        return True
    if version == 1 or not _could_be_codes(target):
        return False
    if not _is_named_as_classes(target):
        raise InputError(
            f"the target {target.name!r} has {distinct:,} numbers that may be classes or amounts: "
            "set data.target_kind=classification or data.target_kind=regression"
        )
    return True


def as_classes(target: pd.Series, labels: pd.Series) -> pd.Series:
    """Numbers stay numbers only where printing them gives the file's `labels` back."""
    if not is_numeric_dtype(target):
        return target
    labels = labels.where(target.notna())
    pairs = pd.DataFrame({"value": target, "label": labels}).dropna().drop_duplicates()
    for dtype in (float, target.dtype):
        if (pairs["value"].astype(dtype).astype(str) == pairs["label"]).all():
            return target.astype(dtype)
    # 5 beside 5.0 is one class, written by two programs.
    whole = pairs["label"].str.replace(r"[.,]0+$", "", regex=True) == pairs["value"].astype(str)
    return target if whole.all() and pairs["value"].duplicated().any() else labels


def as_given(target: pd.Series, labels: pd.Series) -> pd.Series:
    """For a target that is only handed on. What may be classes keeps its spelling."""
    if not is_numeric_dtype(target):
        return labels
    may_be_classes = target.nunique() <= FEW_VALUES or _could_be_codes(target)
    # A decimal comma or an exponent would not be a number to whatever reads the result.
    plain = labels[target.notna()].str.fullmatch(r"[+-]?\d*\.?\d+").all()
    return as_classes(target, labels) if may_be_classes and plain else target
