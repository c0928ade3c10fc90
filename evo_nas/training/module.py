"""The one training step, which the supernet, its finalists and the final network share."""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict, fields, is_dataclass
from typing import Any

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import Timer
from torch import Tensor

from evo_nas import migrations, storage
from evo_nas.config.schema import USUAL_RECIPE, RecipeConfig
from evo_nas.errors import TrainingError
from evo_nas.seeding import on_rank, seeded_draws
from evo_nas.spaces.catalogue import space_named
from evo_nas.spaces.network import Network
from evo_nas.spaces.space import Space
from evo_nas.training.acceleration import Accelerated
from evo_nas.training.optimizers import make_optimizer, set_rate
from evo_nas.training.schedules import rate_factor

type Batch = tuple[Tensor, Tensor]

_TICKS_OF_A_TIMER = 10_000


def _arguments(space: Any) -> dict[str, Any]:
    own = fields(space) if is_dataclass(space) else ()
    return {entry.name: getattr(space, entry.name) for entry in own if entry.repr}


def _described(network: Network) -> dict[str, Any]:
    space, genotype = network.space, network.genotype
    return {
        "space": space.name,
        "arguments": storage.as_json(_arguments(space), repr),
        "layout": storage.as_json(asdict(network.layout)),
        "genotype": None if genotype is None else space.to_json(genotype),
    }


def _rebuilt(description: dict[str, Any], own: Space | None) -> Network:
    space = space_named(description["space"], own, **description["arguments"])
    space = space.at(layout := storage.parsed(space.layout_type, description["layout"]))
    return space.network(
        layout, description["genotype"] and space.from_json(description["genotype"])
    )


