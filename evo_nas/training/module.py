"""The training step that the supernet and the final network share."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from torch import Tensor

from evo_nas.errors import TrainingError
from evo_nas.seeding import generator_for, on_rank
from evo_nas.spaces.network import Network
from evo_nas.spaces.noise import Noise
from evo_nas.training.optimizers import make_optimizer
from evo_nas.training.schedules import rate_factor


class TrainingModule(LightningModule):
    """`schedule(step, steps)` scales the optimiser's learning rate.

    `compiler` is a backend of torch.compile, or None to run eagerly.

    `history` has a row for each epoch so far. Hooks and callbacks add to the last row, which is
    logged when the epoch ends.
    """

    def __init__(
        self,
        network: Network,
        *,
        optimizer: Callable[[Network], torch.optim.Optimizer] = make_optimizer,
        schedule: Callable[[int, int], float] = rate_factor,
        label_smoothing: float = 0.0,
        drop_path: float = 0.0,
        dropout: float = 0.0,
        seed: int = 0,
        compiler: Any = None,
    ) -> None:
        super().__init__()
        self.network, self.make_optimizer, self.schedule = network, optimizer, schedule
        self.label_smoothing, self.drop_path, self.dropout = label_smoothing, drop_path, dropout
        self.seed, self.compiler = seed, compiler
        self.history: list[dict[str, float]] = []
        self.epoch_seconds = self.images_per_second = 0.0

    def logits(self, images: Tensor, step: int, noise: Noise) -> Tensor:
        return self.network(images, noise=noise)

    def loss(self, batch: tuple[Tensor, Tensor], step: int, child: Network | None = None) -> Tensor:
        """A `child` with weights of its own stands in for the network, under the same recipe."""
        images, labels = batch
        generator = generator_for(self.seed, on_rank("noise", self.global_rank), step, self.device)
        network = self.network if child is None else child
        noise = network.draw_noise(len(labels), self.drop_path, self.dropout, generator)
        logits = self.logits(images, step, noise) if child is None else child(images, noise=noise)
        return F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.make_optimizer(self.network)

    def _position(self, batch_index: int) -> tuple[int, int]:
        """The step and the number of steps, as if every epoch were as long as this one."""
        trainer, length = self.trainer, self.trainer.num_training_batches
        if trainer.max_steps > 0:
            return self.global_step, int(trainer.estimated_stepping_batches)
        if (trainer.max_epochs or 0) < 1 or math.isinf(length):
            raise ValueError(
                "the schedule needs max_steps, or max_epochs and a loader with a length"
            )
        return self.current_epoch * int(length) + batch_index, (trainer.max_epochs or 0) * int(
            length
        )

    def on_train_epoch_start(self) -> None:
        self.history.append({"epoch": self.current_epoch + 1})
        self._loss_sum, self._images = torch.zeros((), device=self.device), 0
        self._started = time.perf_counter()

    def training_step(self, batch: tuple[Tensor, Tensor], batch_index: int) -> Tensor:
        step, optimizer = self.global_step, self.trainer.optimizers[0]
        rate = optimizer.defaults["lr"] * self.schedule(*self._position(batch_index))
        for group in optimizer.param_groups:
            group["lr"] = rate

        loss = self.loss(batch, step)

        # Losses stay on the device, because a copy either way each step would stall a GPU.
        self._loss_sum += loss.detach() * len(batch[1])
        self._images += len(batch[1])
        # Lightning would spend a millisecond on each of the steps that it does not write.
        interval = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if interval and (step + 1) % interval == 0:
            self.log_dict({"steps/loss": loss.detach(), "steps/learning_rate": rate})
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        trainer = self.trainer
        if batch_idx + 1 < trainer.num_training_batches and self.global_step != trainer.max_steps:
            return
        loss = float(trainer.strategy.reduce(self._loss_sum)) / self._images
        if not math.isfinite(loss):
            raise TrainingError(
                f"the loss became {loss} in epoch {self.current_epoch + 1}; "
                "start again with a lower recipe.learning_rate"
            )
        self.epoch_seconds = time.perf_counter() - self._started
        self.images_per_second = self._images * trainer.world_size / self.epoch_seconds
        rate = self.trainer.optimizers[0].param_groups[0]["lr"]
        self.history[-1].update({"train/loss": loss, "train/learning_rate": rate})

    def on_train_epoch_end(self) -> None:
        if self.logger:
            # Timings stay out of the history, which a seed then fixes entirely.
            row = {**self.history[-1], "train/images_per_second": self.images_per_second}
            self.logger.log_metrics(row, step=int(row.pop("epoch")))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = self.history

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history = checkpoint["history"]
