"""report.html: one page that needs no other file, no network and no script."""

import base64
import io
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from evo_nas import storage
from evo_nas.data.images import Splits
from evo_nas.errors import InputError
from evo_nas.report import charts
from evo_nas.spaces.architecture import Architecture, front_measure
from evo_nas.training.evaluation import Evaluation

_MISTAKES, _CONFUSED_PAIRS = 24, 10
_MOST_CLASSES_IN_A_TABLE, _MOST_CLASSES_DRAWN = 16, 300
_THUMBNAIL = 160, 160


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _drawn(figure: Figure) -> str:
    figure.savefig(content := io.BytesIO(), format="png", dpi=160, metadata={"Software": None})
    return _data_url("png", content)


def _thumbnail(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0])
    image.thumbnail(_THUMBNAIL)
    image.save(content := io.BytesIO(), "PNG")
    return _data_url("png", content)


def _mistakes(splits: Splits, evaluation: Evaluation) -> list[dict[str, Any]]:
    wrong = (~evaluation.correct).nonzero().flatten()
    worst = wrong[evaluation.confidences[wrong].argsort(descending=True, stable=True)[:_MISTAKES]]
    return [
        {
            "picture": _thumbnail(pixels),
            "name": splits.test_name(index),
            "label": splits.classes[evaluation.labels[index]],
            "predicted": splits.classes[evaluation.predicted[index]],
            "confidence": evaluation.confidences[index].item(),
        }
        for index, pixels in zip(worst.tolist(), splits.test.take(worst).numpy(), strict=True)
    ]


def _confusion(classes: list[str], evaluation: Evaluation) -> dict[str, Any]:
    counts, correct = (column.tolist() for column in evaluation.by_class(len(classes)))
    pairs = Counter(zip(evaluation.labels.tolist(), evaluation.predicted.tolist(), strict=True))
    shown = range(min(len(classes), _MOST_CLASSES_DRAWN))
    matrix = np.array([[pairs[label, predicted] for predicted in shown] for label in shown])
    shares = matrix / np.maximum(counts[: len(shown)], 1)[:, None]
    small = len(classes) <= _MOST_CLASSES_IN_A_TABLE
    confused = [(classes[a], classes[b], count) for (a, b), count in pairs.most_common() if a != b]
    return {
        "matrix": matrix.tolist(),
        "shares": shares.tolist(),
        "chart": None if small else _drawn(charts.confusion_chart(shares)),
        "pairs": confused[:_CONFUSED_PAIRS],
        "by_class": list(zip(classes, counts, correct, strict=True)),
    }


def _read(path: Path, *columns: str) -> pd.DataFrame:
    with suppress(ValueError):
        if len(table := pd.read_csv(path)) and set(columns) <= set(table):
            return table
    raise InputError(f"{path} is damaged: delete it, and resume=true writes it again")


def write_report(
    folder: Path,
    architecture: Architecture,
    splits: Splits,
    evaluation: Evaluation,
    metrics: Mapping[str, float],
) -> None:
    """`folder` is that of `evo-nas run`."""
    scores = _read(folder / "search" / "scores.csv", "kind", "winner", "params", "pareto")
    searched, retrained = (
        _read(folder / s / "history.csv", "epoch") for s in ("search", "retrain")
    )
    commonest = splits.train.labels.bincount().argmax()
    environment = Environment(
        loader=PackageLoader("evo_nas.report", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["percent"] = "{:.1%}".format
    environment.filters["count"] = "{:,.0f}".format
    page = environment.get_template("report.html.jinja").render(
        metrics=metrics,
        splits=splits,
        architecture=architecture,
        resizing_rule=splits.preparation.rule(),
        raced=bool(storage.read_json(folder / "search" / "plan.json")["lap_steps"]),
        threads=torch.get_num_threads(),
        commonest_accuracy=(evaluation.labels == commonest).double().mean().item(),
        randoms=scores[scores["kind"] == "random"],
        largest=scores[scores["kind"] == "largest"].iloc[0],
        cells=_drawn(architecture.draw()),
        search_chart=_drawn(charts.search_progress(searched)),
        retraining_chart=_drawn(charts.retraining_progress(retrained)),
        pareto_chart=_drawn(charts.pareto_chart(scores, front_measure(architecture.limits))),
        confusion=_confusion(splits.classes, evaluation),
        mistakes=_mistakes(splits, evaluation),
    )
    storage.write_text(folder / "report.html", page)
