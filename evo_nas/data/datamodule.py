"""Batches for Lightning. A training batch is a function of the seed and the step."""

from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from evo_nas.config.schema import USUAL_RECIPE
from evo_nas.data.augment import augment, random_crops, relight, warp
from evo_nas.data.images import ImageSet
from evo_nas.seeding import StepDraws

# The commonest class against the rarest.
_UNEVEN = 2


class OrderedBatches:
    """Every image once, in order and unaugmented."""

    def __init__(self, images: ImageSet, batch_size: int, device: torch.device) -> None:
        self.images, self.device = images.moved_if_it_fits(device), device
        self.indices = torch.arange(len(images)).split(batch_size)

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return (self.images.batch(indices, self.device) for indices in self.indices)


def is_uneven(labels: Tensor) -> bool:
    counts = labels.unique(return_counts=True)[1]
    return bool(counts.max() >= _UNEVEN * counts.min())


def _evened(order: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
    """As long a pass, with as many of each class. A class repeats only once all of it is used."""
    counts = labels.unique(return_counts=True)[1]
    by_class = order[labels[order].argsort(stable=True)]
    places = torch.randperm(len(order), generator=generator)
    classes, turns = places % len(counts), places // len(counts)
    return by_class[(counts.cumsum(0) - counts)[classes] + turns % counts[classes]]


class ImageDataModule(LightningDataModule):
    """Steps run through one shuffled pass after another, wherever the epochs end.

    So a short epoch is followed by images not yet seen. `epoch_steps` lists each epoch's length,
    which is otherwise a pass. Under DDP each rank takes a batch of its own. A `balanced` pass has
    as many images of each class. Training images are resized to `size` after any cropping.
    """

    def __init__(
        self,
        train: ImageSet,
        validation: ImageSet | None = None,
        *,
        batch_size: int = USUAL_RECIPE["batch_size"],
        shift: float = USUAL_RECIPE["shift"],
        flip: bool = False,
        cutout: float = 0.0,
        crop: float = 1.0,
        rotation: float = 0.0,
        flip_vertical: bool = False,
        quarter_turns: bool = False,
        brightness: float = 0.0,
        contrast: float = 0.0,
        balanced: bool = False,
        size: tuple[int, int] | None = None,
        seed: int = 0,
        epoch_steps: list[int] | None = None,
    ) -> None:
        super().__init__()
        self.train, self.validation, self.seed = train, validation, seed
        self.batch_size = min(batch_size, len(train))
        self.batches_per_pass, self.epoch_steps = len(train) // self.batch_size, epoch_steps
        self.shift, self.flip, self.cutout = shift, flip, cutout
        self.crop, self.size = crop, size or train.shape[1:]
        self.balanced, self.light = balanced, {"brightness": brightness, "contrast": contrast}
        self.geometry: dict[str, Any] = {"rotation": rotation}
        self.geometry |= {"flip_vertical": flip_vertical, "quarter_turns": quarter_turns}
        self._labels = train.labels.cpu()
        self.mean, self.std = train.channel_statistics()
        self.device = torch.device("cpu")
        self._orders, self._crops, self._changes = (
            StepDraws(seed, purpose) for purpose in ("order", "crops", "augmentation")
        )
        self._shuffled: tuple[int, Tensor] | None = None

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        self.device = self.trainer.strategy.root_device
        self.train, self.mean = self.train.moved_if_it_fits(self.device), self.mean.to(self.device)
        if self.validation is not None:
            self.validation = self.validation.moved_if_it_fits(self.device)

    def training_batch(self, step: int, rank: int = 0, ranks: int = 1) -> tuple[Tensor, Tensor]:
        number, position = divmod(step * ranks + rank, self.batches_per_pass)
        if self._shuffled is None or self._shuffled[0] != number:
            generator = self._orders.at(number)
            order = torch.randperm(len(self.train), generator=generator)
            if self.balanced:
                order = _evened(order, self._labels, generator)
            self._shuffled = number, order.to(self.train.labels.device)
        indices = self._shuffled[1].narrow(0, position * self.batch_size, self.batch_size)
        pixels, labels = self.train.raw_batch(indices, self.device)
        generator = self._crops.at(step, rank, self.device)
        images = random_crops(pixels, generator, self.crop, self.size) / 255
        generator = self._changes.at(step, rank, self.device)
        images = relight(warp(images, generator, **self.geometry), generator, **self.light)
        images = augment(
            images, self.mean, generator, shift=self.shift, flip=self.flip, cutout=self.cutout
        )
        return images, labels

    def train_dataloader(self) -> range:
        """Placeholders. Lightning starts a loader before it restores the step on resuming."""
        assert self.trainer is not None
        if self.epoch_steps is None:
            return range(max(1, self.batches_per_pass // self.trainer.world_size))
        # Only rank 0 keeps to the budget, and a finished run is asked for one epoch more.
        epoch = min(self.trainer.current_epoch, len(self.epoch_steps) - 1)
        return range(self.trainer.strategy.broadcast(self.epoch_steps[epoch]))

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        trainer = self.trainer
        assert trainer is not None
        if not trainer.training:
            return batch
        return self.training_batch(trainer.global_step, trainer.global_rank, trainer.world_size)

    def val_dataloader(self) -> OrderedBatches | list[Any]:
        if self.validation is None:
            return []
        return OrderedBatches(self.validation, self.batch_size, self.device)
