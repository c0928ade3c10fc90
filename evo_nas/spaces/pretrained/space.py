"""`space=pretrained`: which backbone, at which sizes, and how its children are searched."""

import math
from collections.abc import Callable, Hashable, Sequence
from copy import replace
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from annotated_types import MinLen

from evo_nas.data.images import ImageSet
from evo_nas.errors import InputError, printable
from evo_nas.spaces.cost import Cost
from evo_nas.spaces.network import Network
from evo_nas.spaces.pretrained.backbone import load_backbone
from evo_nas.spaces.pretrained.blocks import Backbone
from evo_nas.spaces.pretrained.cost import cost_of
from evo_nas.spaces.pretrained.genes import SIDES, GeneMap, sizes_for
from evo_nas.spaces.pretrained.genotype import PretrainedGenotype, Size
from evo_nas.spaces.pretrained.network import Child, Supernet
from evo_nas.spaces.pretrained.starting import Starter
from evo_nas.spaces.space import (
    Classes,
    Genes,
    Layout,
    Need,
    Shape,
    Space,
    Task,
    by_family,
)
from evo_nas.spaces.tactics import Tactics

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from onnx import ModelProto

SMALL, LARGE = "mobilenetv3_small_100.lamb_in1k", "mobilenetv3_large_100.ra_in1k"
# Limits at or above which most of the large backbone fits. Below them its parts lose to the small.
_ROOMY = {"params": 1.5e6, "macs": 1e8, "latency_ms": 1.5}
# Training the large one, and even fetching it to time it, is no use with less.
_SECONDS_FOR_THE_LARGE = 90
_SIDE_UNDER_LIMITS, _SIDE_FOR_SMALL_IMAGES, _SIDES_WITHOUT = 160, 128, 3


@dataclass(frozen=True)
class Source(Layout):
    """`weights` is timm's name for the backbone, or its folder. Only training needs them."""

    weights: str
    sizes: Annotated[tuple[Size, ...], MinLen(1)]
    input_shape: Shape
    classes: Classes
    backbone: Backbone = field(hash=False)
    only_local: bool = False

    @cached_property
    def genes(self) -> GeneMap:
        return GeneMap(self.backbone, self.sizes, self.only_local)

    def describe(self) -> str:
        name, (height, width) = printable(self.backbone.name), self.sizes[-1]
        licence = printable(self.backbone.licence)
        part = "local features" if self.only_local else "part"
        return f"{part} of {name} (licence: {licence}), for images of up to {height} x {width}"


@lru_cache(maxsize=2**14)
def _cost(layout: Source, genotype: PretrainedGenotype) -> Cost:
    return cost_of(layout.backbone, genotype, layout.classes)


