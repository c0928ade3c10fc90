"""Genetic neural architecture search with shared weights."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evo_nas.edl import EDL

__all__ = ["EDL"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command's help does not wait for torch.
    if name == "EDL":
        from evo_nas.edl import EDL

        return EDL
    raise AttributeError(f"module 'evo_nas' has no attribute {name!r}")
