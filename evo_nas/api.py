"""The commands as functions that take keywords. They need no Hydra.

`data` is a folder, an .npz file, (images, labels), a dict with an .npz file's keys, or a torch
Dataset. None leaves the choice to the settings.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np
from torch import Tensor

from evo_nas.config import saved, schema
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.space import Space
from evo_nas.stages import compare as _compare
from evo_nas.stages import evaluate as _evaluate
from evo_nas.stages import export as _export
from evo_nas.stages import predict as _predict
from evo_nas.stages import retrain as _retrain
from evo_nas.stages import run as _run
from evo_nas.stages import search as _search
from evo_nas.stages.plugins import SETTINGS, Plugins
from evo_nas.stages.session import Data

if TYPE_CHECKING:
    from lightning.pytorch import Callback
    from lightning.pytorch.loggers import Logger

    from evo_nas.search.fitness import OwnFitness
    from evo_nas.spaces.candidates import OwnCost

__all__ = ["compare", "evaluate", "export", "predict", "retrain", "run", "search"]

type PathLike = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """`settings` holds any other by its dotted name, such as {"limits.params": 200_000}.

    `cost` is the function that `limits.cost` caps. `callbacks` and `loggers` join every fit.
    """

    budget: str | None
    out: PathLike | None
    resume: bool | None
    settings: Mapping[str, Any] | None
    space: Space | None
    cost: OwnCost | None
    callbacks: Sequence[Callback]
    loggers: Sequence[Logger]


class SearchOptions(Options, total=False):
    fitness: OwnFitness | None


def _name_of(own: Any) -> str:
    """For config.yaml, from which a resumed run knows to ask for it again."""
    named = own if hasattr(own, "__qualname__") else type(own)
    return f"{named.__module__}.{named.__qualname__}"


def _prepared[Config: schema.CommandConfig](
    kind: type[Config], options: Mapping[str, Any], **more: Any
) -> tuple[Config, Plugins]:
    keywords = {key: value for key, value in {**options, **more}.items() if value is not None}
    own = {
        entry.name: keywords.pop(entry.name) for entry in fields(Plugins) if entry.name in keywords
    }
    given = {**keywords.pop("settings", {}), **keywords}
    given |= {key: _name_of(own[name]) for name, key in SETTINGS.items() if name in own}
    given = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in given.items()}
    for group in {"data", "space"} & set(given):
        given[f"{group}.name"] = given.pop(group)
    for key in given:
        saved.check_key(kind, key)
    config = (
        saved.resumed(kind, given.get("out"), given)
        if given.get("resume")
        else saved.build(kind, given)
    )
    return config, Plugins(**own)


def run(data: Data | None = None, **options: Unpack[SearchOptions]) -> _run.RunResult:
    """Search, retrain, export and report."""
    config, plugins = _prepared(schema.PipelineConfig, options)
    return _run.run(config, data, plugins=plugins)


def search(data: Data | None = None, **options: Unpack[SearchOptions]) -> _search.SearchResult:
    config, plugins = _prepared(schema.SearchConfig, options)
    return _search.search(config, data, plugins=plugins)


def _apart(architecture: Architecture | PathLike | None) -> tuple[Architecture | None, Any]:
    return (architecture, None) if isinstance(architecture, Architecture) else (None, architecture)


def retrain(
    architecture: Architecture | PathLike | None = None,
    data: Data | None = None,
    *,
    model: PathLike | None = None,
    **options: Unpack[Options],
) -> _retrain.RetrainResult:
    """Trains an `architecture`, or goes on from a `model`. With no `data`, on what that had."""
    given, path = _apart(architecture)
    config, plugins = _prepared(schema.RetrainConfig, options, architecture=path, model=model)
    return _retrain.retrain(config, data, plugins=plugins, architecture=given)


def compare(
    architecture: Architecture | PathLike | None = None,
    data: Data | None = None,
    **options: Unpack[Options],
) -> _compare.CompareResult:
    given, path = _apart(architecture)
    config, plugins = _prepared(schema.CompareConfig, options, architecture=path)
    return _compare.compare(config, data, plugins=plugins, architecture=given)


def export(
    model: PathLike, *, out: PathLike | None = None, space: Space | None = None
) -> _export.ExportResult:
    return _export.export(*_prepared(schema.ExportConfig, {}, model=model, out=out, space=space))


def predict(
    model: PathLike,
    images: PathLike | np.ndarray | Tensor,
    *,
    out: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    space: Space | None = None,
) -> _predict.PredictResult:
    """`images` is a file, a folder, or an array in the units of the training arrays."""
    config, plugins = _prepared(
        schema.PredictConfig, {}, settings=settings, model=model, out=out, space=space
    )
    if isinstance(images, np.ndarray | Tensor):
        return _predict.predict(config, images, plugins)
    config.input = os.fspath(images)
    return _predict.predict(config, plugins=plugins)


def evaluate(
    model: PathLike,
    data: Data | None = None,
    *,
    out: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    space: Space | None = None,
) -> _evaluate.EvaluateResult:
    """Scores a model on all the labelled images of `data` that it has not seen."""
    config, plugins = _prepared(
        schema.EvaluateConfig, {}, settings=settings, model=model, out=out, space=space
    )
    return _evaluate.evaluate(config, data, plugins)
