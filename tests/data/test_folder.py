import os
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from evo_nas.config.schema import DataConfig
from evo_nas.data.folder import decode
from evo_nas.errors import InputError
from evo_nas.stages.images import image_rows_to_apply_to, image_rows_to_train_on, load_splits


def load(root="photos", **options):
    return load_splits(DataConfig("folder", root, **options), progress=False)


def contents(splits):
    return [
        sorted((splits.classes[label], pixels.tobytes()) for label, pixels in pairs)
        for images in (splits.train, splits.validation, splits.test)
        for pairs in [zip(images.labels, torch.cat(list(images.chunks())).numpy(), strict=True)]
    ]


def move(pattern, to):
    for path in sorted(Path("photos").glob(pattern)):
        os.renames(path, Path(to, path.relative_to("photos")))


def test_images_keep_their_pixels_and_classes_in_stratified_splits(photos, arrays):
    photos()
    splits, names = load(), np.array(["red", "green", "blue"])[arrays["y_train"]]
    assert splits.classes == ["blue", "green", "red"]
    assert splits.test.labels.bincount().tolist() == [6, 6, 6]
    saved = {(names[n], arrays["x_train"][n].tobytes()) for n in range(90)}
    assert {pair for split in contents(splits) for pair in split} == saved
    assert contents(load(split_seed=1)) != contents(splits)


def test_clutter_and_a_wrapping_folder_change_nothing(photos):
    photos()
    clean = contents(load())
    for name in (".git/a.png", "__MACOSX/red/a.png", "red/._1.png", "red/.old/1.png", "cover.png"):
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy("photos/red/0.png", Path("photos", name))
    for name in ("red/notes.txt", "red/Thumbs.db", "red/README", "empty/labels.csv"):
        Path("photos", name).parent.mkdir(exist_ok=True)
        Path("photos", name).write_text("no image")
    Path("photos/red/loop").symlink_to(Path("photos").absolute())
    Path("photos/red/3.png").rename("photos/red/3.PNG")
    Path("photos/red/6.png").rename("photos/red/6")
    os.renames("photos/green/1.png", "photos/green/1.old/May/1.png")
    assert contents(load()) == clean
    os.renames("photos", "archive/photos")
    assert contents(load("archive")) == clean


@pytest.mark.parametrize("name", ["val", "Valid", "validation"])
def test_given_splits_share_one_label_map(name, photos):
    composed = unicodedata.normalize("NFC", "été")
    photos(classes=("赤", composed, "blue"))
    move("[!b]*/1?.png", f"split/{name}")
    move("*/*.png", "split/train")
    os.renames(f"split/{name}/{composed}", f"split/{name}/{unicodedata.normalize('NFD', composed)}")
    splits = load("split")
    assert splits.classes == ["blue", composed, "赤"]
    assert splits.validation.labels.tolist() == [1] * 4 + [2] * 3
    assert len(splits.train) + len(splits.test) == 83


def test_a_class_that_training_lacks_is_named(photos):
    photos()
    move("blue/*", "split/test")
    move("*/*.png", "split/train")
    with pytest.raises(InputError, match="no training images of blue"):
        load("split")


@pytest.mark.parametrize("stray", ["eval", "unlabelled"])
def test_a_folder_beside_the_training_split_is_not_taken_for_a_class(stray, photos):
    photos("split/train")
    shutil.copytree("split/train" + "/red" * (stray != "eval"), f"split/{stray}")
    with pytest.raises(InputError, match=f"train looks like a split, but {stray}"):
        load("split")


def test_the_split_does_not_depend_on_the_image_size(photos):
    photos()
    assert torch.equal(load().test.rows, load(size="5").test.rows)


def test_a_class_may_be_called_train_and_may_hold_one_image(photos):
    photos(classes=("train", "bus", "test"))
    Path("photos/tram").mkdir()
    Path("photos/bus/1.png").rename("photos/tram/1.png")
    splits = load()
    assert splits.classes == ["bus", "test", "train", "tram"]
    assert (splits.train.labels == 3).sum() == 1


def test_copies_never_lie_on_both_sides(photos):
    photos()
    for path in list(Path("photos").glob("*/*.png")):
        Image.open(path).save(path.with_suffix(".bmp"))
    train, validation, test = map(set, contents(load()))
    assert not (train & test or train & validation or validation & test)
    assert len(load().test) == 36
    shutil.copytree("photos", "split/train")
    move("*/?.png", "split/test")
    train, validation, test = map(set, contents(load("split")))
    assert len(test) == 10 and not (train | validation) & test


