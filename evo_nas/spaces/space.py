"""What a search space is. Everything outside a space works through this alone."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

from annotated_types import Interval
from torch import nn

from evo_nas.data.images import ImageSet
from evo_nas.errors import InputError
from evo_nas.limits import MOST_CLASSES, MOST_IMAGE_SIDE
from evo_nas.seeding import seeded_weights
from evo_nas.spaces.cost import Cost, measured
from evo_nas.spaces.network import Network
from evo_nas.spaces.tactics import Tactics

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from onnx import ModelProto

type Genes = tuple[int, ...]
type Side = Annotated[int, Interval(ge=1, le=MOST_IMAGE_SIDE)]
type Shape = tuple[Side, Side, Side]
type Classes = Annotated[int, Interval(ge=1, le=MOST_CLASSES)]

FOR_YOUR_OWN = "If it is your own, name its space with space._target_=, or pass it as space="


class Layout:
    """A frozen dataclass of all but the genotype that builds a network. Shapes are (C, H, W)."""

    input_shape: Shape
    classes: Classes

    @property
    def is_round(self) -> bool:
        """Of a space's many sizes, only the round ones are worth timing."""
        return True

    @property
    def overshoot(self) -> float:
        """The multiple of a limit that a typical child may take."""
        return 1.0

    def adapted_to(self, input_shape: Shape, classes: int) -> Layout:
        return replace(self, input_shape=input_shape, classes=classes)  # type: ignore[type-var]

    def describe(self) -> str:
        return "for images of {} x {}".format(*self.input_shape[1:])


@dataclass(frozen=True)
class Task(Layout):
    """The layout of a space that has one size."""

    input_shape: Shape
    classes: Classes


class Proxy(NamedTuple):
    """A supernet's layout, and the `images` that a budget must let it see.

    With no budget, it is the one for the kinds of device in `usual_on`.
    """

    layout: Any
    images: int = 0
    usual_on: tuple[str, ...] = ("cpu", "cuda", "mps")


class Need(NamedTuple):
    """What the final network is for. `seconds` are those for training it, where known.

    With `scarce_exceptions`, it must tell a few examples from many ordinary ones, as in inspection.
    """

    images: int
    limits: Mapping[str, float]
    seconds: float | None = None
    device: str = "cpu"
    scarce_exceptions: bool = False


