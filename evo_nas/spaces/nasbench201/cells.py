"""NAS-Bench-201's stages. One class serves the supernet and the stand-alone network."""

from torch import Tensor, nn

from evo_nas.kernels import AnyMaps, Kernels
from evo_nas.spaces.nasbench201.genotype import (
    EDGES,
    FILTER_SIZES,
    NODES,
    NasBench201,
    NasBench201Genotype,
)
from evo_nas.spaces.skeleton import NormFactory, Skeleton, lean_to_identity, new_weight, quieten


class Convolution(nn.Module):
    """ReLU, convolution and BatchNorm."""

    def __init__(
        self, inputs: int, outputs: int, size: int, norm: NormFactory, stride: int = 1
    ) -> None:
        super().__init__()
        self.size, self.stride = size, stride
        self.weight = new_weight(outputs, inputs * size * size)
        self.norm = norm(outputs)

    def start_near_identity(self) -> None:
        lean_to_identity(self.weight.unflatten(1, (-1, self.size**2)))
        quieten(self.norm)

    def forward(
        self,
        kernels: Kernels,
        maps: AnyMaps,
        keep: Tensor | None = None,
        addend: AnyMaps | None = None,
    ) -> AnyMaps:
        if self.size == 1:
            return kernels.pointwise_norm([maps], [self.weight], self.norm, True, keep, addend)
        return kernels.dense_norm(maps, self.weight, self.norm, True, self.stride, keep, addend)


class ResidualReduction(nn.Module):
    def __init__(self, channels: int, norm: NormFactory) -> None:
        super().__init__()
        self.first = Convolution(channels // 2, channels, 3, norm, stride=2)
        self.second = Convolution(channels, channels, 3, norm)
        self.shortcut = new_weight(channels, channels // 2)

    def forward(self, kernels: Kernels, maps: AnyMaps) -> AnyMaps:
        halved: AnyMaps = kernels.halve(maps)
        shortcut = kernels.pointwise(halved, self.shortcut)
        return self.second(kernels, self.first(kernels, maps), addend=shortcut)


class NasBench201Cell(nn.Module):
    def __init__(
        self, channels: int, held: NasBench201Genotype | NasBench201, norm: NormFactory
    ) -> None:
        super().__init__()
        self.convolutions = nn.ModuleDict(
            {
                f"edge{edge}_{op}": Convolution(channels, channels, size, norm)
                for edge in range(len(EDGES))
                for op, size in FILTER_SIZES.items()
                if isinstance(held, NasBench201) or held.edges[edge] == op
            }
        )

    def forward(
        self, kernels: Kernels, maps: AnyMaps, genotype: NasBench201Genotype, keeps: Tensor | None
    ) -> AnyMaps:
        nodes = {0: maps}
        # Within a node skips go first, because the other ops add to a total as they write.
        for target, _, edge in sorted(
            (target, op != "skip_connect", edge)
            for edge, ((_, target), op) in enumerate(zip(EDGES, genotype.edges, strict=True))
            if op != "none"
        ):
            op, maps, total = genotype.edges[edge], nodes[EDGES[edge][0]], nodes.get(target)
            keep = None if keeps is None else keeps[edge]
            if op == "skip_connect":
                nodes[target] = maps if total is None else total + maps
            elif op == "avg_pool_3x3":
                nodes[target] = kernels.average_pool(maps, keep, total, count_padding=False)
            else:
                nodes[target] = self.convolutions[f"edge{edge}_{op}"](kernels, maps, keep, total)
        return nodes[NODES - 1]


class NasBench201Cells(nn.ModuleList):
    branches = len(EDGES)

    def __init__(
        self, skeleton: Skeleton, held: NasBench201Genotype | NasBench201, norm: NormFactory
    ) -> None:
        super().__init__()
        for stage, (channels, _) in enumerate(skeleton.stages()):
            if stage:
                self.append(ResidualReduction(channels, norm))
            for _ in range(skeleton.cells_per_stage):
                self.append(NasBench201Cell(channels, held, norm))
        self.append(norm(channels))

    def forward(
        self, kernels: Kernels, maps: AnyMaps, genotype: NasBench201Genotype, keeps: Tensor | None
    ) -> AnyMaps:
        for index, layer in enumerate(self):
            if isinstance(layer, NasBench201Cell):
                maps = layer(kernels, maps, genotype, None if keeps is None else keeps[index])
            elif isinstance(layer, nn.BatchNorm2d):
                maps = kernels.normalise(maps, layer)
            else:
                maps = layer(kernels, maps)
        return maps
