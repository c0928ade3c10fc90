"""The operations that cells are made of, in a plain form and in a fast one for CPUs."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from evo_nas.kernels.plain import PlainKernels

if TYPE_CHECKING:
    from evo_nas.kernels.packed import PackedKernels

type Kernels = "PlainKernels | PackedKernels"
# Each form has feature maps of a type of its own. Cells add them, and hand them back to that form.
type AnyMaps = Any

# A packed batch is padded to 8 or 16 images, which costs more than it saves on a handful.
_FEWEST_PACKED_IMAGES = 4


def kernels_for(images: Tensor, weights: torch.dtype = torch.float32) -> Kernels:
    """The fastest form that can process this batch. Tracers and exporters get the plain one."""
    if (
        images.device.type != "cpu"
        or {images.dtype, weights} != {torch.float32}
        or torch.is_autocast_enabled("cpu")
        or torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or len(images) < _FEWEST_PACKED_IMAGES
    ):
        return PlainKernels()
    # Imported late, so that a run on a GPU never loads Numba.
    from evo_nas.kernels.packed import PackedKernels

    return PackedKernels(len(images))
