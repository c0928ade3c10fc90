"""Seven ways in which weight-sharing searches go wrong. docs/search.md lists them."""

import copy
import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

from evo_nas.data.images import ImageSet
from evo_nas.search import fitness
from evo_nas.search.module import SupernetModule
from evo_nas.search.scoring import Scores, score_children
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.network import Network
from evo_nas.spaces.skeleton import Skeleton
from evo_nas.training.classifier import Classifier

SKELETON = Skeleton(4, 1, 1, (3, 6, 10), 3)

under_each_preset = pytest.mark.parametrize(
    "preset", ["experiment=default", "experiment=paper_cifar10"]
)


@pytest.fixture
def images(arrays):
    return ImageSet(torch.from_numpy(arrays["x_test"]), torch.from_numpy(arrays["y_test"]))


@pytest.fixture
def scorings(monkeypatch):
    """(genotypes, image indices, labels, scores) of each call that the search makes."""
    calls = []

    def recording(supernet, genotypes, images, indices, batch_size, *_):
        scores = score_children(supernet, genotypes, images, indices, batch_size)
        calls.append((genotypes, indices.tolist(), images.labels[indices].tolist(), scores))
        return scores

    monkeypatch.setattr(fitness, "score_children", recording)
    return calls


def weights_in(folder):
    return torch.load(Path(folder, "checkpoints/last.ckpt"), weights_only=True)["state_dict"]


@under_each_preset
def test_1_scrambling_the_test_set_changes_nothing_in_a_search(preset, run, npz, arrays):
    scrambled = {key: np.roll(arrays[key], 1, -1) for key in ("x_test", "y_test")}
    run("search", preset, *npz(), "out=a")
    run("search", preset, *npz(**scrambled), "out=b")
    for name in ("architecture.json", "history.csv"):
        assert Path("a", name).read_text() == Path("b", name).read_text()
    torch.testing.assert_close(weights_in("a"), weights_in("b"), rtol=0, atol=0)


def test_1_retraining_scores_the_test_set_once_after_its_last_step(
    run, npz, monkeypatch, genotypes
):
    seen, predict = [], Classifier.predict

    def recording(classifier, batches):
        answers = predict(classifier, batches)
        seen.append(
            (len(answers.predicted), classifier.network.training, Path("run/model.pt").exists())
        )
        return answers

    monkeypatch.setattr(Classifier, "predict", recording)
    Architecture(Enas(3), genotypes(1)[0], SKELETON).save(Path("a.json"))
    run("retrain", *npz(), "architecture=a.json", "out=run")
    assert seen == [(30, False, True)]
    saved = Classifier.load("run/model.pt").network.state_dict()
    last = {name.removeprefix("network."): value for name, value in weights_in("run").items()}
    scaled = [name for name in saved if not torch.equal(saved[name], last[name])]
    # Calibration divides the last layer's weight and bias by one number.
    ratios = torch.cat([(saved[name] / last[name]).flatten() for name in scaled])
    assert len(scaled) == 2
    torch.testing.assert_close(ratios, ratios[0].expand_as(ratios))


@under_each_preset
def test_2_a_generation_is_scored_on_the_same_images(preset, run, npz, scorings):
    run("search", preset, *npz(), "out=run", "ga.size_weight=0")
    members, children = scorings[0:9:3], scorings[1:9:3]
    assert [call[1] for call in members] == [call[1] for call in children]
    assert [len(call[1]) for call in members] == [12, 12, 12]
    assert members[0][1] != members[1][1]


def test_2_a_score_does_not_depend_on_the_other_candidates(images, genotypes):
    supernet, candidates, indices = Network(SKELETON, Enas(3)), genotypes(4), torch.arange(30)
    together = score_children(supernet, candidates, images, indices, 30)
    inputs, labels = images.batch(indices, torch.device("cpu"))
    for number, genotype in enumerate(candidates):
        logits = supernet(inputs, genotype)
        likelihood = logits.log_softmax(1)[indices, labels].mean().exp()
        assert together.accuracy[number] == (logits.argmax(1) == labels).double().mean()
        assert together.likelihood[number].item() == pytest.approx(likelihood.item(), rel=1e-5)


@under_each_preset
def test_3_survivors_are_ranked_by_their_scores_under_the_current_weights(
    preset, run, npz, monkeypatch
):
    """Scores that fall every generation would lose to any that were kept from before."""
    generations = []

    def falling(supernet, genotypes, images, indices, batch_size, *_):
        if len(indices) == 12 and indices.tolist() not in generations:
            generations.append(indices.tolist())
        score = torch.full((len(genotypes),), 0.5 ** len(generations))
        return Scores(score, score, score)

    monkeypatch.setattr(fitness, "score_children", falling)
    run("search", preset, *npz(), "out=run", "ga.size_weight=0", "ga.finalists=0")
    history = np.genfromtxt("run/history.csv", delimiter=",", names=True)
    assert history["fitnessmax"].tolist() == [0.5, 0.25, 0.125]


