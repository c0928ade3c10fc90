"""Running a network on the CPU kernels, wherever nobody could tell but by the time it takes."""

from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from evo_nas.spaces.network import Network

# A packed batch is padded to 8 or 16 images, which costs more than it saves on a handful.
_FEWEST_IMAGES = 4
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_CHANGES = (*_HOOKS, "forward", "_compiled_call_impl", "training_call")
# Other code may do what only a real tensor allows, such as pass it to an autograd.Function.
_KNOWN_CODE = ("torch.nn.modules.", "evo_nas.")


@cache
def _has_kernels() -> bool:
    return find_spec("evo_nas.kernels") is not None


def _is_ordinary(module: nn.Module) -> bool:
    own = vars(module)
    return type(module).__module__.startswith(_KNOWN_CODE) and not any(map(own.get, _CHANGES))


def _is_plain_float32(images: Tensor) -> bool:
    return (
        type(images) is Tensor
        and images.is_cpu
        and images.dtype is torch.float32
        and not torch.is_autocast_enabled("cpu")
        and not torch.compiler.is_compiling()
        and not torch._C._are_functorch_transforms_active()
        # Such as FlopCounterMode.
        and not torch._C._len_torch_dispatch_stack()
    )


def precompile() -> None:
    if _has_kernels():
        from evo_nas.kernels import precompile as kernels

        kernels.precompile()


class Accelerated:
    """Gives the logits that `network` gives. Make another if its modules are replaced."""

    def __init__(self, network: Network) -> None:
        self.network, self._hooks_made, self._suits = network, -1, False

    def _takes(self, images: Tensor) -> bool:
        if not _is_plain_float32(images) or len(images) < _FEWEST_IMAGES or not _has_kernels():
            return False
        # A supernet has thousands of modules, so they are looked at only when a hook may be new.
        if self._hooks_made != RemovableHandle.next_id:
            self._hooks_made = RemovableHandle.next_id
            everywhere = (getattr(nn.modules.module, f"_global{name}") for name in _HOOKS)
            self._suits = (
                self.network.space.tactics.accelerated
                and not any(everywhere)
                and all(map(_is_ordinary, self.network.layers()))
            )
        return self._suits and self.network.mean.dtype is torch.float32

    def _stand_in(self, images: Tensor) -> Any:
        from evo_nas.kernels.stand_ins import stand_in

        return stand_in(images, self.network.mean, self.network.std)

    def __call__(self, images: Tensor, genotype: Any = None) -> Tensor:
        if self._takes(images):
            return self.network.classify(self._stand_in(images), genotype)
        return self.network(images, genotype)

    def each(self, images: Tensor, genotypes: Sequence[Any]) -> Iterator[Tensor]:
        maps = self._stand_in(images) if self._takes(images) else self.network.standardise(images)
        return self.network.classify_each(maps, genotypes)
