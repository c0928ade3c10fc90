"""The final network's LightningModule."""

from typing import Any

from torch import Tensor, nn

from evo_nas.training.compiling import compiled_whole
from evo_nas.training.module import TrainingModule

_NORM_MOMENTUM = 0.1


class ClassifierModule(TrainingModule):
    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Running statistics begin as a plain mean. Otherwise their initial values would linger,
        # and spoil the predictions of a network trained for few steps on a small data set.
        if self.global_step * _NORM_MOMENTUM < 1:
            for module in self.network.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.momentum = 1 / (self.global_step + 1)

    def on_fit_start(self) -> None:
        if self.compiler:
            self._compiled = compiled_whole(self.network, self.compiler)

    def logits(self, images: Tensor, step: int | None) -> Tensor:
        # While BatchNorm's momentum still changes, each step would be compiled anew.
        if self.compiler and step and step * _NORM_MOMENTUM >= 1:
            return self._compiled(images)
        return super().logits(images, step)
