import pytest
import torch

from evo_nas.data.augment import augment, random_crops, relight, warp
from evo_nas.data.datamodule import ImageDataModule
from evo_nas.data.images import ImageSet

IMAGE = torch.arange(2 * 8 * 16.0).view(1, 2, 8, 16)
FILL = torch.tensor([-1.0, -2.0])


def outcomes(shift=0.0, flip=False, cutout=0.0):
    images, generator = IMAGE.repeat(400, 1, 1, 1), torch.Generator().manual_seed(0)
    return augment(images, FILL, generator, shift=shift, flip=flip, cutout=cutout).unique(dim=0)


def test_with_everything_off_images_are_unchanged():
    assert torch.equal(outcomes(), IMAGE)


def test_flips_mirror_left_to_right():
    assert torch.equal(outcomes(flip=True), torch.cat([IMAGE, IMAGE.flip(3)]))


def test_shifts_are_all_the_crops_of_the_padded_image():
    padded = FILL.view(1, 2, 1, 1).repeat(1, 1, 10, 20)
    padded[..., 1:-1, 2:-2] = IMAGE
    crops = [padded[..., y : y + 8, x : x + 16] for y in range(3) for x in range(5)]
    assert torch.equal(outcomes(shift=0.125), torch.cat(crops).unique(dim=0))


def test_cutout_blanks_a_rectangle_that_may_overhang_the_edge():
    results = outcomes(cutout=0.5)
    holes = results[:, 0] == -1
    assert torch.equal(results, torch.where(holes[:, None], FILL.view(2, 1, 1), IMAGE))
    heights, widths = holes.any(2).sum(1), holes.any(1).sum(1)
    assert torch.equal(holes.sum((1, 2)), heights * widths)
    assert (heights.min(), heights.max(), widths.min(), widths.max()) == (2, 4, 4, 8)


def datamodule(seed=0):
    pixels = torch.arange(24 * 64).remainder(251).to(torch.uint8).view(24, 8, 8, 1)
    images = ImageSet(pixels, torch.arange(24))
    return ImageDataModule(images, batch_size=6, shift=0.25, flip=True, cutout=0.25, seed=seed)


def test_each_pass_shows_every_image_once_in_a_new_order():
    data = datamodule()
    first, second = torch.cat([data.training_batch(step)[1] for step in range(8)]).view(2, 24)
    assert sorted(first.tolist()) == sorted(second.tolist()) == list(range(24))
    assert not torch.equal(first, second)


def test_a_batch_depends_on_the_seed_and_the_step_alone():
    used = datamodule()
    for step in range(9):
        used.training_batch(step)
    assert torch.equal(used.training_batch(5)[0], datamodule().training_batch(5)[0])
    assert not torch.equal(used.training_batch(5)[0], datamodule(seed=1).training_batch(5)[0])


def test_a_balanced_pass_has_as_many_of_each_class_and_repeats_none_early():
    labels = torch.tensor([0] * 90 + [2] * 24 + [3] * 6)
    pixels = torch.arange(120, dtype=torch.uint8).view(-1, 1, 1, 1)
    data = ImageDataModule(ImageSet(pixels, labels), batch_size=120, shift=0, balanced=True)
    images, drawn = data.training_batch(0)
    assert drawn.bincount().tolist() == [40, 0, 40, 40]
    assert [len(images[drawn == label].unique()) for label in (0, 2, 3)] == [40, 24, 6]
    assert len(drawn[:20].unique()) == 3


STILL = {"rotation": 0.0, "flip_vertical": False, "quarter_turns": False}


def warped(image, **options):
    return warp(image.expand(64, 1, -1, -1), torch.Generator().manual_seed(0), **STILL | options)[
        :, 0
    ]


@pytest.mark.parametrize("option", ["flip_vertical", "quarter_turns"])
def test_flips_and_turns_give_each_symmetry_exactly(option):
    image = torch.rand(8, 8)
    wanted = (
        [image, image.flip(0)] if option == "flip_vertical" else [image.rot90(n) for n in range(4)]
    )
    matches = torch.stack(
        [(warped(image, **{option: True}) - each).abs().amax((1, 2)) < 1e-5 for each in wanted]
    )
    assert matches.any(0).all() and matches.any(1).all()


def test_a_rotation_keeps_a_circle_round_in_an_oblong_image():
    distance = torch.hypot(torch.arange(21.0)[:, None] - 10, torch.arange(41.0) - 20)
    bump = (-distance.square() / 30).exp()
    assert (warped(bump, rotation=60) - bump).abs().max() < 0.05
    assert warped(torch.eye(21), rotation=60)[:, 4, 4].min() < 0.1


def test_a_crop_stays_inside_and_keeps_its_share():
    images = torch.linspace(0, 1, 100).expand(16, 1, 4, -1)
    ramps = torch.cat(
        [random_crops(images, torch.default_generator, 0.5, (2, 40))[:, 0, 0] for _ in range(9)]
    )
    spans = ramps[:, -1] - ramps[:, 0]
    assert 0.47 < spans.min() < 0.55 and spans.max() > 0.92 and (ramps.diff() > 0).all()


def test_brightness_scales_the_mean_and_contrast_the_spread():
    images, generator = torch.tensor([0.3, 0.5]).expand(500, 1, 1, 2), torch.Generator()
    lit = relight(images, generator, brightness=0.5, contrast=0).mean(3)
    assert [lit.min().item(), lit.max().item()] == pytest.approx([0.2, 0.6], abs=0.01)
    spread = relight(images, generator, brightness=0, contrast=0.5)
    torch.testing.assert_close(spread.mean(3), images.mean(3))
    assert [spread.diff().min().item(), spread.diff().max().item()] == pytest.approx(
        [0.1, 0.3], abs=0.01
    )
