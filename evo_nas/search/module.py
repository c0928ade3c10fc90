"""The supernet's LightningModule."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Generator, Tensor

from evo_nas.seeding import StepDraws, generator_for
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.network import Network
from evo_nas.training.compiling import compile_ops
from evo_nas.training.module import TrainingModule


class SupernetModule(TrainingModule):
    """Trains one child a batch: a uniformly random one, until a callback sets `sample_genes`.

    Validation scores the child `best_genes`, which the callback keeps up to date.
    """

    def __init__(self, network: Network | dict[str, Any], **options: Any) -> None:
        super().__init__(network, **options)
        if self.network.genotype is not None:
            raise TypeError("SupernetModule needs a supernet: Network(layout, space)")
        self._children = StepDraws(self.seed, "child")
        self.sample_genes: Callable[[Generator], Sequence[int]]
        self.sample_genes = Candidates(self.network.space, self.network.layout).draw
        self.best_genes = list(self.sample_genes(generator_for(self.seed, "validated child")))

    def genotype_for(self, step: int) -> Any:
        generator = self._children.at(step, self.global_rank)
        return self.network.space.decode(self.sample_genes(generator))

    def on_fit_start(self) -> None:
        if self.compiler:
            compile_ops(self.network, self.compiler)

    def logits(self, images: Tensor, step: int | None) -> Tensor:
        if step is None:
            return self.accelerated(images, self.network.space.decode(self.best_genes))
        return self.accelerated(images, self.genotype_for(step))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["best_genes"] = self.best_genes

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.best_genes = checkpoint.get("best_genes", self.best_genes)
