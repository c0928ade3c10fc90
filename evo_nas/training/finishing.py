"""From a trained network to a classifier: all that is fitted once the weights are final."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from evo_nas.data.images import ImageSet, Splits
from evo_nas.deploy.calibration import balancing_offsets, fit_temperature
from evo_nas.deploy.familiarity import Familiarity, Views
from evo_nas.deploy.recall import Alarm
from evo_nas.deploy.seen import Seen
from evo_nas.spaces.network import Network
from evo_nas.training.classifier import Classifier
from evo_nas.training.evaluation import batches_for

MOST_ANCHORS = 768


def _sample(images: ImageSet, most: int) -> ImageSet:
    """The classes take turns, so that a rare one is not missed."""
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
    labels, by_class = images.labels[order].sort(stable=True)
    turns = torch.arange(len(labels)) - torch.searchsorted(labels, labels)
    return images.subset(order[by_class[turns.argsort(stable=True)[:most]]].sort().values)


def _outputs(classifier: Classifier, images: ImageSet) -> tuple[Tensor, Views]:
    logits, views = zip(*classifier.outputs(batches_for(classifier, images)), strict=True)
    return torch.cat(logits), list(map(torch.cat, zip(*views, strict=True)))


def _record(splits: Splits, held: ImageSet | None, before: Classifier | None) -> Seen:
    seen = Seen.of_set(splits, splits.train.joined(splits.validation))
    seen.trained[len(splits.train) :] = held is None
    if before and before.seen:
        return seen.joined(before.seen)
    return replace(seen, whole=before is None)


@torch.no_grad()
def _adjust_logits(network: Network, offsets: Tensor, factor: float) -> None:
    network.classifier.bias.add_(offsets.to(network.mean.device))
    for weight in network.classifier.parameters():
        weight.mul_(factor)


def finished(
    network: Network,
    splits: Splits,
    held: ImageSet | None,
    recall: tuple[float, list[int]] | None = None,
    before: Classifier | None = None,
    balanced: bool = False,
) -> Classifier:
    """Calibrates `network` in place, on the validation images if they were `held` out.

    `recall` is a target and its classes, and `before` the model that training went on from.
    """
    seen = _record(splits, held, before)
    plain = Classifier(
        network.eval(), splits.classes, splits.pixel_range, splits.preparation, seen=seen
    )
    if not len(splits.validation):
        return plain
    # If they were trained on they lie closer than new images do, and more of those are unfamiliar.
    logits, views = _outputs(plain, splits.validation)
    anchors = _outputs(plain, _sample(splits.train, MOST_ANCHORS))[1]
    plain = replace(plain, familiarity=Familiarity.fit(anchors, views))
    if held is None:
        return plain
    offsets = torch.zeros(len(splits.classes))
    if balanced:
        counts = splits.train.labels.bincount(minlength=len(offsets))
        logits = logits + (offsets := balancing_offsets(logits, held.labels, counts))
    temperature, alarm = fit_temperature(logits, held.labels), None
    _adjust_logits(network, offsets, 1 / temperature)
    if recall:
        groups = torch.from_numpy(splits.groups_of(held).view(np.int64))
        alarm = Alarm.fit(*recall, logits / temperature, held.labels, groups)
    return replace(plain, temperature=temperature, alarm=alarm)
