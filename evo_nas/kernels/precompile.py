"""Compile the CPU kernels before any clock or plan depends on them. It also runs as a script."""

import torch
from numba.core import event
from torch import nn

from evo_nas.kernels.packed import PackedKernels
from evo_nas.kernels.plain import Half


class _Announcer(event.Listener):
    said = False

    def on_start(self, _: event.Event) -> None:
        if not self.said:
            print("Compiling the CPU kernels. This is done once, and kept.", flush=True)
        self.said = True

    def on_end(self, _: event.Event) -> None:
        pass


def precompile() -> None:
    """All but Winograd's, which the default space does not use."""
    one, norm = torch.ones(1, 1, dtype=torch.float32), nn.BatchNorm2d(1, dtype=torch.float32)
    half = Half(one.repeat(1, 1, 3, 3), one, norm)
    with event.install_listener("numba:compile", _Announcer()), torch.enable_grad():
        kernels = PackedKernels(2)
        maps = kernels.pack(one.repeat(2, 1, 2, 2), one[None], one[None])
        maps = kernels.separable(
            kernels.dense_norm(maps, one.repeat(1, 9), norm), half, half, None, None
        )
        maps = kernels.pointwise_norm([kernels.halve(maps)], [one], norm)
        kernels.relu_average(maps).sum().backward()


if __name__ == "__main__":
    precompile()
