"""evo-nas features"""

import time
import zlib
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from evo_nas import hardware, storage
from evo_nas.config import saved
from evo_nas.config.schema import EDLConfig, FeaturesConfig
from evo_nas.data.rows import ImageEncoder
from evo_nas.edl import EDL
from evo_nas.edl.model import FeatureModel
from evo_nas.edl.parameters import check_parameters
from evo_nas.edl.phases import Monitor
from evo_nas.edl.rbm import RBM
from evo_nas.errors import InputError
from evo_nas.report.features import EXAMPLES, draw_filters, draw_reconstructions
from evo_nas.stages.feature_rows import Rows, rows_to_apply_to, rows_to_train_on
from evo_nas.stages.run_folder import RunFolder, command_line, open_run
from evo_nas.watching import CurveWriter, curve_writer, progress_bar


@dataclass(frozen=True)
class FeaturesResult:
    folder: Path
    model: FeatureModel
    features: pd.DataFrame
    metrics: dict[str, Any]


class _FolderMonitor(Monitor):
    """The progress bar, the TensorBoard curves, and a checkpoint after each layer."""

    def __init__(self, folder: RunFolder, bar: Any, write: CurveWriter) -> None:
        state = folder.saved_state()
        self.finished_layers = [RBM(*layer) for layer in state["layers"]] if state else []
        self.folder, self.bar, self.write = folder, bar, write
        self.steps_by_curve: Counter[str] = Counter()

    def expect(self, steps: int) -> None:
        self.bar.total += steps

    def report(self, curve: str, steps: int, value: torch.Tensor) -> None:
        self.steps_by_curve[curve] += steps
        self.write(self.steps_by_curve[curve], {curve: value.item()})
        self.bar.set_postfix_str(f"{curve} {value.item():.4g}", refresh=False)
        self.bar.update(steps)

    def layers_finished(self, layers: list[RBM]) -> None:
        content = {"layers": [list(layer) for layer in layers]}
        storage.save_tensors(self.folder.checkpoint, storage.CHECKPOINT, content)


def _fit(edl: EDL, rows: Rows, folder: RunFolder, progress: bool) -> None:
    with (
        progress_bar("training", 0, enabled=progress) as bar,
        curve_writer(folder.path / "tensorboard") as write,
    ):
        edl.fit(rows.values[rows.training], rows.labels, _FolderMonitor(folder, bar, write))


def _draw(model: FeatureModel, rows: Rows, folder: Path) -> None:
    shape = model.encoder.shape if isinstance(model.encoder, ImageEncoder) else None
    examples = rows.values[np.flatnonzero(~rows.training)[:EXAMPLES]]
    restored = model.edl.inverse_transform(model.edl.transform(examples))
    figures = {
        "filters.png": draw_filters(model.edl.layers_[0].weight.numpy(), shape),
        "reconstructions.png": draw_reconstructions(examples, restored, shape),
    }
    for name, figure in figures.items():
        with storage.replacing(folder / name) as file:
            figure.savefig(file, format="png")


def _feature_table(edl: EDL, rows: Rows) -> pd.DataFrame:
    table = pd.DataFrame(edl.transform(rows.values), columns=edl.get_feature_names_out())
    if rows.target is not None:
        table.insert(table.shape[1], rows.target.name, rows.target.array, allow_duplicates=True)
    if rows.training.any():
        split = np.where(rows.training, "train", "test")
        table["edl_split" if "split" in table else "split"] = split
    if rows.names is not None:
        table["edl_path" if "path" in table else "path"] = rows.names
    return table


def features(config: FeaturesConfig) -> FeaturesResult:
    started = time.perf_counter()
    saved.check(config)
    device = hardware.choose_device(config.device).type
    if config.model:
        if config.widths or config.precision or config.edl != EDLConfig():
            raise InputError("model= trains nothing, so it takes no widths, precision or edl.*")
        path = Path(config.model).expanduser()
        model = FeatureModel.load(path / "model.pt" if path.is_dir() else path)
        model.edl.device = device
        rows = rows_to_apply_to(config.data, model)
    else:
        options = {"precision": config.precision, "device": device, **asdict(config.edl)}
        edl = EDL(config.widths, random_state=config.seed % 2**32, **options)
        check_parameters(**edl.get_params())
        rows, encoder = rows_to_train_on(config.data, labelled=config.edl.finetune_epochs > 0)
        model = FeatureModel(edl, encoder, config.data.target)

    with open_run("features", config) as folder:
        plan = {"rows": len(rows.values), "columns": rows.values.shape[1], "device": device}
        inputs = {"data": rows.values, "split": rows.training, "target": rows.labels}
        folder.record(
            plan, {k: f"{zlib.crc32(v.data):08x}" for k, v in inputs.items() if v is not None}
        )
        if not config.model:
            _fit(model.edl, rows, folder, config.progress)
            model.save(folder.path / "model.pt")
        table = _feature_table(model.edl, rows)
        storage.write_table(folder.path / "features.csv", table)
        _draw(model, rows, folder.path)
        unseen = rows.values[~rows.training]
        metrics = {
            "widths": model.edl.widths_,
            "test_rows": len(unseen),
            "test_precision": model.edl.score(unseen),
            "seconds": round(time.perf_counter() - started, 2),
        }
        storage.write_json(folder.path / "metrics.json", metrics)

    source = config.data.name if config.data.name in ("table", "folder") else "npz"
    again = {"model": config.model or folder.path, "data": source, "data.path": "NEW_DATA"}
    print(
        f"{len(table):,} rows of {rows.values.shape[1]} values became {model.edl.widths_[-1]} "
        f"features (widths {model.edl.widths_}), which restore {metrics['test_precision']:.1%} "
        "of the variance of unseen rows.\n"
        f"Features: {folder.path / 'features.csv'}\nNext: {command_line('features', again)}"
    )
    return FeaturesResult(folder.path, model, table, metrics)
