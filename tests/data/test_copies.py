from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from torch.utils.data import TensorDataset

from evo_nas.config.schema import DataConfig
from evo_nas.data import fingerprints, neighbours
from evo_nas.data.copies import copies_of
from evo_nas.errors import InputError
from evo_nas.stages.images import load_splits


def textures(count, side=48, blur=2.0, seed=0):
    noise = np.random.default_rng(seed).standard_normal((count, side, side))
    smooth = ndimage.gaussian_filter(noise, (0, blur, blur))
    return smooth / smooth.std()


def photographed(light):
    return (light + np.random.default_rng(1).normal(0, 2, light.shape)).clip(0, 255).astype("u1")


def split_arrays(images, labels, **options):
    return load_splits(DataConfig("memory", **options), (images, labels))


def assert_whole(splits, source_of_row):
    """Each source is one group, on one side."""
    parts = [
        set(source_of_row[part.rows]) for part in (splits.train, splits.validation, splits.test)
    ]
    assert sum(map(len, parts)) == len(set(source_of_row)) == len(set(splits.groups))


def test_exposures_formats_sizes_and_crops_of_a_file_share_a_side():
    for number, scene in enumerate(120 + 35 * textures(30)):
        (folder := Path(f"photos/{number % 2}")).mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(photographed(scene)).resize((600, 600))
        picture.save(folder / f"{number}.jpg")
        picture.resize((90, 70)).save(folder / f"{number}.png")
        picture.resize((64, 64)).point(lambda level: level * 0.4).save(folder / f"{number}.webp")
        picture.crop((12, 0, 600, 590)).resize((50, 50)).save(folder / f"{number}.jpeg", quality=30)
        wide = np.asarray(picture.resize((40, 40)), np.uint16) * 16
        Image.fromarray(wide).save(folder / f"{number}.tif")
    splits = load_splits(DataConfig("folder", "photos"), progress=False)
    assert_whole(splits, np.array([Path(name).stem for name in splits.names]))
    assert len(splits.test) == 30


@pytest.mark.parametrize("speed", [0, 1])
def test_the_frames_of_a_video_share_a_side(speed):
    scenes, video = 120 + 35 * textures(16, 96), np.arange(640) // 40
    frames = [scene[:48, at * speed :][:, :48] for scene in scenes for at in range(40)]
    assert_whole(split_arrays(photographed(np.stack(frames)), video % 2), video)


def test_a_dataset_is_grouped_too_unless_told_otherwise():
    scenes, source = 120 + 35 * textures(40), np.arange(80) % 40
    images = torch.from_numpy(photographed(np.concatenate([scenes, scenes / 2])))
    dataset = TensorDataset(images, torch.from_numpy(source % 2))
    assert_whole(load_splits(DataConfig("memory"), dataset), source)
    assert len(set(load_splits(DataConfig("memory", near_copies=False), dataset).groups)) == 80


@pytest.mark.parametrize("kinds", [1, 2, 5])
@pytest.mark.parametrize("play", [0, 1.5])
def test_parts_under_one_camera_do_not_chain_but_their_exposures_join(kinds, play):
    outlines, random = 120 + 80 * np.tanh(2 * textures(kinds, blur=3)), np.random.default_rng(0)
    moves = random.uniform(-play, play, (200, 2))
    parts = [
        ndimage.shift(outlines[n % kinds], move, mode="nearest") for n, move in enumerate(moves)
    ]
    parts = np.stack(parts) + 5 * textures(200, blur=1.5, seed=2)
    images = photographed(np.concatenate([parts, 0.8 * parts]))
    groups = split_arrays(images, np.arange(400) % 2).groups
    assert np.unique(groups, return_counts=True)[1].max() <= 8
    assert np.mean(groups[:200] == groups[200:]) > 0.95


def test_near_copies_of_given_test_images_are_not_trained_on():
    scenes, labels = 120 + 35 * textures(60), np.arange(60) % 2
    arrays = {"x_train": photographed(scenes[:50]), "y_train": labels[:50]}
    arrays |= {"x_test": photographed(0.7 * scenes[44:]), "y_test": labels[44:]}
    splits = load_splits(DataConfig("memory"), arrays)
    assert sorted(splits.train.joined(splits.validation).rows.tolist()) == [*range(44)]
    assert len(splits.test) == 16


def test_too_few_groups_are_named_as_the_cause():
    images = photographed(120 + 35 * textures(2)).repeat(9, 0)
    with pytest.raises(InputError, match="2 groups that must stay whole"):
        split_arrays(images, np.arange(18) // 9)


def test_fingerprints_tell_copies_of_training_images_from_new_ones():
    scenes = 120 + 35 * textures(90)
    splits = split_arrays(photographed(scenes[:60]), np.arange(60) % 2)
    new = fingerprints.of_images(photographed(0.6 * scenes[:, 1:, :, None]))
    found = copies_of(splits.fingerprints_of(splits.train), new)
    assert np.flatnonzero(found).tolist() == splits.train.rows.tolist()


def test_among_many_vectors_close_neighbours_are_still_found(monkeypatch):
    monkeypatch.setattr(neighbours, "_MOST_FOR_EXACT", 100)
    vectors = torch.randn(1500, 144)
    vectors = torch.nn.functional.normalize(
        torch.cat([vectors, vectors + torch.randn(1500, 144) / 3])
    )
    products, others = neighbours.nearest(vectors, 16)
    assert torch.equal(others[:, 0], torch.arange(3000).roll(1500))
    torch.testing.assert_close(products, (vectors @ vectors.T).gather(1, others))
    assert (others.sort().values.diff() > 0).all()
