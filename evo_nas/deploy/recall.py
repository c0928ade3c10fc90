"""A threshold that catches a chosen share of the images of some classes."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from evo_nas.errors import InputError, printable, suggestion


def classes_to_catch(classes: list[str], of: str | None, normal: str | None) -> list[int]:
    """Those named in `of`, or all but those in `normal`. Names go between commas."""
    key, text = ("of", of) if of is not None else ("normal", normal or "")
    names = [text] if text in classes else [name.strip() for name in text.split(",")]
    for name in names:
        if name not in classes:
            hint = suggestion(name, classes) or f"; there are {', '.join(classes[:10])}"
            raise InputError(printable(f"recall.{key}: there is no class {name!r}{hint}"))
    if set(names) == set(classes):
        raise InputError(f"recall.{key} names every class, which leaves nothing to tell apart")
    return [index for index, name in enumerate(classes) if (name in names) == (key == "of")]


def images_needed(target: float) -> int:
    """A new image scores below all of n others one time in n + 1."""
    return math.ceil(round(target / (1 - target), 6))


def _log_odds(logits: Tensor, caught: list[int]) -> Tensor:
    """Probabilities near 0 and 1 would round to a tie."""
    inside = torch.zeros(logits.shape[1], dtype=torch.bool)
    inside[caught] = True
    return logits[:, inside].logsumexp(1) - logits[:, ~inside].logsumexp(1)


@dataclass(frozen=True)
class Alarm:
    """An image is flagged if the log odds of the `classes` together reach `threshold`.

    That was fitted on so many held-out `images` of theirs, in so many independent `groups`.
    """

    target: float
    classes: list[int]
    threshold: float
    images: int
    groups: int

    @property
    def probability(self) -> float:
        """The same threshold, for the sum of the probabilities of the `classes`."""
        return torch.tensor(self.threshold, dtype=torch.float64).sigmoid().item()

    @property
    def needed(self) -> int:
        return images_needed(self.target)

    def covers(self, labels: Tensor) -> Tensor:
        return torch.isin(labels, torch.tensor(self.classes))

    def flags(self, logits: Tensor) -> Tensor:
        return _log_odds(logits, self.classes) >= self.threshold

    @classmethod
    def fit(
        cls, target: float, classes: list[int], logits: Tensor, labels: Tensor, groups: Tensor
    ) -> Alarm:
        """From held-out images.

        The k-th lowest of n scores lets k in n + 1 new images pass, on average. Where even the
        lowest would let too many pass, it is moved down as if the tail were exponential.
        """
        odds, inside = _log_odds(logits, classes), torch.isin(labels, torch.tensor(classes))
        scores, count = odds[inside].sort().values, int(inside.sum())
        independent = len(groups[inside].unique())
        threshold = scores[max(0, math.floor(round((1 - target) * (count + 1), 6)) - 1)].item()
        if (shortfall := (images_needed(target) + 1) / (independent + 1)) > 1:
            lower = scores[: max(2, count // 2)]
            threshold -= (lower[-1] - lower[:-1]).mean().nan_to_num().item() * math.log(shortfall)
        # Where the classes lie apart, half of the gap is more recall for no more false alarms.
        if len(passed := odds[~inside & (odds < threshold)]):
            threshold = (threshold + passed.max().item()) / 2
        # Another runtime rounds otherwise.
        return cls(target, classes, threshold - 1e-4, count, independent)
