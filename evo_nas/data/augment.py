"""Augmentation of a whole batch at once, on its device, each image with draws of its own."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from evo_nas.data.images import resized

_CROP_SHAPES = 8


def _sampled_crops(
    images: Tensor, generator: torch.Generator, least: float, size: tuple[int, int]
) -> Tensor:
    """In a few launches of one shape. Sampling has no filter, so the images are shrunk first."""
    height, width = (round(2 * side / (1 + least)) for side in size)
    draws = torch.rand(2, len(images), 2, generator=generator, device=images.device)
    kept = least + (1 - least) * draws[0]
    centres = (1 - kept) * (2 * draws[1] - 1)
    matrices = torch.cat([kept.diag_embed(), centres[:, :, None]], 2)
    grid = F.affine_grid(matrices, [*images.shape[:2], *size], False)
    shrunk = resized(images.float(), (height, width))
    return F.grid_sample(shrunk, grid, padding_mode="border", align_corners=False)


def random_crops(
    images: Tensor, generator: torch.Generator, least: float, size: tuple[int, int]
) -> Tensor:
    """Keep from the share `least` of each side up to all of it, resized.

    On a CPU, a few images share each crop's shape, though not its place, and are resized together.
    """
    if least == 1:
        return resized(images, size)
    if not images.is_cpu:
        return _sampled_crops(images, generator, least, size)
    parts, sides = [], torch.tensor(images.shape[2:])
    for group in images.chunk(_CROP_SHAPES):
        shares = least + (1 - least) * torch.rand(2, generator=generator)
        kept = (sides * shares).ceil().long()
        corners = (
            (torch.rand(len(group), 2, generator=generator) * (sides - kept + 1)).long().tolist()
        )
        (height, width), rows = kept.tolist(), group.permute(0, 2, 3, 1)
        crops = [
            each[y : y + height, x : x + width] for each, (y, x) in zip(rows, corners, strict=True)
        ]
        parts.append(resized(torch.stack(crops).permute(0, 3, 1, 2), size))
    return torch.cat(parts)


def warp(
    images: Tensor,
    generator: torch.Generator,
    *,
    rotation: float,
    flip_vertical: bool,
    quarter_turns: bool,
) -> Tensor:
    """Turn by up to `rotation` degrees, besides the exact symmetries that are asked for.

    A quarter turn of an oblong image is stretched to the old shape, as a turned photo would be.
    """
    if not (rotation or flip_vertical or quarter_turns):
        return images
    count, _, height, width = images.shape
    draws = torch.rand(3, count, generator=generator, device=images.device)
    angles = math.radians(rotation) * (2 * draws[0] - 1)
    cos, sin = angles.cos(), angles.sin()
    # The grid runs from -1 to 1 along both sides, so a true rotation must undo that stretch.
    matrices = torch.stack([cos, -sin * height / width, sin * width / height, cos], 1).view(
        -1, 2, 2
    )
    if flip_vertical:
        matrices[:, :, 1] *= torch.where(draws[1] < 0.5, -1, 1)[:, None]
    if quarter_turns:
        turns = (4 * draws[2]).floor() * math.pi / 2
        cos, sin = turns.cos().round(), turns.sin().round()
        matrices = matrices @ torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)
    grid = F.affine_grid(F.pad(matrices, (0, 1)), list(images.shape), False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def relight(
    images: Tensor, generator: torch.Generator, *, brightness: float, contrast: float
) -> Tensor:
    """Scale each by up to that share, either way."""
    if not (brightness or contrast):
        return images
    draws = 2 * torch.rand(2, len(images), 1, 1, 1, generator=generator, device=images.device) - 1
    light, spread = 1 + brightness * draws[0], 1 + contrast * draws[1]
    offsets = light * (1 - spread) * images.mean((1, 2, 3), keepdim=True)
    return torch.addcmul(offsets, images, light * spread).clamp_(0, 1)


def augment(
    images: Tensor,
    fill: Tensor,
    generator: torch.Generator,
    *,
    shift: float,
    flip: bool,
    cutout: float,
) -> Tensor:
    """Shift, mirror and cut holes in (N, C, H, W) images, as one gather.

    `shift` is the longest move and `cutout` the side of the hole, as shares of each side. What is
    moved in or cut out takes the colour `fill`, (C,).
    """
    if not (shift or flip or cutout):
        return images
    count, channels, height, width = images.shape
    draws = torch.rand(5, count, 1, generator=generator, device=images.device)

    def along(size: int, move: Tensor, place: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each output position: its source, whether that is outside, and whether it is cut."""
        positions, reach = torch.arange(size, device=images.device), round(shift * size)
        sources = positions + (move * (2 * reach + 1)).long() - reach
        side = round(cutout * size)
        in_hole = positions - (place * size).long() + side // 2
        inside = sources.clamp(0, size - 1)
        return inside, inside != sources, (in_hole >= 0) & (in_hole < side)

    rows, rows_outside, rows_cut = along(height, draws[0], draws[1])
    columns, columns_outside, columns_cut = along(width, draws[2], draws[3])
    if flip:
        columns = torch.where(draws[4] < 0.5, width - 1 - columns, columns)

    first_rows = torch.arange(count, device=images.device)[:, None] * height
    sources = ((first_rows + rows) * width)[:, :, None] + columns[:, None]
    blank = rows_outside[:, :, None] | columns_outside[:, None]
    blank |= rows_cut[:, :, None] & columns_cut[:, None]
    # The fill colour goes in as one more pixel, so that the gather also does the blanking.
    table = torch.cat([images.permute(0, 2, 3, 1).reshape(-1, channels), fill[None]])
    gathered = table.index_select(0, sources.masked_fill_(blank, len(table) - 1).flatten())
    return gathered.view(count, height, width, channels).permute(0, 3, 1, 2)
