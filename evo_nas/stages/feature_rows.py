"""From the data.* settings to the rows that `evo-nas features` works on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from evo_nas.config.schema import TableConfig
from evo_nas.data.rows import ImageEncoder
from evo_nas.data.table import holds_classes, split_rows
from evo_nas.data.table_encoder import TableEncoder
from evo_nas.edl.model import FeatureModel
from evo_nas.errors import InputError
from evo_nas.stages.images import image_rows_to_apply_to, image_rows_to_train_on
from evo_nas.stages.tables import load_table


@dataclass(frozen=True)
class Rows:
    """Every input row, in order. `labels`, for fine-tuning, covers the `training` rows alone."""

    values: np.ndarray
    target: pd.Series | None
    training: np.ndarray
    labels: np.ndarray | None = None
    names: list[str] | None = None


def rows_to_train_on(data: TableConfig, labelled: bool) -> tuple[Rows, ImageEncoder | TableEncoder]:
    """Preprocessing is fitted on the training rows. Unless `labelled`, the target plays no part."""
    encoder: ImageEncoder | TableEncoder | None = None
    if data.name == "table":
        table = load_table(data)
        inputs, target, names = table.features, table.target, None
        # Not stratified, so that even the choice of training rows owes nothing to the target.
        training = np.zeros(len(inputs), bool)
        training[split_rows(training.astype(int), data.test_fraction, data.split_seed)[0]] = True
    elif data.target or data.drop or data.text:
        raise InputError("add data=table to use data.target, data.drop or data.text")
    else:
        rows, encoder = image_rows_to_train_on(data)
        inputs, target, training, names = rows.images, rows.target, rows.training, rows.names
    if labelled and target is None:
        raise InputError("edl.finetune_epochs needs labels: data.target= for a table, or y_train")
    labels = None
    if labelled and target is not None:
        training &= target.notna().to_numpy()
        known = target[training]
        classes = holds_classes(known, data.target_kind)
        labels = pd.factorize(known)[0] if classes else known.to_numpy(float)
    if encoder is None:
        encoder = TableEncoder.fit(inputs[training])
        print(encoder.describe(inputs))
    return Rows(encoder.transform(inputs), target, training, labels, names), encoder


def rows_to_apply_to(data: TableConfig, model: FeatureModel) -> Rows:
    if isinstance(model.encoder, TableEncoder):
        if data.name != "table":
            raise InputError("the model was trained on a table: add data=table data.path=FILE")
        table = load_table(data, model.encoder.types, model.target)
        values, target = model.encoder.transform(table.features), table.target
    else:
        if data.name == "table":
            raise InputError("the model was trained on images, not on a table")
        rows = image_rows_to_apply_to(data, model.encoder)
        return Rows(
            model.encoder.transform(rows.images), rows.target, rows.training, None, rows.names
        )
    return Rows(values, target, np.zeros(len(values), bool))
