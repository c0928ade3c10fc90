"""Compiled kernels on disk, under names that change whenever any of their code does."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import numba

from evo_nas.kernels.cpu.simd import LANES

# Numba itself watches only the file that defines a kernel, and not those of its helpers.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_VERSION = f"{zlib.crc32(_SOURCES):08x}_{LANES}"


def cached(function: Callable[..., Any], variant: str = "", **options: Any) -> Any:
    """Processes that compile one name for different types at once can mix them up on disk.

    So each use of a generic function needs a `variant` of its own.
    """
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = f"{function.__name__}_{variant}_{_VERSION}"
    compiled = numba.njit(named, error_model="numpy", no_cfunc_wrapper=True, **options)
    # Numba raises this where neither the package's folder nor the home folder can be written to.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled
