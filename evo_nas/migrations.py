"""Everything that turns what earlier releases stored into today's form."""

import re
from collections.abc import Mapping
from typing import Any

# What a run did before it had these settings.
_SETTINGS_WHEN_ABSENT = {
    "data": {"version": 1},
    "ga": {"exploration": 0.0, "size_weight": 0.0, "finalists": 0, "screening": 1, "focus": 1},
    "supernet": {"scale": 1.0, "near_identity": False},
}
ADDED_SETTINGS = {
    "budget",
    "plan",
    "limits",
    "preset",
    "model",
    "balance",
    "space",
    "recall",
    "report",
}
# Up to format 2, convolutions were bare matrices.
_WEIGHT_NAMES = {
    r"^(network\.)?(stem|cells)\.": r"\1body.\2.",
    r"\.convolutions\.": ".ops.",
    r"(nor_conv_\dx\d|first|second)\.weight$": r"\1.convolution.weight",
    r"(depthwise\d|pointwise\d?|shortcut)$": r"\1.weight",
}


def upgraded_settings(content: dict[str, Any]) -> dict[str, Any]:
    """Of a config.yaml."""
    if "version" not in content["data"] and content.get("space", {}).get("name") == "nasbench201":
        # They were passed over.
        content = content | {"network": {}, "space": {"name": "nasbench201"}}
    absent = {name: old for name, old in _SETTINGS_WHEN_ABSENT.items() if name in content}
    unbalanced = {"balance": False} if "recipe" in content else {}
    return unbalanced | content | {name: old | content[name] for name, old in absent.items()}


def is_repeatable(plan: Mapping[str, Any]) -> bool:
    """A plan of format 1 is not. Its config.yaml leaves nothing open."""
    return type(plan.get("steps_per_epoch")) is not int


def upgraded_scores(scores: Any) -> Any:
    """Of a scores.csv. Up to format 2, the front was taken on the fitness."""
    return scores.assign(score=scores.get("score", scores["fitness"]))


def upgraded_weights(stored: Mapping[str, Any], like: Mapping[str, Any]) -> dict[str, Any]:
    """The `state_dict` of a model or a checkpoint, for a module whose own is `like`."""
    if stored.get("format", 3) > 2:
        return stored["state_dict"]
    weights = {}
    for name, value in stored["state_dict"].items():
        for old, new in _WEIGHT_NAMES.items():
            name = re.sub(old, new, name)
        weights[name] = value.view_as(like[name])
    return weights


def has_stacked_optimizer_state(checkpoint: Mapping[str, Any]) -> bool:
    return checkpoint["format"] > 1


def reshape_optimizer_state(optimizer: Any) -> None:
    """Once loaded, since a checkpoint does not say which weight each state is for."""
    for weight, state in optimizer.state.items():
        for name, value in state.items():
            if getattr(value, "ndim", 0) == 2 != weight.ndim:
                state[name] = value.view_as(weight)
