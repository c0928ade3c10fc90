"""evo-nas export"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from onnx import ModelProto

from evo_nas import storage
from evo_nas.config import saved
from evo_nas.config.schema import ExportConfig
from evo_nas.errors import InputError, TrainingError
from evo_nas.spaces import runtime
from evo_nas.spaces.network import Network
from evo_nas.stages.run_folder import command_line
from evo_nas.training.classifier import ONNX_FILE, Classifier

_CHECKED_BATCHES = (1, 5)
# Of the largest logit. Folding BatchNorm into the weights changes the rounding.
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class ExportResult:
    """`difference` is the largest between the logits of torch and of onnxruntime."""

    path: Path
    difference: float
    latency_ms: float


def _checked_difference(model: ModelProto, network: Network) -> float:
    session, generator, largest = runtime.open_session(model), torch.Generator(), 0.0
    for size in _CHECKED_BATCHES:
        images = torch.rand(size, *network.skeleton.input_shape, generator=generator)
        with torch.no_grad():
            expected = network(images).numpy()
        difference = np.abs(session.run(None, {runtime.INPUT: images.numpy()})[0] - expected).max()
        if not difference <= _TOLERANCE * max(1, np.abs(expected).max()):
            raise TrainingError(
                f"onnxruntime and torch differ by {difference}; nothing was written"
            )
        largest = max(largest, float(difference))
    return largest


def export_classifier(classifier: Classifier, folder: Path) -> ExportResult:
    metadata = {
        "classes": json.dumps(classifier.classes, ensure_ascii=False),
        "resize": classifier.preparation.rule(),
        "pixel_range": json.dumps(classifier.pixel_range),
    }
    model, path = runtime.to_onnx(classifier.network, metadata), folder / ONNX_FILE
    difference = _checked_difference(model, classifier.network)
    with storage.replacing(path) as file:
        file.write(model.SerializeToString())
    return ExportResult(path, difference, round(runtime.latency_ms(model), 3))


def export(config: ExportConfig) -> ExportResult:
    saved.check(config)
    if config.model is None:
        raise InputError("export needs model=DIR, the folder of a retraining")
    source = Path(config.model).expanduser()
    beside = source if source.is_dir() else source.parent
    result = export_classifier(Classifier.load(source), Path(config.out or beside).expanduser())
    print(
        f"{result.path}: {result.latency_ms:g} ms an image in onnxruntime, "
        f"with logits within {result.difference:.0e} of torch's.\n"
        f"Next: {command_line('predict', {'model': source, 'input': 'PATH'})}"
    )
    return result
