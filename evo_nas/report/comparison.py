"""Whether a search's winner is ahead of random networks, and the table that shows it."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from scipy import stats

_FALSE_ALARMS = 0.05


def lead_needed(randoms: Sequence[float], test_images: int) -> float:
    """The lead that one more random network would have over these 5% of the time.

    It is the upper end of a prediction interval, since the winner too was trained only once.
    Accuracies that tie on a small test set do not show that there is no noise.
    """
    spread, count = max(statistics.stdev(randoms), 0.5 / test_images), len(randoms)
    return float(stats.t.isf(_FALSE_ALARMS, count - 1)) * spread * math.sqrt(1 + 1 / count)


def summary(
    accuracies: Sequence[float], test_images: int, figure: str = "test_accuracy"
) -> dict[str, float]:
    winner, largest, *randoms = accuracies
    figures = {
        figure: winner,
        f"largest_{figure}": largest,
        "random_mean": statistics.mean(randoms),
        "random_std": statistics.stdev(randoms),
        "lead_over_random": winner - statistics.mean(randoms),
        "lead_needed": lead_needed(randoms, test_images),
        "lead_over_largest": winner - largest,
        "randoms_beaten": sum(winner > random for random in randoms),
        "randoms": len(randoms),
    }
    figures["clearly_ahead"] = int(figures["lead_over_random"] > figures["lead_needed"])
    return {name: round(value, 6) for name, value in figures.items()}


def verdict(
    rows: Sequence[Mapping[str, Any]],
    metrics: Mapping[str, float],
    is_largest: bool,
    figure: str = "test_accuracy",
) -> str:
    heading = figure.replace("_", " ").capitalize()
    lines = [f"\n{'Network':<10}{'Parameters':>12}{'Multiply-adds':>16}   {heading}"]
    lines += [
        "{name:<10}{params:>12,}{macs:>16,}".format(**row) + f"{row[figure]:>{len(heading) + 3}.2%}"
        for row in rows
    ]
    largest = "itself" if is_largest else f"{100 * metrics['lead_over_largest']:+.2f} points from"
    return "\n".join(lines) + (
        f"\nThe winner is {100 * metrics['lead_over_random']:+.2f} points from the mean of "
        f"{metrics['randoms']} random networks. "
        f"Luck gives a lead of {100 * metrics['lead_needed']:.2f} one time in 20, so it is "
        f"{'not ' * (not metrics['clearly_ahead'])}clearly ahead of a guess.\n"
        f"It is {largest} the largest. Each network was trained once."
    )
