"""The supernet's LightningModule."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Generator, Tensor

from evo_nas.kernels.compiled import CompiledKernels
from evo_nas.seeding import generator_for, on_rank
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.network import Network
from evo_nas.spaces.noise import Noise
from evo_nas.spaces.space import Genotype, Space
from evo_nas.training.module import TrainingModule


class SupernetModule(TrainingModule):
    """Trains one child a batch: a uniformly random one, until a callback sets `sample_genes`."""

    def __init__(self, network: Network, **options: Any) -> None:
        super().__init__(network, **options)
        if not isinstance(network.held, Space):
            raise TypeError("SupernetModule needs a supernet: Network(skeleton, space)")
        self.sample_genes: Callable[[Generator], Sequence[int]]
        self.sample_genes = Candidates(network.held, network.skeleton).draw

    def genotype_for(self, step: int) -> Genotype:
        generator = generator_for(self.seed, on_rank("child", self.global_rank), step)
        return self.network.space.decode(self.sample_genes(generator))

    def on_fit_start(self) -> None:
        if self.compiler:
            self.network.fixed_kernels = CompiledKernels(self.compiler)

    def logits(self, images: Tensor, step: int, noise: Noise) -> Tensor:
        return self.network(images, self.genotype_for(step), noise)
