"""The promises of intervals, calibration and thresholds, by simulation."""

import numpy as np
import pytest
import torch
from scipy.stats import binomtest

from evo_nas.deploy.calibration import balancing_offsets, calibration_error, fit_temperature
from evo_nas.deploy.recall import Alarm
from evo_nas.training.intervals import mean_of, share_of


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_independent_images_get_wilsons_interval_and_copies_add_nothing(hits):
    correct, groups = np.arange(20) < hits, np.arange(20)
    wilson = hits / 20, *binomtest(hits, 20).proportion_ci(method="wilson")
    assert share_of(correct, groups) == pytest.approx(wilson)
    assert share_of(correct.repeat(6), groups.repeat(6)) == pytest.approx(wilson)


def test_the_interval_of_balanced_accuracy_covers_the_truth_among_near_copies():
    random, recalls, covered = np.random.default_rng(0), (0.9, 0.6, 0.4), []
    for _ in range(400):
        shares = []
        for recall, parts in zip(recalls, (40, 8, 5), strict=True):
            groups = np.arange(parts).repeat(random.integers(1, 8, parts))
            chances = random.beta(recall / 2, (1 - recall) / 2, parts)[groups]
            shares.append(share_of(random.random(len(groups)) < chances, groups))
        _, low, high = mean_of(shares)
        covered.append(low <= np.mean(recalls) <= high)
    assert 0.93 <= np.mean(covered) < 1


@pytest.mark.parametrize("factor", [0.4, 3])
def test_the_temperature_undoes_too_much_or_too_little_confidence(factor):
    true = 2 * torch.randn(6000, 5)
    labels, logits = torch.multinomial(true.softmax(1), 1)[:, 0], factor * true
    temperature = fit_temperature(logits[:1000], labels[:1000])
    assert temperature == pytest.approx(factor, rel=0.15)
    correct = (logits.argmax(1) == labels)[1000:]
    before, after = (
        calibration_error((logits[1000:] / each).softmax(1).amax(1), correct)
        for each in (1, temperature)
    )
    assert after < 0.04 < 0.15 < before


def test_a_few_right_answers_do_not_make_a_model_certain():
    logits, labels = 3 * torch.eye(2).repeat(4, 1), torch.arange(2).repeat(4)
    confidence = (logits / fit_temperature(logits, labels)).softmax(1).max()
    assert confidence == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(("target", "images"), [(0.9, 50), (0.98, 200), (0.98, 15)])
def test_a_threshold_gives_its_recall_on_new_images(target, images):
    def recall():
        labels = (torch.arange(5 * images) < images).long()
        alarm = Alarm.fit(
            target, [1, 2], torch.randn(5 * images, 3), labels, torch.arange(5 * images)
        )
        return alarm.flags(torch.randn(500, 3)).double().mean().item()

    assert np.mean([recall() for _ in range(200)]) == pytest.approx(target, abs=0.01)


def test_classes_that_lie_apart_are_parted_in_the_gap():
    labels = torch.arange(200) % 2
    held, new = (8 * torch.eye(2)[labels] + 0.3 * torch.randn(200, 2) for _ in range(2))
    assert Alarm.fit(0.8, [1], held, labels, torch.arange(200)).flags(new).equal(labels == 1)


@pytest.mark.parametrize("lean", [0.0, 0.5, 1.0])
def test_offsets_take_back_as_much_as_a_model_leans_to_common_classes(lean):
    counts = torch.tensor([4000, 400, 200])
    labels = torch.arange(3).repeat_interleave(counts)
    fair = 1.5 * (1.5 * torch.eye(3)[labels] + torch.randn(len(labels), 3))
    offsets = balancing_offsets(fair + lean * counts.log(), labels, counts)
    assert float(offsets[2] - offsets[0]) == pytest.approx(lean * np.log(20), abs=0.4)
