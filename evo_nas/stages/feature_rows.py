"""From the data.* settings to the rows that `evo-nas features` works on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from evo_nas.config.schema import TableConfig
from evo_nas.data.rows import ImageEncoder
from evo_nas.data.table import Table
from evo_nas.data.table_encoder import TableEncoder, listed
from evo_nas.data.tables.target import as_given, holds_classes
from evo_nas.edl.model import FeatureModel
from evo_nas.errors import InputError
from evo_nas.stages.images import image_rows_to_apply_to, image_rows_to_train_on
from evo_nas.stages.tables import (
    load_table,
    refuse_unused_settings,
    split_table,
    with_target_to_learn,
)


@dataclass(frozen=True)
class Rows:
    """Every input row, in order. `labels`, for fine-tuning, covers the `training` rows alone."""

    values: np.ndarray
    target: pd.Series | None
    training: np.ndarray
    labels: np.ndarray | None = None
    names: list[str] | None = None


def _labels(target: pd.Series, classify: bool) -> np.ndarray:
    return pd.factorize(target)[0] if classify else np.ascontiguousarray(target, float)


def _target(table: Table) -> pd.Series | None:
    return None if table.target is None else as_given(table.target, table.labels)


def _table_rows(data: TableConfig, labelled: bool) -> tuple[Rows, TableEncoder]:
    table, labels = load_table(data, learned=labelled), None
    # Not stratified, so that even the choice of training rows owes nothing to the target.
    training = np.zeros(len(table.features), bool)
    training[split_table(table, training.astype(int), data)[0]] = True
    if labelled and table.target is not None:
        training &= table.target.notna().to_numpy()
        known, classify = with_target_to_learn(table.rows(training), data)
        labels = _labels(known.target, classify)
    encoder = TableEncoder.fit(table.features[training])
    print(encoder.describe(table.features))
    used = TableEncoder.fit(table.features[training], exact=True) if data.version == 1 else encoder
    return Rows(used.transform(table.features), _target(table), training, labels), encoder


def _image_rows(data: TableConfig, labelled: bool) -> tuple[Rows, ImageEncoder]:
    rows, encoder = image_rows_to_train_on(data)
    training, labels = rows.training, None
    if labelled and rows.target is not None:
        training = training & rows.target.notna().to_numpy()
        known = rows.target[training]
        labels = _labels(known, holds_classes(known, data.target_kind, data.version))
    return Rows(encoder.transform(rows.images), rows.target, training, labels, rows.names), encoder


def rows_to_train_on(data: TableConfig, labelled: bool) -> tuple[Rows, ImageEncoder | TableEncoder]:
    """Preprocessing is fitted on the training rows. Unless `labelled`, the target plays no part."""
    refuse_unused_settings(data)
    rows, encoder = (_table_rows if data.name == "table" else _image_rows)(data, labelled)
    if labelled and rows.labels is None:
        raise InputError("edl.finetune_epochs needs labels: data.target= for a table, or y_train")
    return rows, encoder


def rows_to_apply_to(data: TableConfig, model: FeatureModel) -> Rows:
    refuse_unused_settings(data)
    if isinstance(model.encoder, TableEncoder):
        if data.name != "table":
            raise InputError("the model was trained on a table: add data=table data.path=FILE")
        table = load_table(data, learned=False, like=model.encoder.types, usual_target=model.target)
        values = model.encoder.transform(table.features)
        if unfamiliar := model.encoder.unfamiliar(table.features):
            print(f"No value is one that training knew in: {listed(unfamiliar)}.")
        return Rows(values, _target(table), np.zeros(len(values), bool))
    if data.name == "table":
        raise InputError("the model was trained on images, not on a table")
    rows = image_rows_to_apply_to(data, model.encoder)
    return Rows(model.encoder.transform(rows.images), rows.target, rows.training, None, rows.names)
