"""Labelled images, in memory or on disk, and the three splits of a data set."""

import math
import weakref
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import psutil
import torch
import torch.nn.functional as F
from torch import Tensor

from evo_nas import storage
from evo_nas.data.fingerprints import of_images
from evo_nas.data.preparation import Preparation

PARTS = ("train", "validation", "test")
_BYTES_A_CHUNK = 2**25
_BYTES_FOR_STATISTICS = 2**25
# The rest of the free memory is left for training.
_SHARE_OF_MEMORY = 0.25
_USUAL_SHARE, _FEW_GROUPS = 0.6, 60


def resized(images: Tensor, size: tuple[int, int]) -> Tensor:
    """(N, C, H, W), through the filter that files are decoded with."""
    if images.shape[2:] == size:
        return images
    # Only the CPU can resize bytes, and it does so several times as fast as floats.
    if images.is_cpu or images.is_floating_point():
        return F.interpolate(images, size, mode="bilinear", antialias=True)
    return resized(images.float(), size).round().to(images.dtype)


@dataclass(frozen=True)
class PixelFile:
    """(N, H, W, C) uint8 in a file, of which only the rows asked for are read.

    The `lease` keeps other runs from deleting the file while this one lives.
    """

    path: Path
    shape: tuple[int, ...]
    lease: object = field(default=None, compare=False, repr=False)

    @cached_property
    def _file(self) -> BinaryIO:
        weakref.finalize(self, (file := self.path.open("rb")).close)
        return file

    @property
    def array(self) -> np.ndarray:
        # Mapped for each use, or every page ever read would count as this process's memory.
        return np.memmap(self._file, np.uint8, "r", shape=self.shape)

    def __reduce__(self) -> Any:
        return PixelFile, (self.path, self.shape)


