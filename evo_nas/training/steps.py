"""Optimiser steps without a Trainer, whose start would cost more than a few steps do."""

from collections.abc import Callable

import torch
from torch import Tensor

from evo_nas import hardware
from evo_nas.spaces.network import Network


class Stepper:
    """`clip` caps the gradient's norm, as the Trainer's `gradient_clip_val` does."""

    def __init__(
        self,
        network: Network,
        optimizer: torch.optim.Optimizer,
        precision: str,
        clip: float | None = None,
    ) -> None:
        self.network, self.optimizer, self.precision, self.clip = (
            network,
            optimizer,
            precision,
            clip,
        )
        self._scaler = torch.GradScaler(network.mean.device.type, enabled=precision == "16-mixed")

    def step(self, loss_of: Callable[[], Tensor], rate_factor: float = 1.0) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = self.optimizer.defaults["lr"] * rate_factor
        with hardware.autocast(self.network.mean.device, self.precision):
            loss = loss_of()
        self._scaler.scale(loss).backward()
        if self.clip:
            self._scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.clip)
        self._scaler.step(self.optimizer)
        self._scaler.update()
        self.optimizer.zero_grad()