def test_unreadable_images_are_all_named_and_can_be_skipped(photos, monkeypatch):
    photos()
    clean = contents(load())
    Path("photos/red/empty.jpg").touch()
    Image.new("RGB", (8, 8)).save("photos/red/raw\x1b[2J.DNG", "TIFF")
    os.mkfifo("photos/red/pipe.png")
    Path("photos/blue/cut.png").write_bytes(Path("photos/red/0.png").read_bytes()[:90])
    Path("photos/blue/link.png").symlink_to("nowhere")
    Image.new("RGB", (40, 40)).save("photos/blue/vast.png")
    monkeypatch.setattr(decode, "MOST_IMAGE_PIXELS", 1000)
    for _ in ("fresh", "from the cache"):
        with pytest.raises(InputError, match="6 unreadable") as refusal:
            load()
        for cause in (
            "empty.jpg",
            r"\x1b[2J.DNG: convert",
            "pipe.png: it is a pipe",
            "cut.png",
            "link.png",
            "vast.png: 40 x 40",
        ):
            assert cause in str(refusal.value)
    assert contents(load(skip_unreadable=True)) == clean


@pytest.mark.parametrize(
    ("sides", "setting", "shape"),
    [((900, 600), None, (104, 160)), ((30, 20), None, (20, 30)), ((30, 20), "8x5", (8, 5))],
)
def test_the_size_follows_the_data_or_the_setting(sides, setting, shape):
    for number in range(16):
        Path(f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("L", sides, 10 * number).save(f"photos/{number % 2}/{number}.jpg")
    assert load(size=setting).train.shape == (1, *shape)


def test_another_side_gives_more_pixels_of_the_same_groups_and_split():
    random = np.random.default_rng(0)
    for number in range(20):
        Path(f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(random.integers(256, size=(20, 20, 3), dtype="u1"))
        picture.resize((600, 600)).save(f"photos/{number % 2}/{number}.jpg")
    data = DataConfig("folder", "photos")
    small, large = (load_splits(data, progress=False, side=side) for side in (32, 224))
    assert (small.train.shape, large.train.shape) == ((3, 32, 32), (3, 224, 224))
    assert np.array_equal(small.fingerprints, large.fingerprints)
    assert np.array_equal(small.groups, large.groups)
    assert torch.equal(small.test.rows, large.test.rows)


def sides(splits):
    splits.save(Path("out"))
    return pd.read_csv("out/splits.csv", dtype=str).set_index("path")["split"]


def test_new_and_removed_images_leave_the_others_on_their_side(photos):
    photos(count=150)
    before = sides(load())
    photos(count=153)
    Path("photos/red/0.png").unlink()
    assert (sides(load()).reindex(before.index) != before).sum() <= 7


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/{}", "test_set/{}"),
        ("Training/{}", "Testing/{}"),
        ("TrainData/{}", "TestData/{}"),
        ("train2017/{}", "test1/{}"),
        ("01 Train Images/{}", "02 Test Images/{}"),
        ("train/train/{}", "test/test/{}"),
        ("seg_train/seg_train/{}", "seg_test/{}"),
        ("train_augmented/{}", "test/{}"),
        ("all/train/images/{}/May", "all/test/images/{}/June"),
        ("{}/train", "{}/test"),
    ],
)
def test_splits_are_known_by_their_usual_names_and_places(train, test, photos):
    photos()
    for path in list(Path("photos").glob("*/*.png")):
        place = test if int(path.stem) < 12 else train
        os.renames(path, Path("split", place.format(path.parent.name), path.name))
    splits = load("split")
    assert splits.classes == ["blue", "green", "red"]
    assert sorted(int(Path(splits.test_name(n)).stem) for n in range(len(splits.test))) == [
        *range(12)
    ]


@pytest.mark.parametrize(
    "classes",
    [
        ("freight_train", "test_tube", "bus"),
        ("valid", "invalid", "torn"),
        ("test1", "test2", "test3"),
    ],
)
def test_classes_may_sound_like_splits(classes, photos):
    photos(classes=classes)
    assert load().classes == sorted(classes)


@pytest.mark.parametrize(
    "folders",
    [
        ("train", "test", "train"),
        ("train/train", "test1/test1", "train/train"),
        ("train/images", "valid/images", "test/images"),
        ("training_set", "test_set", "single_prediction"),
        ("train_cats", "test_cats", "train_cats"),
        (".", ".", "."),
    ],
)
def test_without_class_folders_the_message_says_where_labels_can_come_from(folders, photos):
    photos(classes=folders, count=9)
    with pytest.raises(InputError, match=r"no classes.*data\.labels=.*data\.label_pattern="):
        load()


