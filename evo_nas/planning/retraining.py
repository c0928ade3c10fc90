"""How long to retrain."""

import math

from evo_nas.planning.calibration import Machine
from evo_nas.planning.pacing import most_epochs, steps_that_fit
from evo_nas.planning.plan import Plan
from evo_nas.spaces.architecture import Architecture

# With no budget: (passes, most images in all).
_ON_A_CPU, _ON_A_GPU = (30, 1_500_000), (100, 10_000_000)
_FEWEST_STEPS, _MOST_EPOCHS, _FEWEST_EPOCHS = 1000, 200, 3
# Under a budget.
_EPOCHS_FOR_PACING = 10
_SHARE_FOR_PAUSES = 0.06
_SECONDS_AT_RISK = 600
_SAVING_SECONDS, _CLOSING_SECONDS = 0.1, 0.4
_FULL_REGULARISERS = {"recipe.drop_path": 0.05, "recipe.dropout": 0.1, "recipe.cutout": 0.25}
_PASSES_FOR_FULL_REGULARISERS = 30


def regularisers(passes: float) -> dict[str, float]:
    """They only slow a short run down, as it has no time to overfit."""
    strength = min(1.0, passes / _PASSES_FOR_FULL_REGULARISERS)
    return {key: round(full * strength, 6) for key, full in _FULL_REGULARISERS.items()}


def export_seconds(architecture: Architecture) -> float:
    """About what torch's exporter needs on a laptop, with the timing that follows."""
    return 1.5 + 0.03 * architecture.full_cost().layers


def default_epochs(machine: Machine, images: int) -> int:
    """More passes over a small data set, and fewer over a very large one."""
    passes, most_images = _ON_A_CPU if machine.device.type == "cpu" else _ON_A_GPU
    wanted = max(passes, math.ceil(_FEWEST_STEPS / machine.steps_per_pass(images)))
    return min(wanted, _MOST_EPOCHS, max(_FEWEST_EPOCHS, most_images // images))


def plan_retraining(
    machine: Machine,
    architecture: Architecture,
    *,
    trained: int,
    validated: int,
    tested: int,
    exported: bool,
    budget: float | None,
    max_epochs: int | None,
    most_steps: int | None,
) -> Plan:
    """`trained`, `validated` and `tested` count images, and `most_steps` is for an epoch."""
    machine = machine.suited_to(architecture, trained)
    a_pass = machine.steps_per_pass(trained)
    epochs, steps = (
        max_epochs or default_epochs(machine, trained),
        min(a_pass, most_steps or a_pass),
    )
    step = pause = closing = 0.0
    if budget or not max_epochs:
        step, image = machine.speed_of(architecture)
        pause = validated * image + _SAVING_SECONDS
        closing = tested * image + _CLOSING_SECONDS
        closing += export_seconds(architecture) * exported
    if budget:
        seconds = budget - machine.elapsed() - closing
        wanted = max(_EPOCHS_FOR_PACING, min(seconds / step / a_pass, _MOST_EPOCHS))
        affordable = max(_FEWEST_EPOCHS, _SHARE_FOR_PAUSES * seconds / pause)
        epochs = round(
            max(min(wanted, affordable, most_epochs(seconds, step)), seconds / _SECONDS_AT_RISK)
        )
        epochs = max(1, min(epochs, max_epochs or epochs, int(seconds / (2 * pause))))
        steps = steps_that_fit(seconds, [pause] * epochs, step)
    passes, settings = epochs * steps / a_pass, machine.settings()
    calm = min(1.0, architecture.space.tactics.passes_at_full_rate / passes) ** 0.5
    settings["recipe.learning_rate"] = float(f"{calm * settings['recipe.learning_rate']:.4g}")
    return Plan(
        "retrain",
        settings
        | {
            key: value
            for key, value in regularisers(passes).items()
            if key.removeprefix("recipe.") not in architecture.space.tactics.recipe
        },
        [steps] * epochs,
        step_seconds=step,
        pause_seconds=[pause] * epochs,
        closing_seconds=closing,
        budget_seconds=budget,
    )
