"""What searching and retraining share: from settings and a plan to a finished fit."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import LambdaCallback

from evo_nas.config.schema import RecipeConfig, TrainingConfig
from evo_nas.data.datamodule import ImageDataModule
from evo_nas.data.images import ImageSet
from evo_nas.errors import InputError, counted
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.network import Network
from evo_nas.stages.plan import Plan, in_words
from evo_nas.stages.run_folder import RunFolder
from evo_nas.stages.session import Session
from evo_nas.training.calibration import Speed, measure_speed
from evo_nas.training.fit import Fit
from evo_nas.training.module import TrainingModule
from evo_nas.training.optimizers import make_optimizer
from evo_nas.training.pacing import Pacer
from evo_nas.training.progress import RunProgressBar
from evo_nas.training.schedules import rate_factor

COMPILER = "inductor"
_FULL_REGULARISERS = {"recipe.drop_path": 0.05, "recipe.dropout": 0.1, "recipe.cutout": 0.25}
_PASSES_FOR_FULL_REGULARISERS = 30


def regularisers(passes: float) -> dict[str, float]:
    """They only slow a short run down, as it has no time to overfit."""
    strength = min(1.0, passes / _PASSES_FOR_FULL_REGULARISERS)
    return {key: round(full * strength, 6) for key, full in _FULL_REGULARISERS.items()}


def steps_per_pass(config: TrainingConfig, session: Session, images: int) -> int:
    return max(1, images // (config.recipe.batch_size * session.team.size))


def _optimizer(recipe: RecipeConfig) -> Callable[[Network], torch.optim.Optimizer]:
    return partial(
        make_optimizer,
        name=recipe.optimizer,
        learning_rate=recipe.learning_rate,
        momentum=recipe.momentum,
        weight_decay=recipe.weight_decay,
    )


def speed_of(architecture: Architecture, recipe: RecipeConfig, session: Session) -> Speed:
    batch_size = min(recipe.batch_size, len(session.splits.train))
    return measure_speed(
        architecture, _optimizer(recipe), batch_size, session.device, session.precision
    )


def module_options(config: TrainingConfig) -> dict[str, Any]:
    """The keyword arguments of a `TrainingModule`."""
    recipe = config.recipe
    return {
        "optimizer": _optimizer(recipe),
        "schedule": partial(rate_factor, name=recipe.schedule, warmup=recipe.warmup),
        "label_smoothing": recipe.label_smoothing,
        "drop_path": recipe.drop_path,
        "dropout": recipe.dropout,
        "seed": config.seed,
        "compiler": COMPILER if config.trainer.compile else None,
    }


class PlannedRun:
    """A stage's folder and plan, kept up to date with the time that it has spent."""

    def __init__(
        self, session: Session, folder: RunFolder, plan: Plan, inputs: Mapping[str, Any]
    ) -> None:
        self.session, self.folder, self.plan = session, folder, plan
        self.inputs = {**session.splits.identity(), **inputs}
        self._spent_before = plan.seconds_spent

    @property
    def seconds_spent(self) -> float:
        return round(self._spent_before + self.session.elapsed, 1)

    def _described(self) -> dict[str, Any]:
        self.plan.seconds_spent = self.seconds_spent
        device, precision = self.session.device.type, self.session.precision
        return {**self.plan.to_json(), "device": device, "precision": precision}

    def _save(self, *_: Any) -> None:
        self.folder.write_plan(self._described(), self.inputs)

    def finish(self) -> None:
        self.plan.finished = True
        self._save()

    def _seconds_left(self) -> float:
        return (self.plan.budget_seconds or 0) - self.seconds_spent - self.plan.closing_seconds

    def _announce(self, done: int) -> None:
        plan, session = self.plan, self.session
        steps = plan.steps_per_epoch[min(done, plan.epochs - 1)]
        devices = f"{session.team.size} x " * (session.team.size > 1) + session.device.type
        line = f"Resuming after epoch {done} of" if done else "Plan:"
        line += f" {counted(plan.epochs, 'epoch')} of {counted(steps, 'step')} on {devices}"
        line += f" at precision {session.precision.removesuffix('-true')}"
        expected = plan.expected_seconds(done)
        if plan.step_seconds:
            line += f", expected to take {in_words(expected)}"
        if steps == 1 and self.seconds_spent + expected > (plan.budget_seconds or math.inf):
            line += ". That is past the budget, and too little to learn from: allow more time"
        print(f"{line}.\nTo watch: {self.folder.watch_command}", flush=True)

    def fit(
        self,
        config: TrainingConfig,
        module: TrainingModule,
        train: ImageSet,
        validation: ImageSet | None = None,
        *,
        shown: Mapping[str, str],
        callbacks: Sequence[Callback] = (),
        own_callbacks: Sequence[Callback] = (),
    ) -> ImageDataModule:
        """Train or resume. `callbacks` run on every rank, and `shown` is for the progress bar."""
        plan, session, options = self.plan, self.session, config.trainer
        done = len((self.folder.saved_state() or {}).get("history", ()))
        if done > plan.epochs:
            raise InputError(
                f"trainer.max_epochs={plan.epochs}, but {done} epochs are already done"
            )
        self.folder.record(self._described(), self.inputs)
        if not session.inner:
            session.splits.save(self.folder.path)
        self._announce(done)

        datamodule = ImageDataModule(
            train,
            validation,
            batch_size=config.recipe.batch_size,
            shift=config.recipe.shift,
            flip=config.data.flips,
            cutout=config.recipe.cutout or 0.0,
            seed=config.seed,
            epoch_steps=plan.steps_per_epoch,
        )
        module.network.set_normalisation(datamodule.mean, datamodule.std)
        own = list(own_callbacks)
        if plan.budget_seconds:
            own.append(Pacer(plan.steps_per_epoch, plan.pause_seconds, self._seconds_left))
        if options.enable_progress_bar:
            own.append(RunProgressBar(shown, [each or 1 for each in plan.epoch_seconds()]))
        trainer_options = {
            "accelerator": session.device.type,
            "precision": session.precision,
            "max_epochs": plan.epochs,
            "gradient_clip_val": options.gradient_clip_val,
            "log_every_n_steps": options.log_every_n_steps,
        }
        files = self.folder.checkpoint.absolute(), self.folder.path.absolute() / "history.csv"
        job = Fit(module, datamodule, callbacks, *files, trainer_options)
        session.team.share(job)
        job(session.team, [*own, LambdaCallback(on_train_epoch_end=self._save)])
        module.to(session.device)
        return datamodule
