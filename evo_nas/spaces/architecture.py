"""architecture.json: a genotype, the network around it, and what they cost."""

from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from evo_nas import limits, storage
from evo_nas.errors import InputError, suggestion
from evo_nas.spaces import genotype as genotypes
from evo_nas.spaces.genotype import Genotype
from evo_nas.spaces.network import Network, Skeleton, stem_stride_for

SPACE = "enas"


def count_macs(model: nn.Module, image: Tensor) -> int:
    """Multiply-adds of the convolutions and linear layers on a batch of one `image`."""
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model(image)
    return counter.get_total_flops() // 2


@dataclass(frozen=True)
class Architecture:
    genotype: Genotype
    skeleton: Skeleton

    def build(self) -> Network:
        return Network(self.skeleton, self.genotype)

    def cost(self) -> dict[str, int]:
        """`params` and `macs`. The meta device allocates nothing and draws no random numbers."""
        with torch.device("meta"):
            network = self.build().eval()
            macs = count_macs(network, torch.empty(1, *self.skeleton.input_shape))
        return {"params": sum(weight.numel() for weight in network.parameters()), "macs": macs}

    def adapted_to(self, input_shape: tuple[int, int, int], classes: int) -> "Architecture":
        """The same cells for other data. The stem is chosen again only if the size differs."""
        skeleton = replace(self.skeleton, input_shape=input_shape, classes=classes)
        if input_shape[1:] != self.skeleton.input_shape[1:]:
            skeleton = replace(skeleton, stem_stride=stem_stride_for(input_shape))
        return Architecture(self.genotype, skeleton)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": storage.FORMAT,
            "space": SPACE,
            "genotype": genotypes.to_json(self.genotype),
            "network": {**asdict(self.skeleton), "input_shape": list(self.skeleton.input_shape)},
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Architecture":
        _check_keys(content, "", ["format", "space", "genotype", "network"], ["params", "macs"])
        if content["space"] != SPACE:
            raise InputError(f"space {content['space']!r} is not known; it must be {SPACE!r}")
        return cls(genotypes.from_json(content["genotype"]), _read_skeleton(content["network"]))

    def save(self, path: Path) -> None:
        storage.write_json(path, self.to_json() | self.cost())

    @classmethod
    def load(cls, path: Path) -> "Architecture":
        content = storage.read_json(path)
        try:
            return cls.from_json(content)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def _check_keys(content: Any, prefix: str, required: list[str], optional: list[str]) -> None:
    if not isinstance(content, dict):
        raise InputError(f"{prefix.rstrip('.')} must be an object")
    if missing := [key for key in required if key not in content]:
        raise InputError(f"{prefix}{missing[0]} is missing")
    if unknown := [key for key in content if key not in required + optional]:
        hint = suggestion(unknown[0], required + optional)
        raise InputError(f"{prefix}{unknown[0]} is not a known key{hint}")


def _is_count(value: Any, most: int) -> bool:
    return type(value) is int and 1 <= value <= most


def _read_skeleton(content: Any) -> Skeleton:
    _check_keys(content, "network.", [field.name for field in fields(Skeleton)], [])
    for key, most in (
        ("channels", limits.MOST_CHANNELS),
        ("cells_per_stage", limits.MOST_CELLS_PER_STAGE),
        ("classes", limits.MOST_CLASSES),
    ):
        if not _is_count(content[key], most):
            raise InputError(
                f"network.{key} must be a whole number from 1 to {most}, not {content[key]!r}"
            )
    stride, shape = content["stem_stride"], content["input_shape"]
    if not _is_count(stride, limits.MOST_IMAGE_SIDE) or stride.bit_count() != 1:
        raise InputError(f"network.stem_stride must be 1, 2, 4, 8, ..., not {stride!r}")
    if not (
        isinstance(shape, list)
        and len(shape) == 3
        and all(_is_count(size, limits.MOST_IMAGE_SIDE) for size in shape)
    ):
        raise InputError(f"network.input_shape must be [channels, height, width], not {shape!r}")
    return Skeleton(**{**content, "input_shape": tuple(shape)})
