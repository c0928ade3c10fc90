"""What EDL's parameters may be."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from evo_nas.errors import InputError
from evo_nas.limits import MOST_NODES

_CHOICES = {
    "selection": ("fitness", "random"),
    "refinement": ("kl", "cd"),
    "device": ("auto", "cpu", "gpu", "cuda", "mps"),
}
_EPOCHS = ("pretrain_epochs", "refine_epochs", "stack_epochs", "finetune_epochs")
# The type, the ends, and which of them are allowed.
_RANGES = {
    "precision": (Real, 0, 1, "neither"),
    "initial_nodes": (Integral, 1, MOST_NODES, "both"),
    "mutation_steps": (Integral, 0, None, "left"),
    "learning_rate": (Real, 0, None, "neither"),
    **dict.fromkeys(_EPOCHS, (Real, 0, None, "left")),
    **dict.fromkeys(("corruption", "momentum"), (Real, 0, 1, "left")),
    **dict.fromkeys(("steps_per_epoch", "batch_size"), (Integral, 1, None, "left")),
}
_OPTIONAL = ("precision", "initial_nodes", "corruption", "steps_per_epoch")


def check_parameters(widths: Any, **given: Any) -> None:
    if widths is not None:
        if given["precision"] is not None:
            raise InputError("give widths or precision, not both: precision finds the width")
        nodes = np.atleast_1d(widths)
        if not (
            nodes.size and nodes.dtype.kind in "iu" and 0 < min(nodes) <= max(nodes) <= MOST_NODES
        ):
            raise InputError(
                f"widths must list whole numbers of at least 1 and at most {MOST_NODES}: {widths}"
            )
    for name, choices in _CHOICES.items():
        if given[name] not in choices:
            raise InputError(f"{name}={given[name]} is not one of {', '.join(choices)}")
    for name, (kind, low, high, ends) in _RANGES.items():
        if given[name] is None and name in _OPTIONAL:
            continue
        try:
            check_scalar(
                given[name], name, kind, min_val=low, max_val=high, include_boundaries=ends
            )
        except (TypeError, ValueError) as error:
            raise InputError(str(error)) from None
