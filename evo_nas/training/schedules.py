"""Learning-rate factors. They read the step alone, so a resumed or lengthened run is right."""

import math

from evo_nas.config.schema import RecipeConfig


def rate_factor(
    step: int, steps: int, name: str = RecipeConfig.schedule, warmup: float = RecipeConfig.warmup
) -> float:
    """Rise linearly over the share `warmup` of the steps, then follow the named decay."""
    rising = math.floor(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    if name == "step":
        return 0.1 ** ((step >= steps / 2) + (step >= 3 * steps / 4))
    return (steps - step) / (steps - rising)
