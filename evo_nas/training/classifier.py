"""A trained network, and the model.pt that holds it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from evo_nas import migrations, storage
from evo_nas.data.preparation import Preparation
from evo_nas.errors import InputError
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.network import Network
from evo_nas.spaces.space import Shape, Space

MODEL_FILE, ONNX_FILE = "model.pt", "model.onnx"
PREDICTION_BATCH = 64


@dataclass(frozen=True)
class Classifier:
    """`network` takes images scaled so that `pixel_range` becomes [0, 1]."""

    network: Network = field(repr=False)
    classes: list[str]
    pixel_range: tuple[float, float]
    preparation: Preparation = field(default_factory=Preparation)

    @property
    def input_shape(self) -> Shape:
        return self.architecture.input_shape

    @property
    def architecture(self) -> Architecture:
        return Architecture(self.network.space, self.network.genotype, self.network.layout)

    @torch.no_grad()
    def predict(self, batches: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
        """For each image of (N, C, H, W) batches: its likeliest class, and that probability."""
        device = self.network.mean.device
        best = [self.network(images.to(device)).float().softmax(1).max(1) for images in batches]
        if not best:
            return torch.empty(0, dtype=torch.long), torch.empty(0)
        confidences, classes = (torch.cat(parts).cpu() for parts in zip(*best, strict=True))
        return classes, confidences

    def save(self, path: Path) -> None:
        content = {
            "architecture": self.architecture.to_json(),
            "state_dict": {name: value.cpu() for name, value in self.network.state_dict().items()},
            "classes": self.classes,
            "pixel_range": self.pixel_range,
            "preparation": asdict(self.preparation),
        }
        storage.save_tensors(path, "classifier", content)

    @classmethod
    def load(cls, path: str | Path, space: Space | None = None) -> Classifier:
        """`path` is a model.pt, or the folder that holds one. `space` is for one of your own."""
        path = Path(path).expanduser()
        if path.suffix == ".onnx" and not path.is_dir():
            raise InputError(f"{path} is for onnxruntime: give the run's folder, or its model.pt")
        content = storage.load_tensors(path / MODEL_FILE if path.is_dir() else path, "classifier")
        network = Architecture.from_json(content["architecture"], space).build()
        network.load_state_dict(migrations.upgraded_weights(content, network.state_dict()))
        preparation = Preparation(**content.get("preparation", {}))
        return cls(network.eval(), content["classes"], content["pixel_range"], preparation)
