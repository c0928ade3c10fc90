"""Operations on maps laid out as (N / LANES, H, C, W, LANES).

With images innermost, one SIMD register holds one pixel of 8 or 16 images. Every load is then
aligned and every lane busy, whatever the channel count and the image size. Lanes past the end of
the batch hold zeros throughout, and so add nothing to BatchNorm's sums or to a weight's gradient.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from evo_nas.kernels.cpu import averages, parallel, terms
from evo_nas.kernels.cpu.buffers import new_maps
from evo_nas.kernels.cpu.convolutions import Convolved, Norm
from evo_nas.kernels.cpu.maps import Gradients, Maps, Term, table, term
from evo_nas.kernels.cpu.simd import LANES, Array


class PackedBatch:
    def __init__(self, images: int) -> None:
        parallel.follow_torch_threads()
        self.images = images
        self.blocks = -(-images // LANES)
        self.present = (np.arange(self.blocks * LANES) < images).astype(np.float32)

    def _lane_factors(self, keep: Tensor | None) -> Array:
        if keep is None:
            return self.present
        factors = self.present.copy()
        factors[: self.images] = keep.numpy()
        return factors

    def pack(self, images: Tensor, mean: Tensor, std: Tensor) -> Maps:
        # The kernels check no bounds, so this is where a wrong number of channels must fail.
        images = images.expand(-1, len(mean), -1, -1)
        _, channels, height, width = images.shape
        values = new_maps(self.blocks, height, channels, width, LANES)
        lanes = torch.from_numpy(values).permute(0, 4, 2, 1, 3)
        lanes[-1].zero_()
        for block, part in zip(lanes, images.detach().split(LANES), strict=True):
            block[: len(part)] = part
        statistics = torch.stack([1 / std, -mean / std, mean, 1 / std]).flatten(1).numpy()

        def backward(grad: Term) -> Gradients:
            return [], [self._by_image(torch.from_numpy(grad.values)).transpose(1, 2) / std]

        return Maps([term(values, keep=self.present, extra=statistics)], backward, [], [images])

    def _by_image(self, packed: Tensor) -> Tensor:
        return packed.movedim(-1, 1).flatten(0, 1)[: self.images]

    def unpack(self, maps: Maps) -> Tensor:
        return self._by_image(maps.as_tensor()).transpose(1, 2)

    def normalised(self, result: Convolved, norm: Norm) -> Callable[[Tensor | None], Maps]:
        """The statistics are taken now. The maps follow, from a factor for each image."""
        scaled = result.normalised(norm, self.images, self.present)
        return lambda keep: scaled(self._lane_factors(keep))

    def _window(self, maps: Maps, kind: int, gradient_kind: int, keep: Tensor | None) -> Maps:
        values, factors = maps.values(), self._lane_factors(keep)

        def backward(grad: Term) -> Gradients:
            return [term(grad.values, gradient_kind, factors, values)], []

        return Maps([term(values, kind, factors)], backward, [maps])

    def average_pool(self, maps: Maps, keep: Tensor | None, count_padding: bool) -> Maps:
        pooled = self._window(maps, terms.AVERAGE, terms.AVERAGE, keep)
        return pooled if count_padding else self._window(pooled, terms.EDGES, terms.EDGES, None)

    def max_pool(self, maps: Maps, keep: Tensor | None) -> Maps:
        return self._window(maps, terms.MAXIMUM, terms.MAXIMUM_GRADIENT, keep)

    def halve(self, maps: Maps) -> Maps:
        blocks, height, channels, width, _ = shape = maps.shape
        small = new_maps(blocks, (height + 1) // 2, channels, (width + 1) // 2, LANES)
        averages.halve(maps.values(), small, False)

        def backward(grad: Term) -> Gradients:
            averages.halve(large := new_maps(*shape), grad.values, True)
            return [term(large)], []

        return Maps([term(small)], backward, [maps])

    def relu_average(self, maps: Maps) -> Tensor:
        blocks, height, channels, width, _ = shape = maps.shape
        read, workers = maps.terms, torch.get_num_threads()
        parts = np.zeros((workers, blocks, channels, LANES), np.float32)
        averages.relu_average(table(read), height, width, parts)

        def backward(grad: Term) -> Gradients:
            averages.relu_average_backward(table(read), grad.values, large := new_maps(*shape))
            return [term(large)], []

        average = np.add.reduce(parts).reshape(blocks, 1, channels, 1, LANES)
        return self.unpack(Maps([term(average)], backward, [maps])).flatten(1)
