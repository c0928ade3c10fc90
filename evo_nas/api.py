"""The commands as functions that take keywords. They need no Hydra.

`data` is a folder, an .npz file, (images, labels), a dict with an .npz file's keys, or a torch
Dataset. None leaves the choice to the settings. `settings` holds any other setting by its dotted
name, such as {"limits.params": 200_000, "data.flip": True}.
"""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from evo_nas.config import saved, schema
from evo_nas.stages import compare as _compare
from evo_nas.stages import export as _export
from evo_nas.stages import predict as _predict
from evo_nas.stages import retrain as _retrain
from evo_nas.stages import run as _run
from evo_nas.stages import search as _search
from evo_nas.stages.session import Data

__all__ = ["compare", "export", "predict", "retrain", "run", "search"]

type PathLike = str | os.PathLike[str]
type Settings = Mapping[str, Any] | None


def _config[Config: schema.CommandConfig](
    kind: type[Config], settings: Settings, **keywords: Any
) -> Config:
    given = {**(settings or {}), **{k: v for k, v in keywords.items() if v is not None}}
    given = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in given.items()}
    for group in {"data", "space"} & set(given):
        given[f"{group}.name"] = given.pop(group)
    for key in given:
        saved.check_key(kind, key)
    if given.get("resume"):
        return saved.resumed(kind, given.get("out"), given)
    return saved.build(kind, given)


def run(
    data: Data | None = None,
    *,
    budget: str | None = None,
    out: PathLike | None = None,
    resume: bool | None = None,
    settings: Settings = None,
) -> _run.RunResult:
    """Search, retrain, export and report."""
    config = _config(schema.PipelineConfig, settings, budget=budget, out=out, resume=resume)
    return _run.run(config, data)


def search(
    data: Data | None = None,
    *,
    budget: str | None = None,
    out: PathLike | None = None,
    resume: bool | None = None,
    settings: Settings = None,
) -> _search.SearchResult:
    config = _config(schema.SearchConfig, settings, budget=budget, out=out, resume=resume)
    return _search.search(config, data)


def retrain(
    architecture: PathLike | None = None,
    data: Data | None = None,
    *,
    budget: str | None = None,
    out: PathLike | None = None,
    resume: bool | None = None,
    settings: Settings = None,
) -> _retrain.RetrainResult:
    keywords = {"architecture": architecture, "budget": budget, "out": out, "resume": resume}
    return _retrain.retrain(_config(schema.RetrainConfig, settings, **keywords), data)


def compare(
    architecture: PathLike | None = None,
    data: Data | None = None,
    *,
    budget: str | None = None,
    out: PathLike | None = None,
    resume: bool | None = None,
    settings: Settings = None,
) -> _compare.CompareResult:
    keywords = {"architecture": architecture, "budget": budget, "out": out, "resume": resume}
    return _compare.compare(_config(schema.CompareConfig, settings, **keywords), data)


def export(model: PathLike, *, out: PathLike | None = None) -> _export.ExportResult:
    return _export.export(_config(schema.ExportConfig, None, model=model, out=out))


def predict(
    model: PathLike,
    images: PathLike | np.ndarray | Tensor,
    *,
    out: PathLike | None = None,
    settings: Settings = None,
) -> _predict.PredictResult:
    """`images` is a file, a folder, or an array in the units of the training arrays."""
    config = _config(schema.PredictConfig, settings, model=model, out=out)
    if isinstance(images, np.ndarray | Tensor):
        return _predict.predict(config, images)
    config.input = os.fspath(images)
    return _predict.predict(config)
