"""A module's training step without a Trainer, whose start would cost more than a few steps do."""

from typing import Any

import torch

from evo_nas import hardware
from evo_nas.training.module import Batch, TrainingModule


class Stepper:
    """`precision` and `clip` are the Trainer's `precision` and `gradient_clip_val`."""

    def __init__(self, module: TrainingModule, precision: str, clip: float | None = None) -> None:
        self.module, self.optimizer = module, module.configure_optimizers()
        self.device, self.precision, self.clip = module.network.mean.device, precision, clip
        self._scaler = torch.GradScaler(self.device.type, enabled=precision == "16-mixed")

    def step(self, batch: Batch, step: int = 0, position: tuple[int, int] = (0, 1)) -> None:
        with hardware.autocast(self.device, self.precision), torch.enable_grad():
            loss = self.module.loss(batch, step, position, self.optimizer)
        self._scaler.scale(loss).backward()
        if self.clip:
            self._scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.module.parameters(), self.clip)
        self._scaler.step(self.optimizer)
        self._scaler.update()
        self.optimizer.zero_grad()

    def _parts(self) -> dict[str, Any]:
        return {"network": self.module.network, "optimizer": self.optimizer, "scaler": self._scaler}

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
