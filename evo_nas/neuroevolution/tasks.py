"""The built-in tasks, parity and tables, and the model.pt that evolving them ends in."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from evo_nas import hardware, storage
from evo_nas.data.table_encoder import TableEncoder
from evo_nas.neuroevolution.evolution import Problem
from evo_nas.neuroevolution.perceptron import Perceptron


@dataclass(frozen=True)
class EvolvedModel:
    """Inputs are encoded, if there is an `encoder`, and then standardised by (mean, std) `scaling`.

    With `classes`, the largest output names the class, or a single output's sign does. Without,
    the output is a number, restored to its units by (mean, std) `target_scaling`.
    """

    perceptron: Perceptron
    weights: Tensor
    scaling: Tensor
    classes: list[Any] | None
    target_scaling: tuple[float, float] = (0.0, 1.0)
    encoder: TableEncoder | None = None

    def standardise(self, rows: Any) -> Tensor:
        values = torch.tensor(self.encoder.transform(rows) if self.encoder else np.asarray(rows))
        return (values.to(self.weights.dtype) - self.scaling[0]) / self.scaling[1]

    def predict(self, rows: Any) -> np.ndarray:
        """`rows` is a DataFrame for a model of a table, and (samples, bits) for parity."""
        columns = self.perceptron.columns(self.standardise(rows))
        outputs = self.perceptron.logits(self.weights[None], columns)[0]
        if self.classes is None:
            return outputs[0].double().numpy() * self.target_scaling[1] + self.target_scaling[0]
        chosen = outputs.argmax(0) if len(outputs) > 1 else (outputs[0] > 0).long()
        return np.asarray(self.classes)[chosen.numpy()]

    def save(self, path: Path) -> None:
        encoder = self.encoder.to_builtins() if self.encoder else None
        content = vars(self) | {"perceptron": asdict(self.perceptron), "encoder": encoder}
        storage.save_tensors(path, "evolved", content)

    @classmethod
    def load(cls, path: str | Path) -> EvolvedModel:
        saved = storage.load_tensors(Path(path), "evolved")
        perceptron = Perceptron(**saved["perceptron"])
        encoder = TableEncoder.from_builtins(saved["encoder"]) if saved["encoder"] else None
        plain = {name: saved[name] for name in ("weights", "scaling", "classes", "target_scaling")}
        return cls(perceptron, encoder=encoder, **plain)


@dataclass(frozen=True)
class Task:
    """An untrained `model`, and the standardised rows and targets to train it on."""

    model: EvolvedModel
    rows: Tensor
    targets: Tensor
    loss: str

    def problem(self, spread: float, device: torch.device) -> Problem:
        dtype = hardware.supported_float(self.rows.dtype, device)
        targets = self.targets.to(device, dtype if self.targets.is_floating_point() else None)
        objective = self.model.perceptron.objective(self.rows.to(device, dtype), targets, self.loss)
        return Problem(objective, self.model.weights.to(device, dtype), spread)

    def with_weights(self, weights: Tensor) -> EvolvedModel:
        return replace(self.model, weights=weights.cpu().to(self.rows.dtype))


def parity_task(bits: int, hidden: int) -> Task:
    """Odd parity of every pattern of `bits`. Three bits and three units are the paper's XOR."""
    rows = (torch.arange(2**bits)[:, None] >> torch.arange(bits) & 1).double()
    perceptron = Perceptron(bits, hidden, 1)
    weights = torch.zeros(perceptron.size, dtype=rows.dtype)
    model = EvolvedModel(perceptron, weights, torch.tensor([0.0, 1.0]), [0, 1])
    return Task(model, rows, rows.sum(1) % 2, "summed_squared_error")


def table_task(features: pd.DataFrame, target: pd.Series, classify: bool, hidden: int) -> Task:
    encoder = TableEncoder.fit(features)
    std, mean = torch.std_mean(torch.from_numpy(encoder.transform(features)), 0)
    if classify:
        indices, names = pd.factorize(target, sort=True)
        classes, scaling, targets = names.tolist(), (0.0, 1.0), torch.tensor(indices)
    else:
        classes, scaling = None, (float(target.mean()), float(target.std()))
        targets = torch.tensor(((target - scaling[0]) / scaling[1]).to_numpy(np.float32))
    perceptron = Perceptron(len(mean), hidden, len(classes) if classes else 1)
    model = EvolvedModel(
        perceptron,
        torch.zeros(perceptron.size),
        torch.stack([mean, std]),
        classes,
        scaling,
        encoder,
    )
    loss = "cross_entropy" if classify else "mean_squared_error"
    return Task(model, model.standardise(features), targets, loss)
