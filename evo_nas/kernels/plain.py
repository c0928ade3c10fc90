"""Each operation in ordinary torch, on (N, C, H, W) maps. This form defines the results."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Half(NamedTuple):
    """Of a separable convolution."""

    filters: Tensor
    matrix: Tensor
    norm: nn.BatchNorm2d


def compose_separable(
    kernels: Any, maps: Any, first: Half, second: Half, keep: Any, addend: Any
) -> Any:
    """(ReLU, depthwise, pointwise, BatchNorm) twice."""
    maps = kernels.relu_depthwise(maps, first.filters)
    maps = kernels.pointwise_norm([maps], [first.matrix], first.norm)
    maps = kernels.relu_depthwise(maps, second.filters)
    return kernels.pointwise_norm([maps], [second.matrix], second.norm, keep=keep, addend=addend)


def _merge(maps: Tensor, keep: Tensor | None, addend: Tensor | None) -> Tensor:
    if keep is not None:
        maps = maps * keep.to(maps.dtype).view(-1, 1, 1, 1)
    return maps if addend is None else maps + addend


def _box_filter(maps: Tensor) -> Tensor:
    # With padding=1, some releases give a wrong gradient on CUDA (torch issue 188344).
    return F.avg_pool2d(F.pad(maps, (1, 1, 1, 1)), 3, stride=1)


def _edge_factors(height: int, width: int, device: torch.device) -> Tensor:
    """What turns a 3 x 3 mean that counts the padding into one that does not, (H, W)."""
    return 1 / _box_filter(torch.ones(1, height, width, device=device))[0]


class PlainKernels:
    """Where they are taken, `keep` (N,) scales each image's result and `addend` is added to it."""

    def pack(self, images: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        """Standardise the images, by (C, 1, 1) statistics, into this form's layout."""
        # Channels-last is faster, but pooling's gradient in it is not sound on Apple's GPUs.
        layout = torch.contiguous_format if images.is_mps else torch.channels_last
        return ((images - mean) / std).contiguous(memory_format=layout)

    def relu_depthwise(self, maps: Tensor, weight: Tensor) -> Tensor:
        return F.conv2d(maps.relu(), weight, padding=weight.shape[-1] // 2, groups=weight.shape[0])

    separable = compose_separable

    def pointwise_norm(
        self,
        inputs: Sequence[Tensor],
        weights: Sequence[Tensor],
        norm: nn.BatchNorm2d,
        relu: bool = False,
        keep: Tensor | None = None,
        addend: Tensor | None = None,
    ) -> Tensor:
        """ReLU if asked, a 1 x 1 convolution with an (out, in) matrix an input, and BatchNorm."""
        maps = torch.cat(list(inputs), 1) if len(inputs) > 1 else inputs[0]
        weight = torch.cat(list(weights), 1) if len(weights) > 1 else weights[0]
        maps = self.pointwise(maps.relu() if relu else maps, weight)
        return _merge(norm(maps), keep, addend)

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
        """ReLU if asked, a 3 x 3 convolution with an (out, in * 9) matrix, and BatchNorm."""
        filters = weight.unflatten(1, (-1, 3, 3))
        maps = F.conv2d(maps.relu() if relu else maps, filters, stride=stride, padding=1)
        return _merge(norm(maps), keep, addend)

    def pointwise(self, maps: Tensor, weight: Tensor) -> Tensor:
        return F.conv2d(maps, weight[:, :, None, None])

    def normalise(self, maps: Tensor, norm: nn.BatchNorm2d) -> Tensor:
        return norm(maps)

    def average_pool(
        self, maps: Tensor, keep: Tensor | None, addend: Tensor | None, count_padding: bool = True
    ) -> Tensor:
        pooled = _box_filter(maps)
        if not count_padding:
            factors = _edge_factors(maps.shape[2], maps.shape[3], maps.device)
            pooled = pooled * factors.to(pooled.dtype)
        return _merge(pooled, keep, addend)

    def max_pool(self, maps: Tensor, keep: Tensor | None, addend: Tensor | None) -> Tensor:
        return _merge(F.max_pool2d(maps, 3, stride=1, padding=1), keep, addend)

    def halve(self, maps: Tensor) -> Tensor:
        """Average 2 x 2 windows, rounding odd sizes up."""
        return F.avg_pool2d(maps, 2, ceil_mode=True)

    def relu_average(self, maps: Tensor) -> Tensor:
        return maps.relu().mean((2, 3))
