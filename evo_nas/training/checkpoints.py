"""One rolling checkpoint, replaced atomically at the end of each epoch."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import Tensor

from evo_nas import migrations, storage
from evo_nas.training.module import TrainingModule


def _stacked(state: dict[int, dict[str, Tensor]]) -> list[tuple[str, list[int], Tensor]]:
    """A supernet's optimiser has ten thousand small tensors, and torch.save pays for each one."""
    groups: dict[Any, dict[int, Tensor]] = defaultdict(dict)
    for index, entries in state.items():
        for name, value in entries.items():
            groups[name, value.shape, value.dtype, value.device][index] = value
    return [(key[0], list(group), torch.stack([*group.values()])) for key, group in groups.items()]


def _unstacked(groups: list[tuple[str, list[int], Tensor]]) -> dict[int, dict[str, Tensor]]:
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for name, indices, values in groups:
        for index, value in zip(indices, values, strict=True):
            state[index][name] = value.clone()
    return dict(state)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own save copies from the temp folder, and a kill during that loses the file."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        optimizers = [
            {**optimizer, "state": _stacked(optimizer["state"])}
            for optimizer in checkpoint.get("optimizer_states", ())
        ]
        content = {**checkpoint, "optimizer_states": optimizers}
        storage.save_tensors(Path(path), storage.CHECKPOINT, content)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        checkpoint = storage.load_tensors(Path(path), storage.CHECKPOINT)
        if migrations.has_stacked_optimizer_state(checkpoint):
            for optimizer in checkpoint.get("optimizer_states", ()):
                optimizer["state"] = _unstacked(optimizer["state"])
        return checkpoint


class EpochCheckpoint(Checkpoint):
    """As a `Checkpoint` it runs after every other hook, and so sees the epoch's whole result."""

    def __init__(self, checkpoint_path: Path, history_path: Path) -> None:
        self.checkpoint_path, self.history_path = checkpoint_path, history_path

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, TrainingModule)
        # The history goes first: a run killed in between repeats the epoch and writes it again.
        if trainer.is_global_zero:
            storage.write_csv(self.history_path, pl_module.history)
        trainer.save_checkpoint(self.checkpoint_path, weights_only=False)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """A finished run that is resumed mends its history."""
        assert isinstance(pl_module, TrainingModule)
        if trainer.is_global_zero:
            storage.write_csv(self.history_path, pl_module.history)
