"""The final network's LightningModule."""

from typing import Any

import torch
from torch import Tensor, nn

from evo_nas.training.compiling import compile_optimizer, compiled_whole
from evo_nas.training.module import TrainingModule

_NORM_MOMENTUM = 0.1


class ClassifierModule(TrainingModule):
    """BatchNorm's running statistics begin as a plain mean.

    Otherwise their initial values would linger, and spoil the predictions of a network trained for
    few steps. They are put right after the step, whose graph then never changes.
    """

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        self._statistics: list[Any] = []
        if self.global_step * _NORM_MOMENTUM >= 1:
            return
        self._statistics = [
            statistic
            for norm in self.network.layers()
            if isinstance(norm, nn.BatchNorm2d)
            and norm.track_running_stats
            and norm.momentum == _NORM_MOMENTUM
            for statistic in (norm.running_mean, norm.running_var)
        ]
        self._boost = 1 / (self.global_step + 1) / _NORM_MOMENTUM
        self._before = [each.clone() for each in self._statistics]

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._statistics:
            torch._foreach_lerp_(self._statistics, self._before, 1 - self._boost)
            # Rounding must not leave a variance below zero.
            torch._foreach_clamp_min_(self._statistics[1::2], 0)
        super().on_train_batch_end(outputs, batch, batch_idx)

    def on_train_start(self) -> None:
        super().on_train_start()
        if self.compiler:
            self._compiled = compiled_whole(self.network, self.compiler)
        if self.compiler and self.device.type == "cuda":
            compile_optimizer(self.trainer.optimizers[0], self.compiler)

    def logits(self, images: Tensor, step: int | None) -> Tensor:
        if self.compiler and step is not None:
            return self._compiled(images)
        return super().logits(images, step)
