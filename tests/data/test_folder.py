import os
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from evo_nas.config.schema import DataConfig
from evo_nas.data.folder import cache, decode
from evo_nas.data.images import ImageSet
from evo_nas.data.splits import hold_out
from evo_nas.errors import InputError
from evo_nas.stages.images import load_splits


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


@given(st.lists(st.integers(0, 40), min_size=30, max_size=90), st.floats(0.1, 0.9), st.integers())
def test_any_split_is_a_partition_that_keeps_groups_whole_and_classes_in(groups, fraction, seed):
    groups = torch.tensor([*groups, 0, 1, 3, 4])
    images = ImageSet(torch.zeros(len(groups), 1, 1, 1, dtype=torch.uint8), groups % 3)
    kept, held = hold_out(images, "test", fraction, seed, groups.numpy())
    assert sorted([*kept.rows.tolist(), *held.rows.tolist()]) == list(range(len(groups)))
    assert not torch.isin(groups[kept.rows], groups[held.rows]).any()
    assert torch.equal(kept.labels.unique(), images.labels.unique())


def test_unreadable_images_are_all_named_and_can_be_skipped(photos, monkeypatch):
    photos()
    clean = contents(load())
    Path("photos/red/empty.jpg").touch()
    Path("photos/red/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    Path("photos/blue/cut.png").write_bytes(Path("photos/red/0.png").read_bytes()[:90])
    Path("photos/blue/link.png").symlink_to("nowhere")
    Image.new("RGB", (40, 40)).save("photos/blue/vast.png")
    monkeypatch.setattr(decode, "MOST_IMAGE_PIXELS", 1000)
    for _ in ("fresh", "from the cache"):
        with pytest.raises(InputError, match="5 unreadable") as refusal:
            load()
        for cause in ("empty.jpg", "HEIC: convert", "cut.png", "link.png", "vast.png: 40 x 40"):
            assert cause in str(refusal.value)
    assert contents(load(skip_unreadable=True)) == clean


def test_the_cache_decodes_only_what_has_changed(photos, monkeypatch):
    photos()
    before, decoded, decode_all = load(), [], cache.decode_all
    monkeypatch.setattr(
        cache,
        "decode_all",
        lambda paths, size: decoded.append(list(paths)) or decode_all(decoded[-1], size),
    )
    assert load().fingerprint == before.fingerprint
    Image.new("RGB", (10, 6), "white").save("photos/red/0.png")
    Path("photos/red/3.png").unlink()
    changed = contents(load())
    assert decoded == [[], ["photos/red/0.png"]]
    assert sum(map(len, contents(before))) == 90
    (pixels,) = Path(".cache").rglob("*.pixels")
    pixels.rename(pixels.with_suffix(".lost"))
    assert contents(load()) == changed == contents(load(cache="elsewhere"))
    assert ("red", b"\xff" * 180) in [pair for split in changed for pair in split]


@pytest.mark.parametrize(
    ("sides", "setting", "shape"),
    [((900, 600), None, (104, 160)), ((30, 20), None, (20, 30)), ((30, 20), "8x5", (8, 5))],
)
def test_the_size_follows_the_data_or_the_setting(sides, setting, shape):
    for number in range(16):
        Path(f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("L", sides, 10 * number).save(f"photos/{number % 2}/{number}.jpg")
    assert load(size=setting).train.shape == (3, *shape)


PICTURE = np.kron([[30, 220], [120, 70]], np.ones((16, 24))).astype(np.uint8)


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PICTURE).rotate(90, expand=True).save(path, exif=exif)


def half_clear(path):
    """Its brightest quarter is black, and nearly transparent."""
    bright = PICTURE == 220
    layers = np.where(bright, 0, PICTURE), np.where(bright, 35, 255)
    Image.fromarray(np.dstack(layers).astype(np.uint8)).save(path)


SAVERS = {
    "palette.gif": lambda path: Image.fromarray(PICTURE).convert("RGB").quantize().save(path),
    "cmyk.jpg": lambda path: Image.fromarray(PICTURE).convert("CMYK").save(path, quality=95),
    "wide.png": lambda path: Image.fromarray(PICTURE.astype(np.uint16) * 257).save(path),
    "wide.pgm": lambda path: Image.fromarray(PICTURE.astype(np.uint16) * 257).save(path),
    "wide.tif": lambda path: Image.fromarray((PICTURE.astype(int) * 257).astype(">u2")).save(path),
    "float.tif": lambda path: Image.fromarray(PICTURE.astype(np.float32) / 255).save(path),
    "clear.png": half_clear,
    "plain.webp": lambda path: Image.fromarray(PICTURE).save(path, lossless=True),
    "misnamed.jpg": lambda path: Image.fromarray(PICTURE).save(path, "PNG"),
    **dict.fromkeys(["turned.jpg", "turned.png", "turned.tif"], turned),
}


@pytest.mark.parametrize("name", SAVERS)
def test_each_mode_gives_the_picture_that_a_viewer_shows(name):
    SAVERS[name](name)
    assert decode.upright_size(name) == PICTURE.shape
    (picture,) = decode.decode_all([name], PICTURE.shape)
    np.testing.assert_allclose(picture, np.dstack([PICTURE] * 3).astype(int), atol=3)