def test_4_scoring_changes_no_state_and_owes_nothing_to_earlier_children(images, genotypes):
    supernet, (child, *others) = Network(SKELETON, Enas(3)), genotypes(4)
    state, random_state = copy.deepcopy(supernet.state_dict()), torch.get_rng_state()
    before = score_children(supernet, [child], images, torch.arange(30), 10)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(module.training for module in supernet.modules())
    torch.testing.assert_close(supernet.state_dict(), state, rtol=0, atol=0)
    for other in others:
        supernet(5 * torch.rand(8, 3, 6, 10), other)
    assert score_children(supernet.eval(), [child], images, torch.arange(30), 10) == before


def test_4_scoring_batches_mix_the_classes_of_a_sorted_file(run, npz, arrays, scorings):
    order = arrays["y_train"].argsort()
    data = npz(x_train=arrays["x_train"][order], y_train=arrays["y_train"][order])
    run("search", *data, "out=run", "data.validation_fraction=0.5", "ga.scoring_images=60")
    scorings[:] = [call for call in scorings if len(call[2]) == 60]
    assert scorings
    for _, _, labels, _ in scorings:
        assert all(len(set(labels[start : start + 30])) == 3 for start in range(0, len(labels), 30))


@under_each_preset
def test_5_a_step_moves_the_weights_of_its_child_and_no_others(preset, run, npz, monkeypatch):
    steps, choose = [], SupernetModule.genotype_for

    def recording(module, step):
        genotype = choose(module, step)
        own = set(dict(module.network.extract(genotype).named_parameters()))
        steps.append((own, copy.deepcopy(dict(module.network.named_parameters()))))
        return genotype

    monkeypatch.setattr(SupernetModule, "genotype_for", recording)
    run("search", preset, *npz(), "out=run")
    assert len({frozenset(own) for own, _ in steps}) > 3
    for (own, before), (_, after) in pairwise(steps):
        moved = {name for name in before if not torch.equal(before[name], after[name])}
        assert moved <= own
        assert {name for name in own if "pointwise" in name} <= moved


@under_each_preset
def test_6_the_retrained_network_is_the_searched_child(preset, run, npz):
    run("search", preset, *npz(), "out=search", "network.channels=4")
    run("retrain", *npz(), "architecture=search/architecture.json", "out=retrain")
    retrained = Classifier.load("retrain/model.pt").network.train()
    supernet = Network(retrained.layout, Enas(2))
    shared = {name.removeprefix("network."): value for name, value in weights_in("search").items()}
    supernet.load_state_dict(shared)
    retrained.set_normalisation(supernet.mean, supernet.std)
    retrained.load_state_dict(
        retrained.state_dict() | {n: shared[n] for n, _ in retrained.named_parameters()}
    )
    searched, inputs = Architecture.load(Path("search/architecture.json")), torch.rand(8, 3, 6, 10)
    assert torch.equal(retrained(inputs), supernet(inputs, searched.genotype))


@pytest.mark.parametrize(
    ("shape", "classes"), [((1, 13, 5), 17), ((4, 5, 60), 2), ((3, 70, 50), 3)]
)
def test_7_classes_and_size_come_from_the_data(shape, classes, run, npz):
    pixels = np.random.default_rng(0).integers(256, size=(68, *shape[1:], shape[0]), dtype=np.uint8)
    data = npz(x_train=pixels, y_train=np.arange(68) % classes, x_test=None, y_test=None)
    run("search", *data, "out=search", "trainer.max_epochs=1")
    network = json.loads(Path("search/architecture.json").read_text())["network"]
    assert (tuple(network["input_shape"]), network["classes"]) == (shape, classes)
    run("retrain", *data, "architecture=search/architecture.json", "out=retrain")
    logits = Classifier.load("retrain/model.pt").network(torch.rand(1, *shape))
    assert logits.shape == (1, classes)


def test_a_child_that_gives_nan_has_no_accuracy(images, genotypes):
    supernet = Network(SKELETON, Enas(3))
    torch.nn.init.constant_(supernet.classifier.bias, torch.nan)
    assert score_children(supernet, genotypes(1), images, torch.arange(30), 30).accuracy.isnan()


def test_a_balanced_score_gives_a_rare_class_the_weight_of_a_common_one(images, genotypes):
    supernet, labels = Network(SKELETON, Enas(3)), (torch.arange(30) < 3).long()
    supernet.classifier.weight.data.zero_()
    supernet.classifier.bias.data = torch.tensor([0.9, 0.1, 0.0]).log()
    uneven = ImageSet(images.pixels, labels)
    scores = score_children(supernet, genotypes(1), uneven, torch.arange(30), 10, balanced=True)
    assert [scores.accuracy.item(), scores.likelihood.item()] == pytest.approx([0.5, 0.3])