def test_unlabelled_images_beside_the_splits_are_left_out(photos):
    photos("split/seg_train")
    move_to = "split/seg_test", "split/seg_pred/seg_pred"
    for number, name in enumerate(("red", "green", "blue")):
        os.renames(f"split/seg_train/{name}/{number}.png", f"{move_to[0]}/{name}/a.png")
        os.renames(f"split/seg_train/{name}/{number + 3}.png", f"{move_to[1]}/{number}.png")
    splits = load("split")
    assert (len(splits.train) + len(splits.validation), len(splits.test)) == (84, 3)


def test_our_own_output_is_no_class(photos, run):
    run("features", *photos(), "out=photos/outputs/first")
    assert Path("photos/outputs/first/filters.png").exists()
    assert load().classes == ["blue", "green", "red"]


@pytest.mark.parametrize(
    ("place", "glob"),
    [
        ("{}/{}_mask.png", "*_mask.png"),
        ("{}/{}.gif", "*.gif"),
        ("{}/{}_segmentation.png", "*_segmentation.png"),
        ("{}/mask_{}.png", "mask_*"),
        ("{}/masks/{}.png", "masks"),
        ("ground_truth/{}/{}.png", "ground_truth"),
    ],
)
def test_masks_are_named_with_the_glob_that_leaves_them_out(place, glob, photos):
    photos()
    clean = contents(load())
    for path in list(Path("photos").glob("*/*.png")):
        mask = Path("photos", place.format(path.parent.name, path.stem))
        mask.parent.mkdir(parents=True, exist_ok=True)
        Image.open(path).getchannel(0).point(lambda level: 255 * (level > 200)).save(mask)
    with pytest.raises(InputError, match="90 masks") as refusal:
        load()
    assert f"data.exclude={glob}" in str(refusal.value)
    assert contents(load(exclude=glob)) == clean
    assert len(load(include="*").names) == 180


def test_a_mask_is_known_by_its_name_beside_an_image_that_is_as_flat():
    for name in ("a/1.png", "a/1_mask.png", "b/2.png", "b/3_mask.png"):
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8)).save(Path("photos", name))
    with pytest.raises(InputError, match=r"(?s)has 1 mask .*a/1_mask"):
        load()


def test_drawings_and_their_jpegs_are_no_masks():
    random = np.random.default_rng(0)
    for number in range(20):
        (folder := Path("photos", ("mask", "no_mask")[number % 2])).mkdir(
            parents=True, exist_ok=True
        )
        drawing = Image.fromarray(random.random((8, 8)) > 0.5).resize((60, 60)).convert("L")
        for suffix in ("png", "jpg"):
            drawing.save(folder / f"{number // 2}.{suffix}")
    assert len(set(load().groups)) == 20


def test_globs_choose_files_at_any_depth(photos):
    photos()
    assert load(exclude="RED").classes == load(include="blue/*, green/*.png").classes
    assert load(exclude="RED").classes == ["blue", "green"]
    assert len(load(exclude="?.png").names) == 80
    with pytest.raises(InputError, match=r"include=\*.jpg leaves no images"):
        load(include="*.jpg")


def test_features_never_learn_from_the_test_folder_and_name_their_rows(photos):
    photos()
    move("*/?.png", "split/test")
    move("*/*.png", "split/train")
    shutil.copy("split/test/red/0.png", "split/train/red/copy.png")
    rows, _ = image_rows_to_train_on(DataConfig("folder", "split"))
    unseen = [name for name, used in zip(rows.names, rows.training, strict=True) if not used]
    assert unseen[10:] == ["train/red/copy.png"] and len(rows.names) == 91
    assert rows.target.tolist() == [name.split("/")[1] for name in rows.names]


@pytest.mark.parametrize("trained_on", ["folder", "npz"])
def test_a_feature_model_takes_unlabelled_images_of_any_size(trained_on, photos, npz, arrays):
    photos(classes="...")
    npz(x_train=arrays["x_train"] / 255, x_test=None, y_test=None)
    path = "photos" if trained_on == "folder" else "images.npz"
    _, encoder = image_rows_to_train_on(DataConfig(trained_on, path))
    smooth = np.linspace(20, 230, 30 * 50 * 3).reshape(30, 50, 3).astype(np.uint8)
    Path("new").mkdir()
    Image.fromarray(smooth).save("new/one.png")
    np.savez("new.npz", x_train=smooth[None] / (1 if trained_on == "folder" else 255))
    expected = np.ravel(Image.fromarray(smooth).resize((10, 6), Image.Resampling.BILINEAR)) / 255
    for source in (("folder", "new"), ("npz", "new.npz")):
        rows = image_rows_to_apply_to(DataConfig(*source), encoder)
        assert rows.target is None
        np.testing.assert_allclose(encoder.transform(rows.images)[0], expected, atol=0.01)
