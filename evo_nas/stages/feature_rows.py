"""From the data.* settings to the rows that `evo-nas features` works on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from evo_nas.config.schema import TableConfig
from evo_nas.data.rows import ImageEncoder, image_rows
from evo_nas.data.table import holds_classes, split_rows
from evo_nas.data.table_encoder import TableEncoder
from evo_nas.edl.model import FeatureModel
from evo_nas.errors import InputError
from evo_nas.stages.images import load_arrays
from evo_nas.stages.tables import load_table


@dataclass(frozen=True)
class Rows:
    """Every input row, in order. `labels`, for fine-tuning, covers the `training` rows alone."""

    values: np.ndarray
    target: pd.Series | None
    training: np.ndarray
    labels: np.ndarray | None = None


def rows_to_train_on(data: TableConfig, labelled: bool) -> tuple[Rows, ImageEncoder | TableEncoder]:
    """Preprocessing is fitted on the training rows. Unless `labelled`, the target plays no part."""
    if data.name == "table":
        table = load_table(data)
        inputs, target, first_test = table.features, table.target, None
    elif data.target or data.drop or data.text:
        raise InputError("add data=table to use data.target, data.drop or data.text")
    else:
        inputs, target, first_test = image_rows(load_arrays(data))
    if labelled and target is None:
        raise InputError("edl.finetune_epochs needs labels: data.target= for a table, or y_train")
    training = np.arange(len(inputs)) < (first_test or 0)
    if first_test is None:
        # Not stratified, so that even the choice of training rows owes nothing to the target.
        alike = np.zeros(len(inputs), int)
        training[split_rows(alike, data.test_fraction, data.split_seed)[0]] = True
    labels = None
    if labelled and target is not None:
        training &= target.notna().to_numpy()
        known = target[training]
        classes = holds_classes(known, data.target_kind)
        labels = pd.factorize(known)[0] if classes else known.to_numpy(float)
    encoder = (TableEncoder if data.name == "table" else ImageEncoder).fit(inputs[training])
    if isinstance(encoder, TableEncoder):
        print(encoder.describe(inputs))
    return Rows(encoder.transform(inputs), target, training, labels), encoder


def rows_to_apply_to(data: TableConfig, model: FeatureModel) -> Rows:
    if isinstance(model.encoder, TableEncoder):
        if data.name != "table":
            raise InputError("the model was trained on a table: add data=table data.path=FILE")
        table = load_table(data, model.encoder.types, model.target)
        values, target = model.encoder.transform(table.features), table.target
    else:
        if data.name == "table":
            raise InputError("the model was trained on images, not on a table")
        images, target, _ = image_rows(load_arrays(data))
        values = model.encoder.transform(images)
    return Rows(values, target, np.zeros(len(values), bool))
