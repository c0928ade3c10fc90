"""The final network's LightningModule, and the model.pt that it ends in."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torchmetrics.classification import MulticlassAccuracy

from evo_nas import storage
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.genotype import Genotype
from evo_nas.spaces.network import Network
from evo_nas.training.module import TrainingModule

_NORM_MOMENTUM = 0.1


class ClassifierModule(TrainingModule):
    def __init__(self, network: Network, **options: Any) -> None:
        super().__init__(network, **options)
        self.accuracy = MulticlassAccuracy(
            network.skeleton.classes, average="micro", validate_args=False
        )

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Running statistics begin as a plain mean. Otherwise their initial values would linger,
        # and spoil the predictions of a network trained for few steps on a small data set.
        if self.global_step * _NORM_MOMENTUM < 1:
            for module in self.network.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.momentum = 1 / (self.global_step + 1)

    def validation_step(self, batch: tuple[Tensor, Tensor], batch_index: int) -> None:
        images, labels = batch
        self.accuracy.update(self.network(images).argmax(1), labels)

    test_step = validation_step

    def _take_accuracy(self) -> float:
        accuracy = self.accuracy.compute().item()
        self.accuracy.reset()
        return round(accuracy, 6)

    def on_validation_epoch_end(self) -> None:
        accuracy = self._take_accuracy()
        if not self.trainer.sanity_checking:
            self.history[-1]["validation/accuracy"] = accuracy

    def on_test_epoch_end(self) -> None:
        self.test_accuracy = self._take_accuracy()
        if self.logger:
            self.logger.log_metrics({"test/accuracy": self.test_accuracy}, len(self.history))


@dataclass(frozen=True)
class Classifier:
    """`network` takes images scaled so that `pixel_range` becomes [0, 1]."""

    network: Network
    classes: list[str]
    pixel_range: tuple[float, float]

    def save(self, path: Path) -> None:
        assert isinstance(self.network.held, Genotype)
        content = {
            "architecture": Architecture(self.network.held, self.network.skeleton).to_json(),
            "state_dict": {name: value.cpu() for name, value in self.network.state_dict().items()},
            "classes": self.classes,
            "pixel_range": self.pixel_range,
        }
        storage.save_tensors(path, "classifier", content)

    @classmethod
    def load(cls, path: str | Path) -> "Classifier":
        content = storage.load_tensors(Path(path), "classifier")
        network = Architecture.from_json(content["architecture"]).build()
        network.load_state_dict(content["state_dict"])
        return cls(network.eval(), content["classes"], content["pixel_range"])
