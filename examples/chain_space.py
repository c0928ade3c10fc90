"""The least that a space needs, with a fitness and a cost to go with it.

evo-nas run space._target_=examples.chain_space.Chain
    ga.fitness_function=examples.chain_space.worst_recall
    limits.cost_function=examples.chain_space.filter_area limits.cost=40
"""

from dataclasses import dataclass

from torch import Tensor, nn

from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.ops import ReluConvNorm
from evo_nas.spaces.space import Space, Task

SIZES, WIDTH = (1, 3, 5), 16


class Layers(nn.Module):
    features = WIDTH

    def __init__(self, channels: int, options: list[list[int]]) -> None:
        super().__init__()
        self.stem = nn.Conv2d(channels, WIDTH, 3, padding=1)
        self.layers = nn.ModuleList(
            nn.ModuleDict({str(gene): ReluConvNorm(WIDTH, size=SIZES[gene]) for gene in genes})
            for genes in options
        )

    def forward(self, maps: Tensor, genotype: tuple[int, ...]) -> Tensor:
        maps = self.stem(maps)
        for layer, gene in zip(self.layers, genotype, strict=True):
            maps = maps + layer[str(gene)](maps)
        return maps.relu().mean((2, 3))


@dataclass(frozen=True)
class Chain(Space):
    """A gene for each layer's filter size."""

    depth: int = 4
    name = "chain"

    @property
    def choices(self) -> list[int]:
        return [len(SIZES)] * self.depth

    def body(self, layout: Task, genotype: tuple[int, ...] | None = None) -> nn.Module:
        options = [[gene] for gene in genotype] if genotype else [[0, 1, 2]] * self.depth
        return Layers(layout.input_shape[0], options)


def worst_recall(logits: Tensor, labels: Tensor, architecture: Architecture) -> float:
    found = labels[logits.argmax(1) == labels].bincount(minlength=logits.shape[1])
    return (found / labels.bincount(minlength=logits.shape[1])).nan_to_num(1).min().item()


def filter_area(architecture: Architecture) -> float:
    return sum(SIZES[gene] ** 2 for gene in architecture.genotype)
