"""What searching and retraining share: from settings to data, a module and a finished fit."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from evo_nas import hardware
from evo_nas.config.schema import DataConfig, TrainingConfig
from evo_nas.data.datamodule import ImageDataModule
from evo_nas.data.images import ImageSet, Splits
from evo_nas.data.sources import read_source
from evo_nas.data.splits import make_splits
from evo_nas.errors import InputError
from evo_nas.stages.run_folder import RunFolder
from evo_nas.training.checkpoints import AtomicCheckpointIO, EpochCheckpoint
from evo_nas.training.module import TrainingModule
from evo_nas.training.optimizers import make_optimizer
from evo_nas.training.progress import RunProgressBar
from evo_nas.training.schedules import rate_factor


def load_splits(data: DataConfig) -> Splits:
    return make_splits(
        read_source(data.name, data.path),
        validation_fraction=data.validation_fraction,
        test_fraction=data.test_fraction,
        seed=data.split_seed,
    )


def _describe_data(data: DataConfig, splits: Splits) -> str:
    channels, height, width = splits.train.shape
    return (
        f"{data.name}: {len(splits.train):,} training, {len(splits.validation):,} validation and "
        f"{len(splits.test):,} test images of {height} x {width} x {channels}, "
        f"{len(splits.classes)} classes, flips {'on' if data.flips else 'off'}"
    )


def make_datamodule(
    config: TrainingConfig, train: ImageSet, validation: ImageSet | None = None
) -> ImageDataModule:
    return ImageDataModule(
        train,
        validation,
        batch_size=config.recipe.batch_size,
        shift=config.recipe.shift,
        flip=config.data.flips,
        cutout=config.recipe.cutout,
        seed=config.seed,
    )


def module_options(config: TrainingConfig) -> dict[str, Any]:
    """The keyword arguments of a `TrainingModule`."""
    recipe = config.recipe
    return {
        "optimizer": partial(
            make_optimizer,
            name=recipe.optimizer,
            learning_rate=recipe.learning_rate,
            momentum=recipe.momentum,
            weight_decay=recipe.weight_decay,
        ),
        "schedule": partial(rate_factor, name=recipe.schedule, warmup=recipe.warmup),
        "label_smoothing": recipe.label_smoothing,
        "drop_path": recipe.drop_path,
        "dropout": recipe.dropout,
        "seed": config.seed,
    }


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide its banners, and its tips about choices that are made here on purpose."""
    logger = logging.getLogger("lightning.pytorch")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
            warnings.filterwarnings("ignore", "You passed in a `val_dataloader`")
            yield
    finally:
        logger.setLevel(level)


def _checkpoint_to_resume(folder: RunFolder, max_epochs: int) -> Path | None:
    if (state := folder.saved_state()) is None:
        return None
    done = len(state["history"])
    if done > max_epochs:
        raise InputError(f"trainer.max_epochs={max_epochs}, but {done} epochs are already done")
    return folder.checkpoint


def fit(
    config: TrainingConfig,
    folder: RunFolder,
    module: TrainingModule,
    datamodule: ImageDataModule,
    splits: Splits,
    *,
    shown: Mapping[str, str],
    inputs: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
) -> Trainer:
    """Train or resume. `inputs` is for `RunFolder.record` and `shown` for the progress bar."""
    options = config.trainer
    device = hardware.choose_device(options.accelerator)
    precision = hardware.choose_precision(options.precision, device)
    steps = min(datamodule.steps_per_pass, options.limit_train_batches or datamodule.steps_per_pass)
    checkpoint = _checkpoint_to_resume(folder, options.max_epochs)
    plan = {
        "epochs": options.max_epochs,
        "steps_per_epoch": steps,
        "batch_size": datamodule.batch_size,
        "device": device.type,
        "precision": precision,
    }
    folder.record(plan, {"data": splits.fingerprint(), **(inputs or {})})
    print(
        f"{_describe_data(config.data, splits)}\n"
        f"{'Resuming' if checkpoint else 'Training'} {options.max_epochs} epochs of {steps} steps "
        f"on {device.type} in {precision}. To watch: {folder.watch_command}",
        flush=True,
    )

    module.network.set_normalisation(datamodule.mean, datamodule.std)
    trainer = Trainer(
        accelerator=device.type,
        devices=options.devices,
        precision=cast(Any, precision),
        max_epochs=options.max_epochs,
        limit_train_batches=steps,
        limit_val_batches=0 if datamodule.validation is None else None,
        num_sanity_val_steps=0,
        gradient_clip_val=options.gradient_clip_val,
        log_every_n_steps=options.log_every_n_steps,
        logger=TensorBoardLogger(folder.path, "tensorboard", version="", default_hp_metric=False),
        callbacks=[
            *callbacks,
            *([RunProgressBar(shown)] if options.enable_progress_bar else []),
            EpochCheckpoint(folder.checkpoint, folder.path / "history.csv"),
        ],
        # Under SLURM, Lightning would otherwise save and load checkpoints of its own.
        plugins=[AtomicCheckpointIO(), LightningEnvironment()],
        enable_progress_bar=options.enable_progress_bar,
        enable_model_summary=False,
        default_root_dir=folder.path,
    )
    trainer.fit(module, datamodule=datamodule, ckpt_path=checkpoint)
    return trainer
