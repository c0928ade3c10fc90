"""The final network's LightningModule."""

from typing import Any

import torch
from torch import Tensor, nn
from torchmetrics.classification import MulticlassAccuracy

from evo_nas.spaces.network import Network
from evo_nas.spaces.noise import Noise
from evo_nas.training.module import TrainingModule

_NORM_MOMENTUM = 0.1


class ClassifierModule(TrainingModule):
    def __init__(self, network: Network, **options: Any) -> None:
        super().__init__(network, **options)
        # Every rank scores the whole validation set, so there is nothing to gather.
        self.accuracy = MulticlassAccuracy(
            network.skeleton.classes, average="micro", validate_args=False, sync_on_compute=False
        )

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Running statistics begin as a plain mean. Otherwise their initial values would linger,
        # and spoil the predictions of a network trained for few steps on a small data set.
        if self.global_step * _NORM_MOMENTUM < 1:
            for module in self.network.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.momentum = 1 / (self.global_step + 1)

    def on_fit_start(self) -> None:
        if self.compiler:
            # The network never changes, so on a GPU a whole pass can be replayed as one graph.
            mode = (
                "reduce-overhead"
                if (self.compiler, self.device.type) == ("inductor", "cuda")
                else None
            )
            self._compiled = torch.compile(
                self.network.forward,
                backend=self.compiler,
                mode=mode,
                dynamic=False,
                fullgraph=True,
            )

    def logits(self, images: Tensor, step: int, noise: Noise) -> Tensor:
        # While BatchNorm's momentum still changes, each step would be compiled anew.
        if self.compiler and step * _NORM_MOMENTUM >= 1:
            return self._compiled(images, noise=noise)
        return super().logits(images, step, noise)

    def validation_step(self, batch: tuple[Tensor, Tensor], batch_index: int) -> None:
        images, labels = batch
        self.accuracy.update(self.network(images).argmax(1), labels)

    def on_validation_epoch_end(self) -> None:
        if not self.trainer.sanity_checking:
            self.history[-1]["validation/accuracy"] = round(self.accuracy.compute().item(), 6)
        self.accuracy.reset()
