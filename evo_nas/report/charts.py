"""The report's charts. They hold no class names, as matplotlib's fonts lack most scripts."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, PercentFormatter

_BLUE, _ORANGE, _GREY, _GREEN = "#0072b2", "#d55e00", "#999999", "#009e73"
_COSTS = {
    "params": "Parameters",
    "macs": "Multiply-adds",
    "latency_ms": "Latency, ms",
    "cost": "Cost",
}
_KINDS = {
    "random": ("Random", _GREY),
    "small": ("Drawn for being small", _GREEN),
    "population": ("Last generation", _BLUE),
    "founder": ("First generation", "#56b4e9"),
    "rule": ("Simple rules", "#cc79a7"),
    "largest": ("Largest allowed", "black"),
}


def _chart(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.8, 3.3), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=x_label == "Epoch"))
    return figure, axes


def search_progress(history: pd.DataFrame) -> Figure:
    figure, axes = _chart("Epoch", "Fitness")
    rows = history.dropna(subset="fitness/max")
    low, high = rows["fitness/min"], rows["fitness/max"]
    axes.fill_between(rows["epoch"], low, high, color=_BLUE, alpha=0.2, label="Population")
    axes.plot(rows["epoch"], high, ".-", color=_BLUE, label="Best")
    axes.legend(frameon=False)
    return figure


def retraining_progress(history: pd.DataFrame) -> Figure:
    validated = "validation/accuracy" in history
    figure, axes = _chart("Epoch", "Validation accuracy" if validated else "Training loss")
    column = history["validation/accuracy" if validated else "train/loss"]
    axes.plot(history["epoch"], column, ".-", color=_BLUE)
    if validated:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def pareto_chart(scores: pd.DataFrame, measure: str) -> Figure:
    figure, axes = _chart(_COSTS[measure], "Score")
    front = scores.dropna(subset="pareto").sort_values(measure)
    axes.step(front[measure], front["score"], where="post", color=_ORANGE, label="Pareto front")
    kinds = scores["kind"].where(scores["kind"].isin(list(_KINDS)), "rule")
    for kind, (label, colour) in _KINDS.items():
        if len(rows := scores[kinds == kind]):
            axes.scatter(rows[measure], rows["score"], 14, colour, label=label, zorder=2)
    winner = scores[scores["winner"] == 1]
    axes.scatter(winner[measure], winner["score"], 170, _ORANGE, marker="*", label="Winner")
    if measure != "latency_ms":
        axes.xaxis.set_major_formatter(EngFormatter())
    axes.legend(frameon=False, fontsize=8)
    return figure


def race_chart(runners: pd.DataFrame, rules: pd.DataFrame, measure: str) -> Figure:
    """The final round's first lap. The `rules` among the `runners` are named by their `kind`."""
    figure, axes = _chart(_COSTS[measure], "Validation accuracy")

    def draw(rows: pd.DataFrame, label: str, size: int, **style: Any) -> None:
        axes.scatter(rows[measure], rows["raced_accuracy"], size, label=label, **style)

    draw(runners.drop(rules.index), "Finalists", 14, color=_BLUE)
    for (kind, rows), marker in zip(rules.groupby("kind"), cycle("^vDs")):
        draw(rows, str(kind).capitalize(), 24, color="black", marker=marker)
    draw(runners.dropna(subset="pareto"), "Pareto front", 90, facecolor="none", edgecolor=_ORANGE)
    draw(runners[runners["winner"] == 1], "Winner", 170, color=_ORANGE, marker="*")
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}" if measure == "latency_ms" else EngFormatter())
    axes.xaxis.set_minor_formatter("")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, fontsize=8)
    return figure


def confusion_chart(shares: np.ndarray) -> Figure:
    """`shares[i, j]` of class i's images were labelled j. Classes are numbered from 1."""
    figure = Figure(figsize=(6.4, 5.4), layout="constrained")
    axes = figure.add_subplot(xlabel="Predicted class", ylabel="True class")
    end = len(shares) + 0.5
    image = axes.imshow(shares, "Blues", PowerNorm(0.5, 0, 1), extent=(0.5, end, end, 0.5))
    figure.colorbar(image, ticks=[0, 0.1, 0.25, 0.5, 1], format=PercentFormatter(1))
    return figure
