"""What the spaces of cells share: a stem, three stages, and the choice of their width and depth."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import torch.nn.functional as F
from annotated_types import Interval
from torch import Tensor, nn

from evo_nas.errors import counted
from evo_nas.limits import MOST_CELLS_PER_STAGE, MOST_CHANNELS
from evo_nas.spaces.cost import Cost, measured, total
from evo_nas.spaces.ops import Ops, convolution
from evo_nas.spaces.space import Classes, Layout, Need, Proxy, Shape, Space, Task

STAGES = 3
# Cells cost time and memory by the pixel, so the stem shrinks larger images to about CIFAR's size.
_MOST_CELL_PIXELS = 48 * 48
# The width for up to so many training images. A limit that leaves room may double it.
_WIDTH_BY_DATA = ((5_000, 16), (20_000, 24), (math.inf, 32))
# Runtimes work on blocks of channels, so a width between two multiples is no faster.
_BLOCK = 8
# Width and depth grow together, as in EfficientNet (Tan and Le, 2019).
_CHANNELS_A_CELL = 24
# Supernets by (side of the first cell's maps, channels). More time buys a likeness to the final
# network, not more steps: a tiny supernet that is trained for long ranks cells by what suits it.
_PROXIES = {
    (8, 8): (0, ()),
    (12, 8): (50_000, ()),
    (16, 8): (100_000, ()),
    (16, 16): (300_000, ("cpu",)),
    (24, 16): (300_000, ()),
    (32, 16): (300_000, ("cuda", "mps")),
    (48, 24): (300_000, ()),
}


@dataclass(frozen=True)
class Skeleton(Layout):
    """If it is `elastic`, genes choose how much of it a child takes."""

    channels: Annotated[int, Interval(ge=1, le=MOST_CHANNELS)]
    cells_per_stage: Annotated[int, Interval(ge=1, le=MOST_CELLS_PER_STAGE)]
    stem_stride: Literal[1, 2, 4, 8, 16, 32, 64, 128, 256, 512]
    input_shape: Shape
    classes: Classes
    elastic: bool = False

    @property
    def is_round(self) -> bool:
        return self.channels % _BLOCK == 0

    @property
    def overshoot(self) -> float:
        """The best children of an elastic one are wide, and have fewer ops than is typical."""
        return 3.0 if self.elastic else 1.0

    def adapted_to(self, input_shape: Shape, classes: int) -> Skeleton:
        """The stem is chosen again only if the size differs."""
        same = input_shape[1:] == self.input_shape[1:]
        stride = self.stem_stride if same else stem_stride_for(input_shape)
        return replace(self, stem_stride=stride, input_shape=input_shape, classes=classes)

    def describe(self) -> str:
        cells = counted(self.cells_per_stage, "cell")
        size = f"{'up to ' * self.elastic}{counted(self.channels, 'channel')} and {cells} a stage"
        return f"{size}, {super().describe()}"

    def stages(self, more_stride: int = 1) -> list[Shape]:
        """The shape of each stage's maps."""
        (_, height, width), stride = self.input_shape, self.stem_stride * more_stride
        return [
            (self.channels << n, -(-height // (stride << n)), -(-width // (stride << n)))
            for n in range(STAGES)
        ]


def stem_stride_for(input_shape: Shape) -> Any:
    stride = 1
    while input_shape[1] * input_shape[2] > _MOST_CELL_PIXELS * stride**2:
        stride *= 2
    return stride


def stem(inputs: int, channels: int, stride: int) -> nn.Module:
    layers: list[nn.Module] = []
    for step in [2] * (stride.bit_length() - 1) or [1]:
        layers += [convolution(inputs, channels, 3, step), nn.BatchNorm2d(channels), nn.ReLU()]
        inputs = channels
    return nn.Sequential(*layers[:-1])


def shrunk_copies(
    layout: Skeleton, channels: int, cells_per_stage: int, scale: float
) -> list[Proxy]:
    """Each keeps the final depth, which decides what a cell must pass on to the next."""
    depth, height, width = layout.input_shape
    side = math.sqrt(math.prod(layout.stages()[0][1:]))

    def shrunk(most_side: int, most_channels: int) -> Skeleton:
        factor = scale or round(min(1, most_side / side), 4)
        return replace(
            layout,
            channels=channels or min(most_channels << layout.elastic, layout.channels),
            cells_per_stage=cells_per_stage or layout.cells_per_stage,
            input_shape=(depth, max(1, round(factor * height)), max(1, round(factor * width))),
        )

    return [Proxy(shrunk(*size), *needs) for size, needs in _PROXIES.items()]


class CellBody(nn.Module):
    """`cells(maps, genotype)` gives the last maps, which have `features` channels."""

    def __init__(self, stem: nn.Module, cells: nn.Module, features: int) -> None:
        super().__init__()
        self.stem, self.cells, self.features = stem, cells, features

    def each(self, maps: Tensor, genotypes: Sequence[Any]) -> Iterator[Tensor]:
        maps = self.stem(maps)
        return (F.relu(self.cells(maps, genotype)).mean((2, 3)) for genotype in genotypes)

    def forward(self, maps: Tensor, genotype: Any) -> Tensor:
        return next(self.each(maps, [genotype]))


class CellSpace(Space):
    """A subclass of a built-in one gains an op by listing it in `ops`."""

    ops: ClassVar[Ops]
    layout_type: ClassVar[type[Layout]] = Skeleton

    @abstractmethod
    def cells(self, skeleton: Skeleton, genotype: Any) -> nn.Module: ...

    @abstractmethod
    def parts(self, skeleton: Skeleton, genotype: Any) -> Iterable[tuple[int, Cost]]:
        """The cells' cost, as copies of parts. A search asks for that of thousands of children."""

    @abstractmethod
    def ops_in(self, genotype: Any) -> Iterable[str]: ...

    def end_widths(self, layout: Skeleton, genotype: Any) -> tuple[int, int]:
        """The channels of the stem's output, and of the last cell's."""
        return layout.channels, layout.stages()[-1][0]

    def stem_stride(self, layout: Skeleton, genotype: Any) -> int:
        return layout.stem_stride

    def body(self, layout: Skeleton, genotype: Any = None) -> nn.Module:
        first, last = self.end_widths(layout, genotype)
        start = stem(layout.input_shape[0], first, self.stem_stride(layout, genotype))
        return CellBody(start, self.cells(layout, genotype), last)

    def cost(self, layout: Skeleton, genotype: Any) -> Cost:
        first, last = self.end_widths(layout, genotype)
        image = layout.input_shape
        start = measured(image, stem, image[0], first, self.stem_stride(layout, genotype))
        end = measured((last,), nn.Linear, last, layout.classes)
        return total([(1, start), (1, end), *self.parts(layout, genotype)])

    def op_shares(self, genotypes: Sequence[Any]) -> dict[str, float]:
        counts = Counter(op for genotype in genotypes for op in self.ops_in(genotype))
        return {op: counts[op] / counts.total() for op in self.ops}

    def layouts(
        self, task: Task, need: Need, channels: int = 0, cells_per_stage: int = 0
    ) -> Sequence[Layout]:
        most = next(width for count, width in _WIDTH_BY_DATA if need.images <= count)
        widths = range(1, 2 * most + 1) if need.limits else range(_BLOCK, most + 1, _BLOCK)
        around = stem_stride_for(task.input_shape), task.input_shape, task.classes
        return [
            Skeleton(width, cells_per_stage or max(1, width // _CHANNELS_A_CELL), *around)
            for width in ([channels] if channels else widths)
        ]

    def proxies(
        self, layout: Skeleton, channels: int = 0, cells_per_stage: int = 0, scale: float = 0
    ) -> Sequence[Proxy]:
        return shrunk_copies(layout, channels, cells_per_stage, scale)

    def widths(self, layout: Skeleton) -> Sequence[Layout]:
        most = min(4 * layout.channels, MOST_CHANNELS)
        return [replace(layout, channels=width) for width in range(1, most + 1)]
