import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from evo_nas.config.schema import DataConfig
from evo_nas.data.splits import held_out, stratified_split
from evo_nas.errors import InputError
from evo_nas.stages.images import load_splits


def stored(images):
    return torch.cat(list(images.chunks()))


def splits_of(arrays, **changes):
    kept = {key: value for key, value in (arrays | changes).items() if value is not None}
    return load_splits(DataConfig("memory"), kept)


def both(arrays, letter, change):
    return {key: change(value) for key, value in arrays.items() if key.startswith(letter)}


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.floats(0.01, 0.99))
def test_a_split_is_a_stratified_partition_that_keeps_every_class(counts, fraction):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    kept, held = stratified_split(labels, fraction, torch.Generator().manual_seed(0))
    assert sorted([*kept.tolist(), *held.tolist()]) == list(range(len(labels)))
    for count, taken in zip(counts, labels[held].bincount(minlength=len(counts)), strict=True):
        assert min(1, count - 1) <= taken < count
        assert abs(taken - fraction * count) < 1


@given(
    st.lists(st.tuples(st.integers(0, 40), st.integers(0, 4)), min_size=1, max_size=90),
    st.floats(0.1, 0.9),
    st.integers(),
)
def test_holding_out_keeps_groups_whole_and_classes_in_whatever_the_order(items, fraction, seed):
    keys, strata = np.array(items).T
    held = held_out(keys, strata, fraction, seed, "test")
    assert not np.isin(keys[held], keys[~held]).any()
    assert set(strata[~held]) == set(strata)
    assert (held_out(keys[::-1], strata[::-1], fraction, seed, "test") == held[::-1]).all()


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.floats(0.01, 0.99))
def test_each_class_gives_its_share(counts, fraction):
    strata = np.repeat(np.arange(len(counts)), counts)
    held = held_out(np.arange(len(strata)), strata, fraction, 0, "test")
    for count, taken in zip(counts, np.bincount(strata, held), strict=True):
        assert min(1, count - 1) <= taken < count
        assert abs(taken - fraction * count) < 1


@pytest.mark.parametrize("seed", range(8))
def test_one_huge_group_does_not_become_the_test_set(seed):
    keys = np.arange(100).clip(max=50)
    assert held_out(keys, np.zeros(100), 0.2, seed, "test").sum() == 20


def test_new_images_leave_the_others_on_their_side_even_if_they_change_the_range(arrays):
    images, labels = arrays["x_train"] * 3.0 + 1000, arrays["y_train"]
    images[-1] *= 1.1
    before, after = (splits_of({"x_train": images[:n], "y_train": labels[:n]}) for n in (174, 180))
    assert before.pixel_range != after.pixel_range
    assert len(set(before.test.rows.tolist()) - set(after.test.rows.tolist())) <= 2


@pytest.mark.parametrize(
    "keys", [("x_val", "y_val"), ("X_valid", "Y_valid"), ("val_images", "val_labels")]
)
def test_the_validation_arrays_of_an_npz_are_used(arrays, npz, keys):
    x, y = arrays["x_train"], arrays["y_train"]
    npz(x_train=x[9:], y_train=y[9:], **dict(zip(keys, (x[:9], y[:9]), strict=True)))
    splits = load_splits(DataConfig("npz", "images.npz"))
    assert np.array_equal(stored(splits.validation), x[:9]) and len(splits.train) == 171
    npz(**{keys[0]: x[:9]})
    with pytest.raises(InputError, match="no y_val"):
        load_splits(DataConfig("npz", "images.npz"))


def test_a_changed_test_set_changes_the_identity(arrays):
    changed = splits_of(arrays, x_test=arrays["x_test"][:, ::-1]).identity()
    differing = [
        key for key, value in splits_of(arrays).identity().items() if changed[key] != value
    ]
    assert differing == ["test set"]


def test_settings_for_files_are_refused_for_arrays():
    with pytest.raises(InputError, match="group is for the files"):
        load_splits(DataConfig("digits", group="(.)"))


def test_without_a_test_set_one_is_split_off_and_no_image_is_shared(arrays):
    splits = splits_of(arrays, x_test=None, y_test=None)
    sets = [splits.train, splits.validation, splits.test]
    assert [images.labels.bincount().tolist() for images in sets] == [[43] * 3, [5] * 3, [12] * 3]
    assert len(torch.cat([stored(images) for images in sets]).unique(dim=0)) == 180


