"""Memory for feature maps, reused most recently freed first.

malloc either returns each map to the kernel, which then faults every page in again, or fragments
its heap to several times the live size. The buffer freed last is also likely to be in the cache.
"""

import math
import weakref
from functools import lru_cache

import numpy as np

from evo_nas.kernels.cpu.simd import LINE_BYTES, Array


# A network has a few sizes of map. A later network's sizes push them out, and free their memory.
@lru_cache(maxsize=24)
def _free_buffers(size: int) -> list[Array]:
    return []


def new_maps(*shape: int) -> Array:
    """Uninitialised float32 that starts on a cache line."""
    size = math.prod(shape)
    free = _free_buffers(size)
    try:
        buffer = free.pop()
    except IndexError:
        buffer = np.empty(size + LINE_BYTES // 4, np.float32)
        buffer = buffer[-buffer.ctypes.data % LINE_BYTES // 4 :][:size]
    # A slice of this view would refer to `buffer` instead, and so not keep it from being reused.
    view = buffer.reshape(shape)
    weakref.finalize(view, free.append, buffer)
    return view
