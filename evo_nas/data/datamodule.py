"""Batches for Lightning. A training batch is a function of the seed and the step."""

from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from evo_nas.data.augment import augment
from evo_nas.data.images import ImageSet
from evo_nas.seeding import generator_for


class OrderedBatches:
    """Every image once, in order and unaugmented."""

    def __init__(self, images: ImageSet, batch_size: int, device: torch.device) -> None:
        self.images, self.device = images.moved_if_it_fits(device), device
        self.indices = torch.arange(len(images)).split(batch_size)

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return (self.images.batch(indices, self.device) for indices in self.indices)


class ImageDataModule(LightningDataModule):
    """Steps run through one shuffled pass after another, wherever the epochs end.

    So an epoch that `limit_train_batches` cuts short is followed by images not yet seen.
    """

    def __init__(
        self,
        train: ImageSet,
        validation: ImageSet | None = None,
        *,
        batch_size: int,
        shift: float,
        flip: bool,
        cutout: float,
        seed: int,
    ) -> None:
        super().__init__()
        self.train, self.validation, self.seed = train, validation, seed
        self.batch_size = min(batch_size, len(train))
        self.steps_per_pass = len(train) // self.batch_size
        self.shift, self.flip, self.cutout = shift, flip, cutout
        self.mean, self.std = train.channel_statistics()
        self.device = torch.device("cpu")
        self._shuffled: tuple[int, Tensor] | None = None

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        self.device = self.trainer.strategy.root_device
        self.train, self.mean = self.train.moved_if_it_fits(self.device), self.mean.to(self.device)

    def training_batch(self, step: int) -> tuple[Tensor, Tensor]:
        number, position = divmod(step, self.steps_per_pass)
        if self._shuffled is None or self._shuffled[0] != number:
            order = torch.randperm(
                len(self.train), generator=generator_for(self.seed, "order", number)
            )
            self._shuffled = number, order.to(self.train.labels.device)
        indices = self._shuffled[1].narrow(0, position * self.batch_size, self.batch_size)
        images, labels = self.train.batch(indices, self.device)
        generator = generator_for(self.seed, "augmentation", step, self.device)
        images = augment(
            images, self.mean, generator, shift=self.shift, flip=self.flip, cutout=self.cutout
        )
        return images, labels

    def train_dataloader(self) -> range:
        """Placeholders. Lightning starts a loader before it restores the step on resuming."""
        return range(self.steps_per_pass)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        assert self.trainer is not None
        return self.training_batch(self.trainer.global_step) if self.trainer.training else batch

    def val_dataloader(self) -> OrderedBatches | list[Any]:
        if self.validation is None:
            return []
        return OrderedBatches(self.validation, self.batch_size, self.device)
