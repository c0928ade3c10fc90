"""The built-in spaces, by the names that settings and files use."""

from typing import Any

from evo_nas.errors import InputError
from evo_nas.spaces.darts import Darts
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.nasbench201 import NasBench201
from evo_nas.spaces.nasbench_macro import NasBenchMacro
from evo_nas.spaces.pretrained.space import Pretrained
from evo_nas.spaces.space import FOR_YOUR_OWN, Space

SPACES: dict[str, type[Space]] = {
    kind.name: kind for kind in (Pretrained, Enas, NasBench201, NasBenchMacro, Darts)
}


def space_named(name: str, own: Space | None = None, /, **arguments: Any) -> Space:
    """A file gives only a name. Code that is not built in comes from the caller, as `own`."""
    if own is None and name in SPACES:
        return SPACES[name](**arguments)
    if own is None:
        raise InputError(f"space {name!r} is not one of {', '.join(SPACES)}. {FOR_YOUR_OWN}")
    if own.name != name:
        raise InputError(f"this is of the space {name!r}, but {own.name!r} was given")
    return own
