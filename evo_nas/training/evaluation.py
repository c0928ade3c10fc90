"""A classifier's answers on a test set."""

from dataclasses import dataclass

from scipy.stats import binomtest
from torch import Tensor

from evo_nas.data.datamodule import OrderedBatches
from evo_nas.data.images import ImageSet
from evo_nas.training.classifier import PREDICTION_BATCH, Classifier


@dataclass(frozen=True)
class Evaluation:
    """One value an image."""

    labels: Tensor
    predicted: Tensor
    confidences: Tensor

    @property
    def correct(self) -> Tensor:
        return self.labels == self.predicted

    @property
    def accuracy(self) -> float:
        return round(self.correct.double().mean().item(), 6)

    def by_class(self, classes: int = 0) -> tuple[Tensor, Tensor]:
        """Each class's number of images, and of those labelled correctly."""
        counts = self.labels.bincount(minlength=classes)
        return counts, self.labels[self.correct].bincount(minlength=len(counts))

    def metrics(self) -> dict[str, float]:
        """`low` and `high` bound Wilson's 95% interval."""
        images, (counts, correct) = len(self.labels), self.by_class()
        low, high = binomtest(int(correct.sum()), images).proportion_ci(method="wilson")
        return {
            "test_accuracy": self.accuracy,
            "test_accuracy_low": round(float(low), 6),
            "test_accuracy_high": round(float(high), 6),
            "test_balanced_accuracy": round((correct / counts).nanmean().item(), 6),
            "test_images": images,
        }


def evaluate(classifier: Classifier, images: ImageSet) -> Evaluation:
    images = images.shrunk_to(classifier.input_shape[1:])
    batches = OrderedBatches(images, PREDICTION_BATCH, classifier.network.mean.device)
    return Evaluation(images.labels, *classifier.predict(inputs for inputs, _ in batches))