class Space(ABC):
    """A subclass needs `name`, `choices` and `body`. It overrides the rest as it gains by it.

    Genes are what the genetic algorithm works on. A genotype is what they mean: any hashable value
    made of Python's own types.
    """

    name: ClassVar[str]
    # Crossover takes so many neighbouring genes from one parent.
    genes_per_block: ClassVar[int] = 1
    layout_type: ClassVar[type[Layout]] = Task
    tactics: ClassVar[Tactics] = Tactics()

    @property
    @abstractmethod
    def choices(self) -> Sequence[int]:
        """How many values each gene can take."""

    def body(self, layout: Any, genotype: Any = None) -> nn.Module:
        """A module whose `forward(maps, genotype)` gives (N, `module.features`).

        With no genotype it holds the weights of all. With one it need hold only that child's,
        under the same names. A space that overrides `network` needs none.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a body")

    def decode(self, genes: Sequence[int]) -> Hashable:
        return tuple(genes)

    def canonical(self, genes: Sequence[int]) -> Genes | None:
        """The one spelling of these genes' network, or None if there is no such network."""
        return tuple(genes)

    def smallest(self, layout: Any) -> Genes:
        """The genes of least cost."""
        return _descended(self, layout)

    def network(self, layout: Any, genotype: Any = None) -> Network:
        return Network(layout, self, genotype)

    def start(self, layout: Any, genotype: Any, train: ImageSet) -> Network:
        """The network, or with no genotype the supernet, as training on these images begins."""
        return self.network(layout, genotype)

    def input_shape(self, layout: Any, genotype: Any) -> Shape:
        return layout.input_shape

    def cost(self, layout: Any, genotype: Any) -> Cost:
        """Building a network takes milliseconds, so a large space does better to sum its parts."""
        return measured(self.input_shape(layout, genotype), self.network, layout, genotype)

    def capacity(self, layout: Any, genotype: Any) -> float:
        """The search's prior: of two children that score alike, the one with more trains further.

        It rises with the work done, and with how evenly the layers share that.
        """
        cost = self.cost(layout, genotype)
        return max(1.0, cost.worth * cost.macs**0.5)

    def timing_model(self, layout: Any, genotype: Any) -> ModelProto:
        """An ONNX model that takes as long as the exported child will."""
        from evo_nas.spaces.runtime import to_onnx

        with seeded_weights(0):
            return to_onnx(
                self.network(layout, genotype).eval(), self.input_shape(layout, genotype)
            )

    def to_json(self, genotype: Any) -> Any:
        return list(genotype)

    def from_json(self, content: Any) -> Hashable:
        fits = isinstance(content, list) and len(content) == len(self.choices)
        if not (
            fits and all(gene in range(n) for gene, n in zip(content, self.choices, strict=True))
        ):
            raise InputError(f"genotype must list whole numbers below {list(self.choices)}")
        return self.decode([int(gene) for gene in content])

    def check_ready(self) -> None:  # noqa: B027
        """Raise `InputError` if something that training needs is missing. No image is read yet."""

    def at(self, layout: Any) -> Space:
        """The variant of this space for a layout, if that decides what the genes are."""
        return self

    def founders(self, layout: Any, fits: Callable[[Genes], bool]) -> Sequence[Genes]:
        """Promising children within the limits, the likeliest first, from which a search starts."""
        return []

    def rules(self, fits: Callable[[Genes], bool]) -> Mapping[str, Genes]:
        """By name, what simpler methods would choose. They race beside the finalists."""
        return {}

    def family(self, genes: Genes) -> Hashable:
        """The best of each family reaches the final round before the second of any."""
        return genes

    def around(self, genotype: Any) -> Space:
        """The variant of this space that holds a genotype which was read from a file."""
        return self

    def op_shares(self, genotypes: Sequence[Any]) -> dict[str, float]:
        return {}

    def summary(self, layout: Any, genotype: Any) -> str:
        """A child's size, in words."""
        return layout.describe()

    def draw(self, genotype: Any) -> Figure:
        from evo_nas.spaces.drawing import draw_text

        return draw_text(json.dumps(self.to_json(genotype)))

    def layouts(self, task: Task, need: Need) -> Sequence[Layout]:
        """In rising size, the final networks that may suit the need.

        Further keywords, here and in `proxies`, are the `network.*` and `supernet.*` settings.
        """
        return [task]

    def proxies(self, layout: Any) -> Sequence[Proxy]:
        """From the cheapest up, the supernets that may stand in for `layout`."""
        return [Proxy(layout)]

    def widths(self, layout: Any) -> Sequence[Layout]:
        """In rising size, `layout` and those that differ from it in width alone."""
        return [layout]


def by_family(ranked: Sequence[Genes], family: Callable[[Genes], Hashable]) -> list[Genes]:
    """The same, with the best of every family before the second best of any."""
    places, seen = {}, Counter[Hashable]()
    for genes in ranked:
        places[genes] = seen[family(genes)]
        seen[family(genes)] += 1
    return sorted(ranked, key=places.__getitem__)


def _descended(space: Space, layout: Layout) -> Genes:
    """Each gene in turn takes its cheapest value."""

    def size(genes: Genes) -> tuple[float, ...]:
        canonical = space.canonical(genes)
        return space.cost(layout, space.decode(canonical)) if canonical else (float("inf"),)

    genes = (0,) * len(space.choices)
    for at, count in enumerate(space.choices):
        genes = min(((*genes[:at], value, *genes[at + 1 :]) for value in range(count)), key=size)
    return space.canonical(genes) or genes
