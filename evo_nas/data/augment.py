"""Shift, flip and cutout for a whole batch, as one gather."""

import torch
from torch import Tensor


def augment(
    images: Tensor,
    fill: Tensor,
    generator: torch.Generator,
    *,
    shift: float,
    flip: bool,
    cutout: float,
) -> Tensor:
    """Augment (N, C, H, W) images, each with draws of its own.

    `shift` is the longest move and `cutout` the side of the hole, as shares of each side. What is
    moved in or cut out takes the colour `fill`, (C,).
    """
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