class TrainingModule(LightningModule):
    """The keywords are those of `recipe.*`. `compiler` is a backend of torch.compile.

    `load_from_checkpoint` builds the network again, and needs `space=` if that is your own.

    `history` has a row for each epoch so far. Hooks and callbacks add to the last row, which goes
    through `self.log` when the epoch ends.
    """

    def __init__(
        self,
        network: Network | dict[str, Any],
        *,
        optimizer: str = RecipeConfig.optimizer,
        learning_rate: float | None = None,
        momentum: float = RecipeConfig.momentum,
        weight_decay: float = RecipeConfig.weight_decay,
        schedule: str = RecipeConfig.schedule,
        warmup: float = RecipeConfig.warmup,
        label_smoothing: float = 0.0,
        drop_path: float = 0.0,
        dropout: float = 0.0,
        seed: int = 0,
        compiler: Any = None,
        space: Space | None = None,
    ) -> None:
        super().__init__()
        self.network = _rebuilt(network, space) if isinstance(network, dict) else network
        self.network.set_noise(drop_path, dropout)
        self.network.freeze()
        usual = {**USUAL_RECIPE, **self.network.space.tactics.recipe}
        self.recipe: dict[str, Any] = {
            "optimizer": optimizer,
            "learning_rate": learning_rate or usual["learning_rate"],
            "momentum": momentum,
            "weight_decay": weight_decay,
            "schedule": schedule,
            "warmup": warmup,
            "label_smoothing": label_smoothing,
            "drop_path": drop_path,
            "dropout": dropout,
            "seed": seed,
        }
        self.save_hyperparameters({**self.recipe, "network": _described(self.network)})
        self.seed, self.compiler, self.accelerated = seed, compiler, Accelerated(self.network)
        self.history: list[dict[str, float]] = []
        self.epoch_seconds = self.images_per_second = 0.0

    def forward(self, images: Tensor, genotype: Any = None) -> Tensor:
        return self.network(images, genotype)

    def logits(self, images: Tensor, step: int | None) -> Tensor:
        """`step` is None in validation."""
        return self.accelerated(images)

    def loss(
        self, batch: Batch, step: int, position: tuple[int, int], optimizer: torch.optim.Optimizer
    ) -> Tensor:
        """Also sets the rate. `position` is the step within the schedule, and that one's length."""
        recipe, (images, labels) = self.recipe, batch
        rate = recipe["learning_rate"] * rate_factor(
            *position, recipe["schedule"], recipe["warmup"]
        )
        self._rate = rate
        set_rate(optimizer, rate, images.device)
        with seeded_draws(self.seed, on_rank("noise", self.global_rank), step, images.device):
            logits = self.logits(images, step)
        return F.cross_entropy(logits, labels, label_smoothing=recipe["label_smoothing"])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        options = ("optimizer", "learning_rate", "momentum", "weight_decay")
        return make_optimizer(self.network, *map(self.recipe.get, options))  # type: ignore[arg-type]

    def _positions(self, batch_index: int) -> Iterator[tuple[int, int]]:
        trainer, length = self.trainer, self.trainer.num_training_batches
        if trainer.max_steps > 0:
            yield self.global_step, trainer.max_steps
        if (epochs := trainer.max_epochs or 0) > 0 and math.isfinite(length):
            # As if every epoch were as long as this one.
            yield self.current_epoch * int(length) + batch_index, epochs * int(length)
        for timer in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(timer, Timer) and (left := timer.time_remaining()) is not None:
                share = trainer.strategy.broadcast(
                    timer.time_elapsed() / (timer.time_elapsed() + left)
                )
                yield min(int(share * _TICKS_OF_A_TIMER), _TICKS_OF_A_TIMER - 1), _TICKS_OF_A_TIMER

    def position(self, batch_index: int = 0) -> tuple[int, int]:
        """The step and the number of steps, by whichever of the Trainer's ends is the nearest."""
        if not (positions := list(self._positions(batch_index))):
            raise ValueError(
                "the schedule needs max_steps, max_time, or max_epochs and a loader's length"
            )
        return max(positions, key=lambda position: position[0] / position[1])

    def setup(self, stage: str) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if stage == "fit" and hasattr(data, "mean") and hasattr(data, "std"):
            self.network.set_normalisation(data.mean, data.std)
        self.accelerated = Accelerated(self.network)

    def on_train_start(self) -> None:
        migrations.reshape_optimizer_state(self.trainer.optimizers[0])

    def on_train_epoch_start(self) -> None:
        self.history.append({"epoch": self.current_epoch + 1})
        self._loss_sum, self._images = torch.zeros((), device=self.device), 0
        self._started = time.perf_counter()

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        step, optimizer = self.global_step, self.trainer.optimizers[0]
        loss = self.loss(batch, step, self.position(batch_index), optimizer)
        # Losses stay on the device, because a copy either way each step would stall a GPU.
        self._loss_sum += loss.detach() * len(batch[1])
        self._images += len(batch[1])
        # Lightning would spend a millisecond on each of the steps that it does not write.
        interval = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if interval and (step + 1) % interval == 0:
            self.log_dict({"steps/loss": loss.detach(), "steps/learning_rate": self._rate})
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        trainer = self.trainer
        if not (
            trainer.is_last_batch or trainer.should_stop or self.global_step == trainer.max_steps
        ):
            return
        loss = float(trainer.strategy.reduce(self._loss_sum.clone())) / self._images
        if not math.isfinite(loss):
            raise TrainingError(
                f"the loss became {loss} in epoch {self.current_epoch + 1}; "
                "start again with a lower recipe.learning_rate"
            )
        self.epoch_seconds = time.perf_counter() - self._started
        self.images_per_second = self._images * trainer.world_size / self.epoch_seconds
        self.history[-1].update({"train/loss": loss, "train/learning_rate": self._rate})

    def on_validation_epoch_start(self) -> None:
        self._validated = torch.zeros(2, dtype=torch.long, device=self.device)

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        images, labels = batch
        self._validated[0] += (self.logits(images, None).argmax(1) == labels).sum()
        self._validated[1] += len(labels)

    def on_validation_epoch_end(self) -> None:
        correct, count = self.trainer.strategy.reduce(self._validated, reduce_op="sum").tolist()
        figures = {"validation/accuracy": round(correct / count, 6)}
        if self.trainer.state.fn != "fit":
            self.log_dict(figures)
        elif not self.trainer.sanity_checking:
            self.history[-1].update(figures)

    def on_train_epoch_end(self) -> None:
        # Timings stay out of the history, which a seed then fixes entirely.
        row = {**self.history[-1], "train/images_per_second": self.images_per_second}
        row["step"] = row.pop("epoch")
        self.log_dict({name: float(value) for name, value in row.items()})

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = self.history

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history = checkpoint["history"]
        checkpoint["state_dict"] = migrations.upgraded_weights(checkpoint, self.state_dict())
