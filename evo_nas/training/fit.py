"""One call of Lightning's Trainer, set up alike on every rank."""

import logging
import signal
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from evo_nas.data.datamodule import ImageDataModule
from evo_nas.hardware import tuned_convolutions
from evo_nas.training.checkpoints import AtomicCheckpointIO, EpochCheckpoint
from evo_nas.training.module import TrainingModule
from evo_nas.training.team import Team, TeamEnvironment


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hide its banners, and its tips about choices that are made here on purpose."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            warnings.filterwarnings("ignore", "You passed in a `val_dataloader`")
            warnings.filterwarnings("ignore", ".* but have no logger configured")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


class _OwnSigterm(Callback):
    """Lightning's handler exits with 0, and under DDP it can hang in a broadcast."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread() and self.handler is not None:
            signal.signal(signal.SIGTERM, self.handler)


@dataclass(frozen=True)
class Fit:
    """`options` go to the Trainer. It resumes from `checkpoint` if that file exists."""

    module: TrainingModule
    datamodule: ImageDataModule
    callbacks: Sequence[Callback]
    checkpoint: Path
    history: Path
    options: dict[str, Any]

    def __call__(
        self, team: Team, own_callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = ()
    ) -> None:
        """`own_callbacks` and `loggers` are for this rank alone."""
        strategy: Any = "auto"
        if team.size > 1:
            strategy = DDPStrategy(
                cluster_environment=TeamEnvironment(team),
                find_unused_parameters=self.module.network.genotype is None,
            )
        saver = EpochCheckpoint(self.checkpoint, self.history)
        with _quiet_lightning(), tuned_convolutions(self.module.network.has_fixed_shapes):
            trainer = Trainer(
                strategy=strategy,
                devices=team.devices,
                num_nodes=team.nodes,
                reload_dataloaders_every_n_epochs=1,
                limit_val_batches=0 if self.datamodule.validation is None else None,
                num_sanity_val_steps=0,
                logger=list(loggers) or False,
                enable_autolog_hparams=False,
                callbacks=[_OwnSigterm(), *self.callbacks, *own_callbacks, saver],
                plugins=[AtomicCheckpointIO(), *([TeamEnvironment(team)] * (team.size == 1))],
                enable_progress_bar=any(isinstance(each, ProgressBar) for each in own_callbacks),
                enable_model_summary=False,
                default_root_dir=self.history.parent,
                **self.options,
            )
            resumed = self.checkpoint if self.checkpoint.exists() else None
            trainer.fit(self.module, datamodule=self.datamodule, ckpt_path=resumed)
