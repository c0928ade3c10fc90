"""A user's own code: objects from Python, or what the settings of this command name.

Nothing here reads a file's idea of what to import. `config/saved.py` sees to that on resuming.
"""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from evo_nas.config.fields import values
from evo_nas.config.schema import CommandConfig, SpaceConfig
from evo_nas.errors import InputError
from evo_nas.spaces.catalogue import SPACES
from evo_nas.spaces.space import Space

if TYPE_CHECKING:
    from lightning.pytorch import Callback
    from lightning.pytorch.loggers import Logger

    from evo_nas.search.fitness import OwnFitness
    from evo_nas.spaces.candidates import OwnCost

SETTINGS = {
    "space": "space._target_",
    "fitness": "ga.fitness_function",
    "cost": "limits.cost_function",
}


@dataclass(frozen=True)
class Plugins:
    space: Space | None = None
    fitness: OwnFitness | None = None
    cost: OwnCost | None = None
    callbacks: Sequence[Callback] = ()
    loggers: Sequence[Logger] = ()


def call_with_settings(
    function: Callable[..., Any],
    *arguments: Any,
    section: str,
    owner: str,
    settings: Mapping[str, Any],
) -> Any:
    """Those that are not null become keywords. One that it has no use for is refused."""
    given = {key: value for key, value in settings.items() if value is not None}
    for key in given:
        try:
            inspect.signature(function).bind_partial(*arguments, **{key: None})
        except TypeError:
            raise InputError(f"the space {owner} has no setting {section}.{key}") from None
    return function(*arguments, **given)


def _imported(key: str, name: str) -> Any:
    # As `python -m` does, so that a file in the working folder can be named.
    if "" not in sys.path:
        sys.path.append("")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{key}={name} cannot be imported: {error}") from error


def _space(config: Any, target: Any) -> Space | None:
    """None where a file will name the space."""
    arguments = dict(config.arguments or {})
    if isinstance(config, SpaceConfig):
        changed = {
            key: value for key, value in vars(config).items() if value != getattr(SpaceConfig, key)
        }
        arguments |= {
            key: changed[key] for key in changed.keys() - {"name", "_target_", "arguments"}
        }
        target = target or SPACES[config.name]
    if isinstance(target, Space | None):
        if arguments:
            raise InputError(
                f"space.{min(arguments)} needs a space._target_ that can be called with it"
            )
        return target
    owner = config._target_ or config.name
    space = callable(target) and call_with_settings(
        target, section="space", owner=owner, settings=arguments
    )
    if not isinstance(space, Space):
        raise InputError(f"space._target_={owner} gives no evo_nas.spaces.space.Space")
    return space


def resolved(config: CommandConfig, given: Plugins | None = None) -> Plugins:
    given, settings = given or Plugins(), values(config)
    found: dict[str, Any] = {
        field: getattr(given, field)
        or (settings.get(key) and _imported(key, settings[key]))
        or None
        for field, key in SETTINGS.items()
    }
    found["space"] = _space(vars(config)["space"], found["space"])
    return replace(given, **found)
