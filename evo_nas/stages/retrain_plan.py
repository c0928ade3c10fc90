"""How long to retrain."""

import math

from evo_nas.config.fields import seconds_in
from evo_nas.config.schema import RetrainConfig
from evo_nas.spaces.architecture import Architecture
from evo_nas.stages.fitting import regularisers, speed_of, steps_per_pass
from evo_nas.stages.plan import Plan
from evo_nas.stages.session import Session
from evo_nas.training.pacing import most_epochs, steps_that_fit

# With no budget: (passes, most images in all).
_ON_A_CPU, _ON_A_GPU = (30, 1_500_000), (100, 10_000_000)
_FEWEST_STEPS, _MOST_EPOCHS, _FEWEST_EPOCHS = 1000, 200, 3
# Under a budget.
_EPOCHS_FOR_PACING = 10
_SHARE_FOR_PAUSES = 0.06
_SECONDS_AT_RISK = 600
_SAVING_SECONDS, _CLOSING_SECONDS = 0.1, 0.4


def default_epochs(config: RetrainConfig, session: Session) -> int:
    """More passes over a small data set, and fewer over a very large one."""
    passes, most_images = _ON_A_CPU if session.device.type == "cpu" else _ON_A_GPU
    images = len(session.splits.train)
    wanted = max(passes, math.ceil(_FEWEST_STEPS / steps_per_pass(config, session, images)))
    return min(wanted, _MOST_EPOCHS, max(_FEWEST_EPOCHS, most_images // images))


def plan_retraining(config: RetrainConfig, session: Session, architecture: Architecture) -> Plan:
    splits, options, budget = session.splits, config.trainer, seconds_in(config.budget)
    validated = 0 if config.train_on_validation else len(splits.validation)
    a_pass = steps_per_pass(config, session, len(splits.train) + len(splits.validation) - validated)
    epochs = options.max_epochs or default_epochs(config, session)
    steps = min(a_pass, options.limit_train_batches or a_pass)
    step = pause = closing = 0.0
    if budget or not options.max_epochs:
        step, image = speed_of(architecture, config.recipe, session)
        pause = validated * image + _SAVING_SECONDS
        closing = len(splits.test) * image + _CLOSING_SECONDS
    if budget:
        seconds = budget - session.elapsed - closing
        wanted = max(_EPOCHS_FOR_PACING, min(seconds / step / a_pass, _MOST_EPOCHS))
        affordable = max(_FEWEST_EPOCHS, _SHARE_FOR_PAUSES * seconds / pause)
        epochs = round(
            max(min(wanted, affordable, most_epochs(seconds, step)), seconds / _SECONDS_AT_RISK)
        )
        epochs = max(1, min(epochs, options.max_epochs or epochs, int(seconds / (2 * pause))))
        steps = steps_that_fit(seconds, [pause] * epochs, step)
    return Plan(
        "retrain",
        regularisers(epochs * steps / a_pass) | config.limits.as_settings(),
        [steps] * epochs,
        step_seconds=step,
        pause_seconds=[pause] * epochs,
        closing_seconds=closing,
        budget_seconds=budget,
    )
