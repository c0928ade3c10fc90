"""architecture.json: a genotype, the network around it, and what they cost."""

from collections.abc import Mapping
from copy import replace
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from annotated_types import Gt

from evo_nas import storage
from evo_nas.data.images import ImageSet
from evo_nas.errors import InputError
from evo_nas.spaces.catalogue import space_named
from evo_nas.spaces.cost import Cost
from evo_nas.spaces.network import Network
from evo_nas.spaces.space import Shape, Space

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def front_measure(limits: Mapping[str, float]) -> str:
    """The cost axis of a Pareto front: the last measure with a limit, or else parameters."""
    return ["params", *limits][-1]


@dataclass(frozen=True, kw_only=True)
class _File:
    format: int
    space: str
    genotype: Any
    network: dict[str, Any]
    limits: dict[Literal["params", "macs", "latency_ms", "cost"], Annotated[float, Gt(0)]] = field(
        default_factory=dict
    )
    # For the reader.
    params: Any = None
    macs: Any = None


@dataclass(frozen=True)
class Architecture:
    """`limits` records the caps, by measure, under which it was chosen.

    `origin` leads to the data that it was found on: it is its file's path, or the data itself.
    """

    space: Space
    genotype: Any
    layout: Any
    limits: Mapping[str, float] = field(default_factory=dict, compare=False)
    origin: Any = field(default=None, compare=False, repr=False)

    @property
    def input_shape(self) -> Shape:
        return self.space.input_shape(self.layout, self.genotype)

    def build(self) -> Network:
        return self.space.network(self.layout, self.genotype)

    def start(self, train: ImageSet) -> Network:
        """With the weights from which it is trained on these images."""
        return self.space.start(self.layout, self.genotype, train)

    def full_cost(self) -> Cost:
        return self.space.cost(self.layout, self.genotype)

    def cost(self) -> dict[str, int]:
        """`params`, and `macs`: the multiply-adds of the convolutions and the linear layers."""
        cost = self.full_cost()
        return {"params": cost.params, "macs": cost.macs}

    def summary(self) -> str:
        return self.space.summary(self.layout, self.genotype)

    def draw(self) -> Figure:
        return self.space.draw(self.genotype)

    def resized(self, **sizes: Any) -> Architecture:
        if absent := set(sizes) - set(vars(self.layout)):
            raise InputError(f"the space {self.space.name} has no setting network.{min(absent)}")
        return replace(self, layout=replace(self.layout, **sizes))

    def adapted_to(self, input_shape: Shape, classes: int) -> Architecture:
        """The same genotype for other data."""
        return replace(self, layout=self.layout.adapted_to(input_shape, classes))

    def to_json(self) -> dict[str, Any]:
        # A switch that is off is left out.
        sizes = {key: each for key, each in asdict(self.layout).items() if each is not False}
        return {
            "format": storage.FORMAT,
            "space": self.space.name,
            "genotype": self.space.to_json(self.genotype),
            "network": storage.as_json(sizes),
            **({"limits": dict(self.limits)} if self.limits else {}),
        }

    @classmethod
    def from_json(cls, content: dict[str, Any], space: Space | None = None) -> Architecture:
        file = storage.parsed(_File, content)
        space = space_named(file.space, space)
        layout = storage.parsed(space.layout_type, file.network, "network.")
        genotype = (space := space.at(layout)).from_json(file.genotype)
        return cls(space.around(genotype), genotype, layout, content.get("limits", {}))

    def save(self, path: str | Path) -> None:
        storage.write_json(Path(path), self.to_json() | self.cost())

    @classmethod
    def load(cls, path: str | Path, space: Space | None = None) -> Architecture:
        """`space` is needed for one that is not built in, or has ops of your own."""
        content = storage.read_json(Path(path))
        try:
            return replace(cls.from_json(content, space), origin=Path(path))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