@dataclass(frozen=True)
class Pretrained(Space):
    """With no `backbone`, the limits, the time and the device choose one."""

    backbone: str | None = field(default=None, compare=False)
    layout: Source | None = field(default=None, repr=False)

    name: ClassVar[str] = "pretrained"
    layout_type: ClassVar[type[Layout]] = Source
    # Shared weights favour the children that are cut least, and so only propose. A race of real
    # fine-tuning gets most of the time. It flatters the shallow children that a limit lets in.
    tactics: ClassVar[Tactics] = Tactics(
        recipe={"batch_size": 32, "learning_rate": 1.5e-3, "shift": 0.0, "crop": 0.8}
        | dict.fromkeys(("drop_path", "dropout", "cutout"), 0.0),
        ga={"warmup": 0.0, "exploration": 0.0, "baselines": 6},
        search_shares=(0.2, 0.4),
        race_share=0.75,
        fewest_lap_steps=50,
        retraining=(5, 150),
        size_exponents=(0.08, 0.25),
        ordered_genes=True,
        front_from_race=True,
        accelerated=False,
        quick_timing=True,
        passes_at_full_rate=10,
        side=224,
    )

    @property
    def _genes(self) -> GeneMap:
        assert self.layout, "the genes depend on the backbone: call at(layout) first"
        return self.layout.genes

    def check_ready(self) -> None:
        load_backbone(self.layout.weights if self.layout else self.backbone or SMALL)

    def at(self, layout: Source) -> Pretrained:
        return replace(self, layout=layout)

    def _rungs(self, need: Need) -> list[tuple[str, int]]:
        """Backbones with their largest side, in rising cost."""
        if need.limits:
            is_roomy = all(cap >= _ROOMY.get(name, 2 * cap) for name, cap in need.limits.items())
            has_time = (need.seconds or _SECONDS_FOR_THE_LARGE) >= _SECONDS_FOR_THE_LARGE
            return [
                (self.backbone or (LARGE if is_roomy and has_time else SMALL), _SIDE_UNDER_LIMITS)
            ]
        rungs = [(SMALL, 96), (SMALL, 128), (SMALL, 160), (LARGE, 160), (LARGE, 192), (LARGE, 224)]
        if need.device == "cpu" and need.seconds is None:
            rungs = rungs[:4]
        elif need.device == "cpu" and (need.seconds or 0) < _SECONDS_FOR_THE_LARGE:
            rungs = rungs[:3]
        return [*dict.fromkeys((self.backbone or name, side) for name, side in rungs)]

    def layouts(self, task: Task, need: Need) -> Sequence[Layout]:
        if task.input_shape[0] not in (1, 3):
            raise InputError("space=pretrained takes grey or colour images: use space=enas")
        # Enlarging small images helps, but it adds no detail.
        enough = max(_SIDE_FOR_SMALL_IMAGES, 2 * math.sqrt(math.prod(task.input_shape[1:])))
        rungs, layouts = self._rungs(need), []
        if not need.limits:
            useful = max(side for side in SIDES if side <= enough)
            rungs = [*dict.fromkeys((name, min(side, useful)) for name, side in rungs)]
        # A few validation images cannot show that the whole backbone would overfit.
        only_local = need.scarce_exceptions and not need.limits
        backbones = {name: load_backbone(name)[0] for name in dict(rungs)}
        for name, most in rungs:
            sides = [side for side in SIDES if side <= most][
                0 if need.limits else -_SIDES_WITHOUT :
            ]
            folder, sizes = Path(name).expanduser(), sizes_for(*task.input_shape[1:], sides)
            weights = str(folder.absolute()) if folder.is_dir() else name
            about = task.input_shape, task.classes, backbones[name]
            layouts.append(Source(weights, sizes, *about, only_local))
        return layouts

    @property
    def choices(self) -> list[int]:
        return self._genes.choices

    def decode(self, genes: Sequence[int]) -> PretrainedGenotype:
        return self._genes.decode(genes)

    def canonical(self, genes: Sequence[int]) -> Genes:
        return self._genes.canonical(genes)

    def smallest(self, layout: Source) -> Genes:
        return layout.genes.smallest

    def cost(self, layout: Source, genotype: PretrainedGenotype) -> Cost:
        return _cost(layout, genotype)

    def capacity(self, layout: Source, genotype: PretrainedGenotype) -> float:
        """What a child keeps of the backbone's knowledge lies in its weights."""
        return _cost(layout, genotype).params

    def input_shape(self, layout: Source, genotype: PretrainedGenotype) -> Shape:
        return layout.input_shape[0], *genotype.size

    def timing_model(self, layout: Source, genotype: PretrainedGenotype) -> ModelProto:
        from evo_nas.spaces.pretrained.timing import timing_model

        blocks = [*genotype.blocks(layout.backbone).values()]
        return timing_model(blocks, self.input_shape(layout, genotype), layout.classes)

    def network(self, layout: Source, genotype: Any = None) -> Network:
        return (Supernet if genotype is None else Child)(layout, self.at(layout), genotype)

    def start(self, layout: Source, genotype: Any, train: ImageSet) -> Network:
        backbone, weights = load_backbone(layout.weights)
        if backbone != layout.backbone:
            raise InputError(printable(f"{layout.weights} is not the backbone that was searched"))
        starter = Starter(Supernet(layout, self.at(layout)), weights, train)
        return starter.supernet() if genotype is None else starter.child(genotype)

    def family(self, genes: Genes) -> Hashable:
        """Its size and its last block."""
        return genes[:2]

    def founders(self, layout: Source, fits: Callable[[Genes], bool]) -> list[Genes]:
        genes = layout.genes
        found = genes.deepest_within(lambda genotype: fits(genes.encode(genotype)))
        if genes.whole in found:
            found += genes.simple_rules(genes.whole[0])["last blocks cut"][1:4]

        def promise(each: Genes) -> int:
            cost = _cost(layout, genes.decode(each))
            return cost.params * cost.macs

        return by_family(sorted(found, key=promise, reverse=True), self.family)

    def rules(self, fits: Callable[[Genes], bool]) -> dict[str, Genes]:
        """Each goes from the whole backbone, at about 128 pixels, as far as the limits need."""
        genes = self._genes
        if fits(genes.whole):
            return {"local features": genes.local, "whole backbone": genes.whole}
        size = min(
            range(len(genes.sizes)),
            key=lambda n: abs(genes.sizes[n][0] * genes.sizes[n][1] - 128**2),
        )
        chosen = {
            name: next(filter(fits, line), None) for name, line in genes.simple_rules(size).items()
        }
        whole = {"whole backbone": genes.even(size, genes.whole[1])}
        return whole | {name: each for name, each in chosen.items() if each}

    def to_json(self, genotype: PretrainedGenotype) -> dict[str, Any]:
        return genotype.to_json()

    def from_json(self, content: Any) -> PretrainedGenotype:
        return PretrainedGenotype.from_json(content, self._genes.backbone)

    def draw(self, genotype: PretrainedGenotype) -> Figure:
        from evo_nas.spaces.pretrained.drawing import draw_child

        return draw_child(self._genes.backbone, genotype)
