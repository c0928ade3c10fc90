"""Which part of a backbone a child is, and its JSON."""

from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any

from evo_nas import storage
from evo_nas.errors import InputError
from evo_nas.spaces.pretrained.blocks import SMOOTH, Backbone, Block

WIDTH_STEPS, _CHANNEL_MULTIPLE = 8, 8
_SIDE_RANGE = range(33, 1025)

type Size = tuple[int, int]


@dataclass(frozen=True)
class Cut:
    """What is kept of one block. A width of 0 skips it."""

    width: int
    gate: bool
    relu: bool
    kernel: int


SKIPPED = Cut(0, False, False, 0)


@cache
def options_of(block: Block, last: bool) -> dict[str, tuple[Any, ...]]:
    """The values that each field of a block's Cut may take, from the cheapest to the backbone's."""
    if not block.convs:
        return {field: (value,) for field, value in asdict(SKIPPED).items()}
    full = block.convs[block.hidden.start if block.hidden else -1].outputs
    widths = {full} | ({0} if block.skippable and not last else set())
    if block.hidden or last:
        unit = _CHANNEL_MULTIPLE
        shares = (full * step / WIDTH_STEPS for step in range(1, WIDTH_STEPS))
        widths |= {min(full, max(1, round(share / unit)) * unit) for share in shares}
    kept = block.as_last() if last else block
    kernel = max((conv.kernel for conv in kept.convs if conv.depthwise), default=0)
    smooth = any(conv.activation in SMOOTH for conv in kept.convs)
    return {
        "width": tuple(sorted(widths)),
        "gate": (False, True) if kept.gate else (False,),
        "relu": (True, False) if smooth else (False,),
        "kernel": (3, kernel) if kernel > 3 else (kernel,),
    }


def ends_of(backbone: Backbone) -> list[int]:
    """The blocks at which a child may end."""
    *blocks, _ = backbone.blocks
    return [*(index for index, block in enumerate(blocks) if block.hidden), len(blocks)]


@cache
def _cut(block: Block, cut: Cut, last: bool) -> Block:
    return block.cut(cut.width, cut.gate, cut.relu, cut.kernel, last)


@dataclass(frozen=True)
class PretrainedGenotype:
    """The input's (height, width), and a cut for each block up to the one where the child ends."""

    size: Size
    cuts: tuple[Cut, ...]

    def blocks(self, backbone: Backbone) -> dict[int, Block]:
        """The child's blocks, by their place in the backbone."""
        return {
            index: _cut(backbone.blocks[index], cut, index == len(self.cuts) - 1)
            for index, cut in enumerate(self.cuts)
            if cut.width
        }

    def features(self, backbone: Backbone) -> int:
        """How many pooled channels the classifier reads."""
        return [*self.blocks(backbone).values()][-1].convs[-1].outputs

    def to_json(self) -> dict[str, Any]:
        return storage.as_json(asdict(self))

    @classmethod
    def from_json(cls, content: Any, backbone: Backbone) -> PretrainedGenotype:
        genotype = storage.parsed(cls, content, "genotype.")
        if any(side not in _SIDE_RANGE for side in genotype.size):
            raise InputError(f"genotype.size must be from {_SIDE_RANGE[0]} to {_SIDE_RANGE[-1]}")
        count, counts = len(genotype.cuts), [end + 1 for end in ends_of(backbone)]
        if count not in counts:
            raise InputError(f"genotype.cuts has {count} blocks, and must have one of {counts}")
        for index, (block, cut) in enumerate(zip(backbone.blocks, genotype.cuts, strict=False)):
            for field, values in options_of(block, index == count - 1).items():
                if getattr(cut, field) not in values and (cut.width or field == "width"):
                    raise InputError(f"genotype.cuts.{index}.{field} must be one of {[*values]}")
        return replace(genotype, cuts=tuple(c if c.width else SKIPPED for c in genotype.cuts))
