"""One progress bar for the whole run, so that its time left is the run's."""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar

from evo_nas.training.module import TrainingModule
from evo_nas.watching import progress_bar


class RunProgressBar(ProgressBar):
    """`shown` maps columns of the history to their captions.

    `shares` weighs the epochs, as those with a generation take longer than those of the warm-up.
    """

    def __init__(self, shown: Mapping[str, str], shares: Sequence[float]) -> None:
        super().__init__()
        self.shown, self.shares = shown, shares
        self._bar: Any = None

    def disable(self) -> None:
        """Lightning calls this on ranks other than 0, which are given no bar."""

    def _show(self, trainer: Trainer, module: LightningModule, epoch: int) -> None:
        assert isinstance(module, TrainingModule)
        row = module.history[-1] if module.history else {}
        figures = [f"{caption} {row[key]:.3f}" for key, caption in self.shown.items() if key in row]
        self._bar.set_description_str(f"epoch {epoch}/{trainer.max_epochs}", refresh=False)
        self._bar.set_postfix_str(", ".join(figures), refresh=False)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar = progress_bar("", sum(self.shares), sum(self.shares[: trainer.current_epoch]))

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._show(trainer, pl_module, trainer.current_epoch + 1)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        share = self.shares[trainer.current_epoch] / trainer.num_training_batches
        self._bar.update(min(share, self._bar.total - self._bar.n))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._show(trainer, pl_module, trainer.current_epoch)
        self._bar.n = self._bar.total
        self._bar.close()

    def on_exception(self, *_: Any, **__: Any) -> None:
        if self._bar is not None:
            self._bar.close()
