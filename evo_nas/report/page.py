"""report.html: one page that needs no other file, no network and no script."""

import base64
import io
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from evo_nas import migrations, storage
from evo_nas.data.images import ImageSet, Splits
from evo_nas.errors import InputError
from evo_nas.report import charts
from evo_nas.report.summary import alarm_caveat, caught_classes
from evo_nas.search.results import ORDINARY_KINDS
from evo_nas.spaces.architecture import Architecture, front_measure
from evo_nas.training.evaluation import Evaluation

REPORT_FILE = "report.html"
NO_RECORD = (
    "This model, or one that it went on from, is from before models kept a record of their "
    "images. Any of those among the scored images make the figures too high."
)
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


class Mistakes(NamedTuple):
    """Where the photos come from: the images that were scored, and a name for each."""

    images: ImageSet
    name: Callable[[int], str]

    def worst(self, evaluation: Evaluation) -> list[dict[str, Any]]:
        classes, answers = evaluation.classifier.classes, evaluation.answers
        wrong = (~evaluation.correct).nonzero().flatten()
        worst = wrong[answers.confidences[wrong].argsort(descending=True, stable=True)[:_MISTAKES]]
        return [
            {
                "picture": _thumbnail(pixels),
                "name": self.name(index),
                "label": classes[evaluation.labels[index]],
                "predicted": classes[answers.predicted[index]],
                "confidence": answers.confidences[index].item(),
            }
            for index, pixels in zip(worst.tolist(), self.images.take(worst).numpy(), strict=True)
        ]


def _confusion(evaluation: Evaluation) -> dict[str, Any]:
    classes, answered = evaluation.classifier.classes, evaluation.answers.predicted.tolist()
    counts = [each.images for each in evaluation.by_class]
    pairs = Counter(zip(evaluation.labels.tolist(), answered, strict=True))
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
    }


def _read(path: Path, *columns: str) -> pd.DataFrame:
    with suppress(ValueError):
        if len(table := pd.read_csv(path)) and set(columns) <= set(table):
            return table
    raise InputError(f"{path} is damaged: delete it, and resume=true writes it again")


def _write(
    folder: Path, template: str, evaluation: Evaluation, photos: Mistakes | None, **more: Any
) -> None:
    environment = Environment(
        loader=PackageLoader("evo_nas.report", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["percent"] = "{:.1%}".format
    environment.filters["count"] = "{:,.0f}".format
    page = environment.get_template(f"{template}.html.jinja").render(
        evaluation=evaluation,
        classifier=evaluation.classifier,
        scores=evaluation.metrics(""),
        confusion=_confusion(evaluation),
        mistakes=photos and photos.worst(evaluation),
        no_record=NO_RECORD,
        caught_classes=caught_classes,
        alarm_caveat=alarm_caveat,
        **more,
    )
    storage.write_text(folder / REPORT_FILE, page)


def write_evaluation_report(
    folder: Path, evaluation: Evaluation, metrics: Mapping[str, float], photos: Mistakes | None
) -> None:
    _write(folder, "evaluation", evaluation, photos, metrics=metrics, tested="")


def _race(runners: pd.DataFrame) -> dict[str, Any]:
    speed = "latency_ms" if "latency_ms" in runners else "macs"
    rules = runners[~runners["kind"].isin(ORDINARY_KINDS)]
    return {
        "winner": next(runners[runners["winner"] == 1].itertuples(), None),
        "rules": [*rules.itertuples()],
        "charts": [_drawn(charts.race_chart(runners, rules, each)) for each in (speed, "params")],
    }


def _search(folder: Path, architecture: Architecture) -> dict[str, Any]:
    scores = _read(folder / "scores.csv", "kind", "winner", "params", "pareto")
    scores = migrations.upgraded_scores(scores)
    raced = bool(storage.read_json(folder / "plan.json")["lap_steps"])
    progress = _drawn(charts.search_progress(_read(folder / "history.csv", "epoch")))
    shown = {"raced": raced, "chart": progress, "race": None}
    if architecture.space.tactics.front_from_race and scores["raced_accuracy"].notna().any():
        return shown | {"race": _race(scores.dropna(subset="raced_accuracy"))}
    # The largest may be listed as one of the space's simple rules.
    largest = scores[scores["kind"] == "largest"]
    return shown | {
        "randoms": scores[scores["kind"] == "random"],
        "largest_params": largest["params"].max() if len(largest) else None,
        "pareto_chart": _drawn(charts.pareto_chart(scores, front_measure(architecture.limits))),
    }


def write_training_report(
    folder: Path,
    architecture: Architecture,
    splits: Splits,
    evaluation: Evaluation,
    metrics: Mapping[str, float],
    photos: bool,
    searched: bool = False,
) -> None:
    """`folder` is that of a retraining or, if it `searched`, of `evo-nas run`."""
    history = _read((folder / "retrain" if searched else folder) / "history.csv", "epoch")
    _write(
        folder,
        "training",
        evaluation,
        Mistakes(splits.test, splits.test_name) if photos else None,
        metrics=metrics,
        tested="test ",
        splits=splits,
        architecture=architecture,
        threads=torch.get_num_threads(),
        search=_search(folder / "search", architecture) if searched else None,
        cells=_drawn(architecture.draw()),
        retraining_chart=_drawn(charts.retraining_progress(history)),
    )