@dataclass(frozen=True)
class ImageSet:
    """`labels` is (N,) int64. The images are the `rows` of `pixels`, (M, H, W, C) uint8, or all.

    With a `size`, (H, W), they are shrunk to it as they are read.
    """

    pixels: Tensor | PixelFile
    labels: Tensor
    rows: Tensor | None = None
    size: tuple[int, int] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, int, int]:
        """(C, H, W), as a network takes one image."""
        height, width = self.size or self.pixels.shape[1:3]
        return self.pixels.shape[3], height, width

    def _rows(self, indices: Tensor) -> Tensor:
        return indices if self.rows is None else self.rows[indices]

    def subset(self, indices: Tensor) -> ImageSet:
        return replace(self, labels=self.labels[indices], rows=self._rows(indices))

    def joined(self, other: ImageSet) -> ImageSet:
        assert self.pixels is other.pixels
        rows = [part._rows(torch.arange(len(part))) for part in (self, other)]
        return replace(self, labels=torch.cat([self.labels, other.labels]), rows=torch.cat(rows))

    def shrunk_to(self, size: tuple[int, int]) -> ImageSet:
        return replace(self, size=None if size == self.pixels.shape[1:3] else size)

    def take(self, indices: Tensor) -> Tensor:
        """(N, H, W, C) uint8, on the device of the labels."""
        rows = self._rows(indices)
        if isinstance(self.pixels, PixelFile):
            pixels = torch.from_numpy(self.pixels.array[rows.numpy()])
        else:
            pixels = self.pixels.index_select(0, rows)
        if self.size is None:
            return pixels
        return resized(pixels.permute(0, 3, 1, 2), self.size).permute(0, 2, 3, 1).contiguous()

    def batch(self, indices: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        """(N, C, H, W) floats in [0, 1], laid out channels-last, and their labels."""
        pixels, labels = self.raw_batch(indices, device)
        return pixels / 255, labels

    def raw_batch(self, indices: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        """The same as uint8."""
        # On Apple's GPUs a copy that does not block corrupts the batch (torch issue 189690).
        ahead, home = device.type == "cuda", self.labels.device
        indices = indices.to(home, non_blocking=home.type == "cuda")
        pixels = self.take(indices).to(device, non_blocking=ahead)
        labels = self.labels.index_select(0, indices).to(device, non_blocking=ahead)
        return pixels.permute(0, 3, 1, 2), labels

    def _count_in(self, size_in_bytes: int) -> int:
        return max(1, size_in_bytes // math.prod(self.pixels.shape[1:]))

    def chunks(self) -> Iterator[Tensor]:
        indices = torch.arange(len(self), device=self.labels.device)
        return map(self.take, indices.split(self._count_in(_BYTES_A_CHUNK)))

    def moved_if_it_fits(self, device: torch.device) -> ImageSet:
        """Ready on a GPU, or shrunk once and for all. What does not fit is read batch by batch."""
        on_gpu = device.type == "cuda"
        if self.labels.is_cuda or not (on_gpu or self.size):
            return self
        free = torch.cuda.mem_get_info(device)[0] if on_gpu else psutil.virtual_memory().available
        if len(self) * math.prod(self.shape) > _SHARE_OF_MEMORY * free:
            return self
        home = device if on_gpu else self.labels.device
        return ImageSet(torch.cat([part.to(home) for part in self.chunks()]), self.labels.to(home))

    def channel_statistics(self) -> tuple[Tensor, Tensor]:
        """Each channel's mean and standard deviation in [0, 1] units, from evenly spaced images."""
        step = -(-len(self) // self._count_in(_BYTES_FOR_STATISTICS))
        sample = self.take(torch.arange(0, len(self), step, device=self.labels.device)).cpu()
        # A histogram gives both exactly, with no floating-point copy of the images.
        channels = sample.flatten(0, 2).unbind(1)
        counts = torch.stack([channel.bincount(minlength=256) for channel in channels]).double()
        shares, levels = counts / counts.sum(1, keepdim=True), torch.arange(256.0).double() / 255
        mean = shares @ levels
        std = (shares * (levels - mean[:, None]) ** 2).sum(1).sqrt()
        return mean.float(), std.clamp(min=1 / 255).float()


@dataclass(frozen=True)
class Splits:
    """`pixel_range` holds the source's values that became 0 and 255.

    The rest is by row of the pixels, which the three sets share. Images from files have `names`.
    Read `groups` and `fingerprints` through their methods, which make up for their absence.
    """

    train: ImageSet
    validation: ImageSet
    test: ImageSet
    classes: list[str]
    pixel_range: tuple[float, float]
    names: list[str] = field(default_factory=list)
    checksums: np.ndarray | None = None
    preparation: Preparation = field(default_factory=Preparation)
    groups: np.ndarray | None = None
    fingerprints: np.ndarray | None = None

    def _checksum(self, *parts: ImageSet) -> str:
        checksum = 0
        for images in parts:
            if self.checksums is None:
                for chunk in images.chunks():
                    checksum = zlib.crc32(chunk.numpy().data, checksum)
            else:
                checksum = zlib.crc32(self.checksums[np.asarray(images.rows)].data, checksum)
            checksum = zlib.crc32(images.labels.numpy().data, checksum)
        return f"{checksum:08x}"

    @cached_property
    def fingerprint(self) -> str:
        """Changes with anything that training sees, and so not with the test set."""
        return self._checksum(self.train, self.validation)

    def identity(self) -> dict[str, Any]:
        """What a resumed run must find unchanged. The counts come first, as they say the most."""
        return {
            "list of classes": self.classes,
            "image shape": list(self.train.shape),
            "number of training images": len(self.train) + len(self.validation),
            "number of test images": len(self.test),
            "data": self.fingerprint,
            "test set": self._checksum(self.test),
        }

    def groups_of(self, images: ImageSet) -> np.ndarray:
        """A uint64 for each image of a set, equal for copies and for those named alike."""
        rows = np.asarray(images.rows)
        return rows.astype(np.uint64) if self.groups is None else self.groups[rows]

    def has_scarce_exceptions(self) -> bool:
        """Whether one class has most training images, and a typical other few independent ones."""
        labels, groups = self.train.labels.numpy(), self.groups_of(self.train)
        counts = np.bincount(labels)
        others = pd.Series(groups).groupby(labels).nunique().drop(counts.argmax())
        return bool(counts.max() >= _USUAL_SHARE * len(labels) and others.median() < _FEW_GROUPS)

    def fingerprints_of(self, images: ImageSet) -> np.ndarray:
        """(N, 144) int8 for the images of a set, as `copies.copies_of` compares them."""
        if self.fingerprints is None:
            return np.concatenate([of_images(chunk.numpy()) for chunk in images.chunks()])
        return self.fingerprints[np.asarray(images.rows)]

    def save(self, folder: Path) -> None:
        """splits.csv, if the images came from files."""
        if not self.names:
            return
        rows = sorted(
            (self.names[row], self.classes[label], name)
            for name, images in zip(PARTS, (self.train, self.validation, self.test), strict=True)
            for row, label in zip(np.asarray(images.rows), images.labels.tolist(), strict=True)
        )
        table = pd.DataFrame(rows, columns=["path", "label", "split"])
        storage.write_table(folder / "splits.csv", table)

    def test_name(self, index: int) -> str:
        if self.names and self.test.rows is not None:
            return self.names[int(self.test.rows[index])]
        return f"test image {index}"

    def describe(self) -> str:
        channels, height, width = self.train.shape
        return (
            f"{len(self.train):,} training, {len(self.validation):,} validation and "
            f"{len(self.test):,} test images of {height} x {width} x {channels}, "
            f"{len(self.classes)} classes"
        )
