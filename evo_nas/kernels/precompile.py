"""Compile the CPU kernels before any clock or plan depends on them. It also runs as a script."""

import torch
import torch.nn.functional as F
from numba.core import event
from torch import nn

from evo_nas.kernels.stand_ins import stand_in
from evo_nas.spaces.ops import SeparableConv, halve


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
    with torch.random.fork_rng(devices=[]):
        stem, pointwise = nn.Conv2d(1, 2, 3, 1, 1, bias=False), nn.Conv2d(2, 2, 1, bias=False)
        separable, norm, one = SeparableConv(2, 3), nn.BatchNorm2d(2), torch.ones(1, 1, 1)
    with event.install_listener("numba:compile", _Announcer()), torch.enable_grad():
        maps = separable(norm(stem(stand_in(one.repeat(2, 1, 2, 2), one, one))))
        F.relu(norm(pointwise(halve(maps)))).mean((2, 3)).sum().backward()


if __name__ == "__main__":
    precompile()
