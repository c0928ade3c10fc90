"""The supernet's LightningModule."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from evo_nas.evolution.operators import random_genomes
from evo_nas.seeding import generator_for
from evo_nas.spaces.genotype import Genotype, decode, gene_choices
from evo_nas.spaces.network import Network
from evo_nas.training.module import TrainingModule


class SupernetModule(TrainingModule):
    """Trains one child a batch: a uniformly random one, until a callback sets `sample_genome`."""

    def __init__(self, network: Network, **options: Any) -> None:
        super().__init__(network, **options)
        if not isinstance(network.held, int):
            raise TypeError("SupernetModule needs a supernet: Network(skeleton, blocks)")
        self.choices = torch.tensor(gene_choices(network.held))
        self.sample_genome: Callable[[Generator], Tensor] = self.random_genome

    def random_genome(self, generator: Generator) -> Tensor:
        return random_genomes(self.choices, 1, generator)[0]

    def genotype_for(self, step: int) -> Genotype:
        return decode(self.sample_genome(generator_for(self.seed, "child", step)).tolist())
