from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits, load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from torch.utils._python_dispatch import TorchDispatchMode

from evo_nas import EDL, hardware
from evo_nas.config.schema import EDLConfig
from evo_nas.edl import stacking
from evo_nas.edl.phases import Monitor
from evo_nas.errors import InputError

X, Y = load_digits(return_X_y=True)
TRAIN, TEST = np.arange(len(X)) % 4 > 0, np.arange(len(X)) % 4 == 0


def restored_share(edl):
    error = np.square(edl.inverse_transform(edl.transform(X[TEST])) - X[TEST]).sum(1).mean()
    return 1 - error / X[TEST].var(0).sum()


@pytest.mark.parametrize("options", [{}, {"finetune_epochs": 0.5}])
def test_it_passes_scikit_learns_checks(options):
    results = check_estimator(EDL(steps_per_epoch=8, **options), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_it_works_in_a_pipeline_with_named_features():
    pipeline = make_pipeline(EDL([40, 20]), StandardScaler(), LogisticRegression(max_iter=500))
    frame = pd.DataFrame(X).add_prefix("pixel")
    pipeline.set_output(transform="pandas").fit(frame[TRAIN], Y[TRAIN])
    assert pipeline.score(frame[TEST], Y[TEST]) > 0.93
    assert list(pipeline[0].transform(frame)) == [f"edl{number}" for number in range(20)]


def test_it_restores_rows_in_their_own_units_far_better_than_a_plain_dbn():
    plain = EDL([40, 20], initial_nodes=1, pretrain_epochs=2, refine_epochs=0, stack_epochs=0)
    ours, theirs = (restored_share(edl.fit(X[TRAIN])) for edl in (EDL([40, 20]), plain))
    assert ours > 0.8 > 0.7 > theirs


def test_a_small_narrow_table_is_learned_by_default():
    rows = load_iris().data
    edl = EDL().fit(rows[::2])
    assert edl.widths_[-1] == 2
    assert edl.score(rows[1::2]) > 0.85


def test_the_found_width_meets_the_precision_and_fewer_nodes_do_not():
    edl = EDL(precision=0.7, steps_per_epoch=200).fit(X[TRAIN])
    (width,) = edl.widths_
    assert restored_share(edl) > 0.68
    assert restored_share(EDL([width - 3], steps_per_epoch=200).fit(X[TRAIN])) < 0.7


def test_a_precision_out_of_reach_is_refused_with_the_best_reached():
    with pytest.raises(InputError, match="out of reach: the best was"):
        EDL(precision=0.9999, steps_per_epoch=4).fit(X[:, 20:24])


def test_labels_count_only_when_fine_tuning():
    def features(labels, **options):
        return EDL([30, 3], steps_per_epoch=200, **options).fit(X[TRAIN], labels).transform(X)

    def accuracy(rows):
        return (
            make_pipeline(StandardScaler(), LogisticRegression())
            .fit(rows[TRAIN], Y[TRAIN])
            .score(rows[TEST], Y[TEST])
        )

    unsupervised = features(Y[TRAIN])
    assert np.array_equal(unsupervised, features(None))
    assert accuracy(features(Y[TRAIN], finetune_epochs=3)) > accuracy(unsupervised) + 0.1


def test_the_planned_steps_are_the_steps_taken():
    class Counter(Monitor):
        left = 0

        def expect(self, steps):
            self.left += steps

        def report(self, curve, steps, value):
            self.left -= steps

    counter = Counter()
    EDL([9, 4], steps_per_epoch=70, finetune_epochs=1).fit(X, Y, counter)
    assert counter.left == 0


def test_its_defaults_are_the_commands():
    assert asdict(EDLConfig()).items() <= EDL().get_params().items()


def test_its_module_gives_the_same_results_and_can_be_trained_exported_and_moved():
    edl, rows = EDL([9, 4], steps_per_epoch=20).fit(X), torch.tensor(X[:5]).float()
    module, expected = edl.to_module(), edl.transform(X[:5])
    features = module(rows)
    np.testing.assert_allclose(features.detach(), expected, atol=1e-5)
    restored = module.inverse(features)
    np.testing.assert_allclose(restored.detach(), edl.inverse_transform(expected), atol=1e-4)
    torch.testing.assert_close(torch.export.export(module, (rows,)).module()(rows), features)
    restored.sum().backward()
    assert all(weight.grad.any() for weight in module.parameters())
    torch.optim.SGD(module.parameters(), 1).step()
    assert np.array_equal(edl.transform(X[:5]), expected)
    assert module.to("meta")(rows.to("meta")).is_meta


class MetaGenerator(torch.Generator):
    device = torch.device("meta")


class Transfers(TorchDispatchMode):
    """Makes the meta device a stand-in for a GPU: it gives back zeros, and mixing is an error."""

    most_rows = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [each for each in args if isinstance(each, torch.Tensor) and each.ndim]
        assert len({each.device for each in tensors}) < 2, function
        if function is torch.ops.aten._to_copy.default and "device" in kwargs:
            if args[0].is_meta and kwargs["device"].type == "cpu":
                return torch.zeros(args[0].shape, dtype=args[0].dtype)
            if kwargs["device"].type == "meta":
                self.most_rows = max(self.most_rows, len(args[0]))
        return function(*args, **kwargs or {})


def test_rows_that_do_not_fit_a_device_go_there_in_parts(monkeypatch):
    monkeypatch.setattr(hardware, "choose_device", lambda name: torch.device("meta"))
    monkeypatch.setattr(stacking, "generator_for", lambda *_, **__: MetaGenerator())
    monkeypatch.setattr(stacking, "_VALUES_PER_PART", 2**18)
    # The fused optimiser takes only real devices.
    monkeypatch.setattr(torch.optim, "Adam", lambda tensors, *_, **__: torch.optim.SGD(tensors))
    with Transfers() as transfers:
        edl = EDL([9, 4], steps_per_epoch=2, mutation_steps=1, finetune_epochs=1).fit(X, Y)
        assert edl.transform(X).shape == (len(X), 4)
    assert 0 < transfers.most_rows <= 1000 < len(X)


def test_it_fits_where_gradients_are_switched_off():
    with torch.no_grad():
        assert EDL([5], steps_per_epoch=4).fit(X).widths_ == [5]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"widths": [0]}, "at least 1"),
        ({"widths": []}, "whole numbers"),
        ({"widths": [5], "precision": 0.5}, "not both"),
        ({"selection": "best"}, "not one of fitness, random"),
    ],
)
def test_bad_parameters_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        EDL(**options).fit(X)