@pytest.mark.parametrize(
    ("letter", "change"),
    [
        ("x", lambda x: x.transpose(0, 3, 1, 2)),
        ("x", np.asfortranarray),
        ("x", lambda x: x.astype(np.float32)),
        ("x", lambda x: x.astype(">i4")),
        ("x", lambda x: x / 255),
        ("x", lambda x: (x / 255).astype(np.float16)),
        ("x", lambda x: x / 127.5 - 1),
        ("x", lambda x: (x - 120.0) / 60),
        ("x", lambda x: x.astype(np.uint16) * 257),
        ("x", lambda x: x.astype(np.uint16) * 16),
        ("y", lambda y: y[:, None]),
        ("y", lambda y: y.astype(np.float32)),
        ("y", lambda y: y * 10 - 1),
        ("y", lambda y: np.eye(3)[y]),
        ("y", lambda y: np.array(["ant", "bee", "élan"])[y]),
        ("y", lambda y: np.array([b"ant", b"bee", "élan".encode()])[y]),
    ],
)
def test_arrays_as_people_save_them_give_the_clean_result(arrays, letter, change):
    arrays["x_train"][0, 0, 0] = 0, 255, 0
    clean, saved = splits_of(arrays), splits_of(arrays, **both(arrays, letter, change))
    assert saved.fingerprint == clean.fingerprint
    assert torch.equal(stored(saved.test), stored(clean.test))
    assert torch.equal(saved.test.labels, clean.test.labels)


@pytest.mark.parametrize(
    "change", [lambda x: x[..., 0], lambda x: x[..., :1], lambda x: x[:, None, :, :, 0]]
)
def test_grey_images_have_one_channel(arrays, change):
    assert splits_of(arrays, **both(arrays, "x", change)).train.shape == (1, 6, 10)


@pytest.mark.parametrize("dtype", [bool, np.uint8, float])
def test_binary_images_fill_the_range(arrays, dtype):
    splits = splits_of(arrays, **both(arrays, "x", lambda x: (x > 100).astype(dtype)))
    assert stored(splits.train).unique().tolist() == [0, 255]


def test_names_follow_their_labels_when_a_class_is_unused(arrays):
    names = np.array(["a", "b", "c", "d", "e"])
    splits = splits_of(arrays, **both(arrays, "y", lambda y: 2 * y), classes=names)
    assert splits.classes == ["a", "c", "e"]


def test_text_labels_take_the_order_of_classes(arrays):
    names = np.array(["red", "green", "blue"])
    splits = splits_of(arrays, **both(arrays, "y", lambda y: names[y]), classes=names)
    assert splits.classes == names.tolist()
    assert splits.test.labels.tolist() == arrays["y_test"].tolist()


def test_normalisation_comes_from_the_training_images(arrays):
    train = splits_of(arrays).train
    expected_std, expected_mean = torch.std_mean(stored(train) / 255, (0, 1, 2), correction=0)
    torch.testing.assert_close(train.channel_statistics(), (expected_mean, expected_std))


def with_pixel(images, value):
    images = images.astype(np.float32)
    images[7, 0, 0, 0] = value
    return images


@pytest.mark.parametrize(
    ("key", "change", "cause"),
    [
        ("y_train", lambda y: y[:-1], "179 labels but x_train has 180 images"),
        ("y_test", lambda y: y[:-1], "29 labels but x_test has 30 images"),
        ("x_train", lambda x: with_pixel(x, np.nan), "x_train has NaN .* image 7"),
        ("x_test", lambda x: with_pixel(x, np.inf), "x_test has NaN or infinite"),
        ("x_train", lambda x: with_pixel(x, -3e38), "stray extreme pixel"),
        ("x_train", lambda x: with_pixel(x, -9999), "stray extreme pixel"),
        ("x_train", np.zeros_like, "blank"),
        ("x_train", lambda x: x.reshape(180, -1), r"shape \(180, 180\)"),
        ("x_train", lambda x: x[:0], "empty"),
        ("x_train", lambda x: x.astype(str), "must hold numbers"),
        ("x_test", lambda x: x[:, :5], r"x_test's images are \(5, 10, 3\)"),
        ("x_test", lambda x: x / 255, "scale them alike"),
        ("x_test", lambda x: (x - 120.0) / 60, "scale them alike"),
        ("x_test", lambda x: x * 16.0, "scale them alike"),
        ("y_train", np.zeros_like, "one class"),
        ("y_train", lambda y: y + 0.5, "whole number"),
        ("y_train", lambda y: np.where(y, y, np.nan), r"y_train\[0\] is nan"),
        ("y_train", lambda y: np.ones((180, 3)), "one-hot"),
        ("y_test", lambda y: y + 1, "y_test has the label 3, which y_train lacks"),
        ("classes", lambda _: np.array(["a", "b"]), "classes names the labels 0 to 1"),
    ],
)
def test_bad_arrays_are_refused_by_name(arrays, key, change, cause):
    with pytest.raises(InputError, match=cause):
        splits_of(arrays, **{key: change(arrays.get(key))})


def test_one_image_a_class_is_too_few(arrays):
    with pytest.raises(InputError, match="too few images for a validation set"):
        splits_of({key: value[:3] for key, value in arrays.items()})
