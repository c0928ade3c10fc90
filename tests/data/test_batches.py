import torch

from evo_nas.data.augment import augment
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
