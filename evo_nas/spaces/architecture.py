"""architecture.json: a genotype, the network around it, and what they cost."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from evo_nas import limits, storage
from evo_nas.errors import InputError, suggestion
from evo_nas.spaces.network import Network
from evo_nas.spaces.skeleton import Cost, Skeleton, stem_stride_for
from evo_nas.spaces.space import GENOTYPES, Genotype

MEASURES = ("params", "macs", "latency_ms")


def front_measure(limits: Mapping[str, float]) -> str:
    """The cost axis of a Pareto front: the last measure with a limit, or else parameters."""
    return ["params", *limits][-1]


@dataclass(frozen=True)
class Architecture:
    """`limits` records the caps, by measure, under which it was chosen."""

    genotype: Genotype
    skeleton: Skeleton
    limits: Mapping[str, float] = field(default_factory=dict, compare=False)

    def build(self) -> Network:
        return Network(self.skeleton, self.genotype)

    def full_cost(self) -> Cost:
        return Cost.of([*self.skeleton.layers(), *self.genotype.layers(self.skeleton)])

    def cost(self) -> dict[str, int]:
        """`params`, and `macs`: the multiply-adds of the convolutions and the classifier."""
        cost = self.full_cost()
        return {"params": cost.params, "macs": cost.macs}

    def resized(self, **sizes: Any) -> Architecture:
        return replace(self, skeleton=replace(self.skeleton, **sizes))

    def adapted_to(self, input_shape: tuple[int, int, int], classes: int) -> Architecture:
        """The same cells for other data. The stem is chosen again only if the size differs."""
        skeleton = replace(self.skeleton, input_shape=input_shape, classes=classes)
        if input_shape[1:] != self.skeleton.input_shape[1:]:
            skeleton = replace(skeleton, stem_stride=stem_stride_for(input_shape))
        return replace(self, skeleton=skeleton)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": storage.FORMAT,
            "space": self.genotype.space.name,
            "genotype": self.genotype.to_json(),
            "network": {**asdict(self.skeleton), "input_shape": list(self.skeleton.input_shape)},
            **({"limits": dict(self.limits)} if self.limits else {}),
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Architecture:
        required = ["format", "space", "genotype", "network"]
        _check_keys(content, "", required, ["limits", "params", "macs"])
        if content["space"] not in list(GENOTYPES):
            known = " or ".join(GENOTYPES)
            raise InputError(f"space {content['space']!r} is not known; it must be {known}")
        genotype = GENOTYPES[content["space"]].from_json(content["genotype"])
        caps = content.get("limits", {})
        _check_keys(caps, "limits.", [], list(MEASURES))
        if not all(type(cap) in (int, float) and cap > 0 for cap in caps.values()):
            raise InputError(f"limits must be numbers above 0, not {caps}")
        return cls(genotype, _read_skeleton(content["network"]), caps)

    def save(self, path: Path) -> None:
        storage.write_json(path, self.to_json() | self.cost())

    @classmethod
    def load(cls, path: Path) -> Architecture:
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
    _check_keys(content, "network.", [entry.name for entry in fields(Skeleton)], [])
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
