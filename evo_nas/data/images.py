"""Labelled images in memory, and the three splits of a data set."""

import zlib
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class ImageSet:
    """`pixels` is (N, H, W, C) uint8 and `labels` is (N,) int64."""

    pixels: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, int, int]:
        """(C, H, W), as a network takes one image."""
        return self.pixels.shape[3], self.pixels.shape[1], self.pixels.shape[2]

    def subset(self, indices: Tensor) -> "ImageSet":
        indices = indices.to(self.labels.device, non_blocking=True)
        return ImageSet(self.pixels.index_select(0, indices), self.labels.index_select(0, indices))

    def joined(self, other: "ImageSet") -> "ImageSet":
        return ImageSet(
            torch.cat([self.pixels, other.pixels]), torch.cat([self.labels, other.labels])
        )

    def batch(self, indices: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        """(N, C, H, W) floats in [0, 1], laid out channels-last, and their labels."""
        chosen = self.subset(indices)
        pixels = chosen.pixels.to(device, non_blocking=True)
        return pixels.permute(0, 3, 1, 2) / 255, chosen.labels.to(device, non_blocking=True)

    def moved_if_it_fits(self, device: torch.device) -> "ImageSet":
        """Leave three quarters of a GPU's free memory for training."""
        if device.type != "cuda" or 4 * self.pixels.nbytes > torch.cuda.mem_get_info(device)[0]:
            return self
        return ImageSet(self.pixels.to(device), self.labels.to(device))

    def channel_statistics(self) -> tuple[Tensor, Tensor]:
        """Each channel's mean and standard deviation, in [0, 1] units."""
        # A histogram gives both exactly, with no floating-point copy of the images.
        channels = self.pixels.flatten(0, 2).unbind(1)
        counts = torch.stack([channel.bincount(minlength=256) for channel in channels]).double()
        shares, levels = counts / counts.sum(1, keepdim=True), torch.arange(256.0).double() / 255
        mean = shares @ levels
        std = (shares * (levels - mean[:, None]) ** 2).sum(1).sqrt()
        return mean.float(), std.clamp(min=1 / 255).float()


@dataclass(frozen=True)
class Splits:
    """`pixel_range` holds the source's values that became 0 and 255."""

    train: ImageSet
    validation: ImageSet
    test: ImageSet
    classes: list[str]
    pixel_range: tuple[float, float]

    def fingerprint(self) -> str:
        """Changes with anything that training sees, and so not with the test set."""
        checksum = 0
        for images in (self.train, self.validation):
            for tensor in (images.pixels, images.labels):
                checksum = zlib.crc32(tensor.contiguous().numpy().data, checksum)
        return f"{checksum:08x}"
