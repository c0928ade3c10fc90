"""What searching and retraining share: from settings and a plan to a finished fit."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import Logger, TensorBoardLogger

from evo_nas import storage
from evo_nas.config.fields import values
from evo_nas.config.schema import TrainingConfig
from evo_nas.data.datamodule import ImageDataModule
from evo_nas.data.images import ImageSet
from evo_nas.errors import InputError, counted
from evo_nas.planning.pacing import Pacer
from evo_nas.planning.plan import Plan, in_words
from evo_nas.spaces.ops import DropPath
from evo_nas.stages.run_folder import RunFolder
from evo_nas.stages.session import Session
from evo_nas.training.fit import Fit
from evo_nas.training.module import TrainingModule
from evo_nas.training.progress import RunProgressBar
from evo_nas.watching import quiet_writer_threads

COMPILER = "inductor"
_SECONDS_FOR_THE_FILES = 0.2


def module_options(config: TrainingConfig, session: Session) -> dict[str, Any]:
    return session.module_options(config) | {
        "compiler": COMPILER if config.trainer.compile else None
    }


class PlannedRun:
    """A stage's folder and plan, kept up to date with the time that it has spent."""

    def __init__(
        self, session: Session, folder: RunFolder, plan: Plan, inputs: Mapping[str, Any]
    ) -> None:
        self.session, self.folder, self.plan = session, folder, plan
        self.inputs = {**session.splits.identity(), **inputs}
        self.spent_before = plan.seconds_spent
        quiet_writer_threads()
        curves = TensorBoardLogger(folder.path, "tensorboard", version="", default_hp_metric=False)
        self._loggers: list[Logger] = [curves, *session.plugins.loggers]

    @property
    def seconds_spent(self) -> float:
        return round(self.spent_before + self.session.elapsed, 1)

    def _described(self) -> dict[str, Any]:
        self.plan.seconds_spent = self.seconds_spent
        device, precision = self.session.device.type, self.session.precision
        return {**self.plan.to_json(), "device": device, "precision": precision}

    def save(self, *_: Any) -> None:
        self.folder.write_plan(self._described(), self.inputs)

    def log(self, figures: Mapping[str, float]) -> None:
        for logger in self._loggers:
            logger.log_metrics(dict(figures), self.plan.epochs)

    def finish(self, config: TrainingConfig, figures: Mapping[str, float]) -> dict[str, float]:
        """Write metrics.json, and return what it holds."""
        metrics = {**figures, "seconds": self.seconds_spent}
        own, *others = self._loggers
        own.log_hyperparams(
            values(config), {f"result/{key}": each for key, each in metrics.items()}
        )
        for logger in others:
            logger.log_hyperparams(values(config))
        for logger in self._loggers:
            logger.finalize("success")
        storage.write_json(self.folder.path / "metrics.json", metrics)
        self.plan.finished = True
        self.save()
        return metrics

    def seconds_left(self) -> float:
        return (self.plan.budget_seconds or 0) - self.seconds_spent - _SECONDS_FOR_THE_FILES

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
        if (
            steps == 1
            and not session.space.tactics.front_from_race
            and self.seconds_spent + expected > (plan.budget_seconds or math.inf)
        ):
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
    ) -> None:
        """Train or resume. `callbacks` run on every rank, and `shown` is for the progress bar."""
        plan, session, options = self.plan, self.session, config.trainer
        done = len((self.folder.saved_state() or {}).get("history", ()))
        if done > plan.epochs:
            raise InputError(
                f"trainer.max_epochs={plan.epochs}, but {done} epochs are already done"
            )
        asked: Any = self.folder.config
        if asked.recipe.drop_path and not any(isinstance(m, DropPath) for m in module.modules()):
            raise InputError(f"recipe.drop_path is of no use in the space {session.space.name}")
        self.folder.record(self._described(), self.inputs)
        if not session.inner:
            session.splits.save(self.folder.path)
        self._announce(done)

        size = module.network.input_shape[1:]
        datamodule = ImageDataModule(
            train,
            validation and validation.shrunk_to(size),
            size=size,
            epoch_steps=plan.steps_per_epoch,
            **session.batch_options(config),
        )
        own = list(own_callbacks)
        if plan.budget_seconds:
            own.append(
                Pacer(
                    plan.steps_per_epoch,
                    plan.pause_seconds,
                    lambda: self.seconds_left() - plan.closing_seconds,
                )
            )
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
        job = Fit(
            module, datamodule, [*callbacks, *session.plugins.callbacks], *files, trainer_options
        )
        session.team.share(job)
        job(session.team, [*own, LambdaCallback(on_train_epoch_end=self.save)], self._loggers)
        module.to(session.device)
