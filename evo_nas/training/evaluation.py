"""A classifier's answers on labelled images, and the figures that follow from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor

from evo_nas.data.datamodule import OrderedBatches, is_uneven
from evo_nas.data.images import ImageSet
from evo_nas.deploy.calibration import calibration_error
from evo_nas.training.classifier import PREDICTION_BATCH, Answers, Classifier
from evo_nas.training.intervals import Share, mean_of, share_of


class ClassFigures(NamedTuple):
    """A class with no images has no recall, and one that is never answered no precision."""

    name: str
    images: int
    recall: Share | None
    precision: Share | None


@dataclass(frozen=True)
class Evaluation:
    """One label an image. Images with equal `groups` are not independent."""

    classifier: Classifier
    labels: Tensor
    groups: np.ndarray
    answers: Answers

    @property
    def correct(self) -> Tensor:
        return self.labels == self.answers.predicted

    @property
    def uneven(self) -> bool:
        return is_uneven(self.labels)

    def _share(self, hits: Tensor, among: Tensor) -> Share | None:
        return share_of(hits[among].numpy(), self.groups[among.numpy()])

    @cached_property
    def accuracy(self) -> Share:
        share = share_of(self.correct.numpy(), self.groups)
        assert share
        return share

    @cached_property
    def by_class(self) -> list[ClassFigures]:
        correct, count = self.correct.numpy(), len(self.classifier.classes)

        def shares(classes: Tensor) -> list[Share | None]:
            members = classes.argsort().split(classes.bincount(minlength=count).tolist())
            return [share_of(correct[rows], self.groups[rows]) for rows in map(np.asarray, members)]

        images = self.labels.bincount(minlength=count).tolist()
        recalls, precisions = shares(self.labels), shares(self.answers.predicted)
        columns = self.classifier.classes, images, recalls, precisions
        return list(map(ClassFigures, *columns, strict=True))

    @property
    def balanced_accuracy(self) -> Share:
        return mean_of([each.recall for each in self.by_class if each.recall])

    @property
    def guessing(self) -> tuple[float, float]:
        """The accuracy and the balanced accuracy of always answering the commonest class."""
        counts = self.labels.unique(return_counts=True)[1]
        return int(counts.max()) / len(self.labels), 1 / len(counts)

    @property
    def alarms(self) -> tuple[Share | None, Share | None]:
        """The share flagged among the images that should be, and among the others."""
        alarm, flagged = self.classifier.alarm, self.answers.flagged
        if alarm is None or flagged is None:
            return None, None
        covered = alarm.covers(self.labels)
        return self._share(flagged, covered), self._share(flagged, ~covered)

    def metrics(self, prefix: str = "test_") -> dict[str, float]:
        """`low` and `high` bound 95% intervals."""
        figures = self.accuracy.named("accuracy")
        figures |= self.balanced_accuracy.named("balanced_accuracy")
        for name, share in zip(("recall", "false_alarms"), self.alarms, strict=True):
            figures |= share.named(name) if share else {}
        figures["commonest_accuracy"] = self.guessing[0]
        figures["calibration_error"] = calibration_error(self.answers.confidences, self.correct)
        if self.answers.unfamiliar is not None:
            figures["unfamiliar"] = self.answers.unfamiliar.double().mean().item()
        figures |= {"images": len(self.labels), "groups": len(np.unique(self.groups))}
        return {prefix + name: round(value, 6) for name, value in figures.items()}


def batches_for(classifier: Classifier, images: ImageSet) -> Iterator[Tensor]:
    images = images.shrunk_to(classifier.input_shape[1:])
    batches = OrderedBatches(images, PREDICTION_BATCH, classifier.network.mean.device)
    return (inputs for inputs, _ in batches)


def evaluate(classifier: Classifier, images: ImageSet, groups: np.ndarray) -> Evaluation:
    answers = classifier.predict(batches_for(classifier, images))
    return Evaluation(classifier, images.labels, groups, answers)
