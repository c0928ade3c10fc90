"""A trained network, and the model.pt that holds it."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from evo_nas import migrations, storage
from evo_nas.data.preparation import Preparation
from evo_nas.deploy.familiarity import Familiarity, Views, views
from evo_nas.deploy.recall import Alarm
from evo_nas.deploy.seen import Seen
from evo_nas.errors import InputError
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.network import Network
from evo_nas.spaces.space import Shape, Space

MODEL_FILE, ONNX_FILE = "model.pt", "model.onnx"
PREDICTION_BATCH = 64


def model_file(path: str | Path) -> Path:
    path = Path(path).expanduser()
    return path / MODEL_FILE if path.is_dir() else path


@dataclass(frozen=True)
class Answers:
    """A row an image. What the model cannot tell, or was not asked for, is None."""

    predicted: Tensor
    confidences: Tensor
    unfamiliar: Tensor | None = None
    flagged: Tensor | None = None
    probabilities: Tensor | None = None

    def of(self, rows: Tensor) -> Answers:
        return Answers(**{key: each[rows] for key, each in vars(self).items() if each is not None})


@dataclass(frozen=True)
class Classifier:
    """`network` takes images scaled so that `pixel_range` becomes [0, 1].

    Its last layer has been divided by `temperature` already. That is None if it is not calibrated.
    """

    network: Network = field(repr=False)
    classes: list[str]
    pixel_range: tuple[float, float]
    preparation: Preparation = field(default_factory=Preparation)
    temperature: float | None = None
    alarm: Alarm | None = None
    familiarity: Familiarity | None = field(default=None, repr=False)
    seen: Seen | None = field(default=None, repr=False)

    @property
    def input_shape(self) -> Shape:
        return self.architecture.input_shape

    @property
    def stored_shape(self) -> Shape:
        """Training images were reduced to it first. Others must be too, or they are sharper."""
        return self.network.layout.input_shape

    @property
    def array_shapes(self) -> list[Shape]:
        return [self.stored_shape, self.input_shape]

    def rule(self) -> str:
        return self.preparation.rule(self.stored_shape, self.input_shape)

    def snippet(self) -> str:
        return self.preparation.snippet(self.stored_shape, self.input_shape)

    @property
    def architecture(self) -> Architecture:
        return Architecture(self.network.space, self.network.genotype, self.network.layout)

    @torch.no_grad()
    def outputs(self, batches: Iterable[Tensor]) -> Iterator[tuple[Tensor, Views]]:
        """The logits of each (N, C, H, W) batch, and what its familiarity is judged by."""
        features: list[Tensor] = []
        with self.network.classifier.register_forward_pre_hook(lambda _, x: features.append(x[0])):
            for images in batches:
                logits = self.network(images := images.to(self.network.mean.device))
                yield logits.float().cpu(), views(images, features.pop())

    def predict(self, batches: Iterable[Tensor], probabilities: bool = False) -> Answers:
        # Python's own numbers, as small tensors that stay would pin the memory of large ones.
        predicted, confidences, unfamiliar, flagged = [], [], [], []
        shares = [np.empty((0, len(self.classes)), np.float32)]
        for logits, seen_as in self.outputs(batches):
            predicted += logits.argmax(1).tolist()
            confidences += logits.softmax(1).amax(1).tolist()
            unfamiliar += self.familiarity.refuses(seen_as).tolist() if self.familiarity else []
            flagged += self.alarm.flags(logits).tolist() if self.alarm else []
            shares += [logits.softmax(1).numpy().copy()] if probabilities else []
        return Answers(
            torch.tensor(predicted, dtype=torch.long),
            torch.tensor(confidences),
            torch.tensor(unfamiliar, dtype=torch.bool) if self.familiarity else None,
            torch.tensor(flagged, dtype=torch.bool) if self.alarm else None,
            torch.from_numpy(np.concatenate(shares)) if probabilities else None,
        )

    def save(self, path: Path) -> None:
        content = {
            "architecture": self.architecture.to_json(),
            "state_dict": {name: value.cpu() for name, value in self.network.state_dict().items()},
            "classes": self.classes,
            "pixel_range": self.pixel_range,
            "preparation": asdict(self.preparation),
            "temperature": self.temperature,
            "alarm": self.alarm and vars(self.alarm),
            "familiarity": self.familiarity and self.familiarity.to_stored(),
            "seen": self.seen and vars(self.seen),
        }
        storage.save_tensors(path, "classifier", content)

    @classmethod
    def load(cls, path: str | Path, space: Space | None = None) -> Classifier:
        """`path` is a model.pt, or the folder that holds one. `space` is for one of your own."""
        if (path := model_file(path)).suffix == ".onnx":
            raise InputError(f"{path} is for onnxruntime: give the run's folder, or its model.pt")
        content = storage.load_tensors(path, "classifier")
        network = Architecture.from_json(content["architecture"], space).build()
        network.load_state_dict(migrations.upgraded_weights(content, network.state_dict()))
        alarm, familiarity, seen = map(content.get, ("alarm", "familiarity", "seen"))
        return cls(
            network.eval(),
            content["classes"],
            content["pixel_range"],
            Preparation(**content.get("preparation", {})),
            content.get("temperature"),
            Alarm(**alarm) if alarm else None,
            Familiarity.from_stored(familiarity) if familiarity else None,
            Seen(**seen) if seen else None,
        )
