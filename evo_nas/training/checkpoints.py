"""One rolling checkpoint, replaced atomically at the end of each epoch."""

from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from evo_nas import storage
from evo_nas.training.module import TrainingModule


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own save copies from the temp folder, and a kill during that loses the file."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        storage.save_tensors(Path(path), storage.CHECKPOINT, checkpoint)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return storage.load_tensors(Path(path), storage.CHECKPOINT)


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
