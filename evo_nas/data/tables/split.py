"""Holding out a table's rows, so that copies of a row stay on one side."""

import math

import numpy as np
import pandas as pd
import torch
from pandas.util import hash_array

from evo_nas.data.splits import held_out, stratified_split
from evo_nas.data.tables.types import FEW_VALUES, folded
from evo_nas.errors import InputError
from evo_nas.seeding import generator_for

_ID_NAME = r"(?:^|[\W_])(?i:id|index|no|nr|row)$|[a-z](?:Id|ID)$"


def _without_identifiers(features: pd.DataFrame) -> pd.DataFrame:
    """A copy of a row is still a copy under a new name or running number."""
    numbers = features.select_dtypes(float)
    values, named = numbers.to_numpy(), numbers.columns.astype(str).str.contains(_ID_NAME)
    running = (values == values.round()).all(0) & (named | (values[1:] > values[:-1]).all(0))
    suspects = [*numbers.columns[running], *features.select_dtypes("str")]
    rest = features.drop(columns=[n for n in suspects if features[n].nunique() > 0.9 * len(values)])
    return rest if rest.shape[1] else features


def row_keys(features: pd.DataFrame) -> np.ndarray:
    """A hash of each row's values, which owes nothing to the order of the rows or the columns."""
    features = _without_identifiers(features)
    numbers = features.select_dtypes(float)
    others = features.drop(columns=numbers.columns)
    # Adding zero makes -0.0 into 0.0.
    cells = [hash_array(numbers.to_numpy().T.ravel() + 0.0)]
    for _, column in others.items():
        is_date = column.dtype.kind == "M"
        cells.append(hash_array((column if is_date else column.str.lower().fillna("")).to_numpy()))
    names = hash_array(np.array([folded(name) for name in (*numbers, *others)], object))
    mixed = np.concatenate(cells).reshape(len(names), -1) ^ names[:, None]
    keys = hash_array(mixed.ravel()).reshape(mixed.shape).sum(0)
    # Two flags make four rows, which any new sample repeats: those are no copies.
    distinct = len(np.unique(keys))
    if (
        distinct < FEW_VALUES
        and not (numbers % 1).any(axis=None)
        and 2 * distinct > math.prod(features.nunique(dropna=False).tolist())
    ):
        occurrence = pd.Series(keys).groupby(keys).cumcount().to_numpy(np.uint64)
        return hash_array(keys + occurrence)
    return keys


def split_rows(
    strata: np.ndarray, fraction: float, seed: int, keys: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Positions of the training and the held-out rows. A row of stratum -1 is in neither.

    Rows with equal `keys` stay together. With none, they are drawn by position (`data.version=1`).
    """
    usable = np.flatnonzero(strata >= 0)
    if keys is None:
        parts = stratified_split(
            torch.tensor(strata[usable]), fraction, generator_for(seed, "test")
        )
        kept, held = (usable[part.numpy()] for part in parts)
    else:
        is_held = held_out(keys[usable], strata[usable], fraction, seed, "test")
        kept, held = usable[~is_held], usable[is_held]
    if len(kept) < 2 or len(held) < 2:
        distinct = len(usable if keys is None else np.unique(keys[usable]))
        classes = f", in {strata.max() + 1:,} classes" if strata.max() > 0 else ""
        raise InputError(f"too few rows to hold some out: {distinct:,} are distinct{classes}")
    return kept, held
