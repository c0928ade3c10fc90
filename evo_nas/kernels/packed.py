"""The operations of `plain.py` for CPUs, on maps laid out as (N / 16, C, H, W, 16).

With images innermost, one SIMD register holds one pixel of 16 images. Every load is then aligned
and every lane busy, whatever the channel count and the image size. Lanes past the end of the batch
hold zeros throughout, so that they add nothing to BatchNorm's sums or to a weight's gradient.
"""

from collections.abc import Sequence

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evo_nas.kernels.cpu import functions
from evo_nas.kernels.cpu.simd import LANES, Array
from evo_nas.kernels.plain import Half, edge_factors


def _follow_torch_threads() -> None:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    # Starting Numba's pool resets the OpenMP thread count that torch reads (Numba issue 9387).
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


class PackedKernels:
    def __init__(self, images: int) -> None:
        _follow_torch_threads()
        self.images = images
        self.blocks = -(-images // LANES)
        self.present = (np.arange(self.blocks * LANES) < images).astype(np.float32)

    def _lane_factors(self, keep: Tensor | None) -> Array:
        if keep is None:
            return self.present
        factors = self.present.copy()
        factors[: self.images] = keep.numpy()
        return factors

    def pack(self, maps: Tensor) -> Tensor:
        if missing := self.blocks * LANES - self.images:
            maps = F.pad(maps, (0, 0, 0, 0, 0, 0, 0, missing))
        return maps.unflatten(0, (self.blocks, LANES)).movedim(1, -1).contiguous()

    def unpack(self, maps: Tensor) -> Tensor:
        return maps.movedim(-1, 1).flatten(0, 1)[: self.images]

    def _merge(self, keep: Tensor | None) -> functions.Merge:
        return functions.Merge(self._lane_factors(keep), self.images, torch.is_grad_enabled())

    def separable(
        self, maps: Tensor, first: Half, second: Half, keep: Tensor | None, addend: Tensor | None
    ) -> Tensor:
        options = self._merge(keep), self.present, first.norm, second.norm
        return functions.Separable.apply(options, addend, maps, *first.tensors(), *second.tensors())

    def pointwise_norm(
        self,
        inputs: Sequence[Tensor],
        weights: Sequence[Tensor],
        norm: nn.BatchNorm2d,
        relu: bool = False,
        keep: Tensor | None = None,
        addend: Tensor | None = None,
    ) -> Tensor:
        options = self._merge(keep), norm, relu, None
        return functions.ConvolutionNorm.apply(
            options, addend, norm.weight, norm.bias, *inputs, *weights
        )

    def dense_norm(
        self,
        maps: Tensor,
        weight: Tensor,
        norm: nn.BatchNorm2d,
        relu: bool = True,
        stride: int = 1,
        keep: Tensor | None = None,
        addend: Tensor | None = None,
    ) -> Tensor:
        options = self._merge(keep), norm, relu, stride
        return functions.ConvolutionNorm.apply(
            options, addend, norm.weight, norm.bias, maps, weight
        )

    def pointwise(self, maps: Tensor, weight: Tensor) -> Tensor:
        products = torch.bmm(weight.expand(len(maps), -1, -1), maps.flatten(2))
        return products.unflatten(2, maps.shape[2:])

    def normalise(self, maps: Tensor, norm: nn.BatchNorm2d) -> Tensor:
        return self.pointwise_norm([maps], [torch.eye(maps.shape[1])], norm)

    def average_pool(
        self, maps: Tensor, keep: Tensor | None, addend: Tensor | None, count_padding: bool = True
    ) -> Tensor:
        if count_padding:
            return functions.AveragePool.apply(maps, addend, self._lane_factors(keep))
        pooled = self.average_pool(maps, keep, None)
        factors = edge_factors(maps.shape[2], maps.shape[3], maps.device)[..., None]
        return pooled * factors if addend is None else torch.addcmul(addend, pooled, factors)

    def max_pool(self, maps: Tensor, keep: Tensor | None, addend: Tensor | None) -> Tensor:
        return functions.MaxPool.apply(maps, addend, self._lane_factors(keep))

    def halve(self, maps: Tensor) -> Tensor:
        return functions.Halve.apply(maps)

    def global_average(self, maps: Tensor) -> Tensor:
        return self.unpack(maps.mean((2, 3)))
