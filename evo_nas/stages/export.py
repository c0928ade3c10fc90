"""evo-nas export"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from evo_nas import storage
from evo_nas.config import saved
from evo_nas.config.schema import ExportConfig
from evo_nas.errors import InputError, TrainingError
from evo_nas.stages.plugins import Plugins, resolved
from evo_nas.stages.run_folder import command_line, own_code
from evo_nas.training.classifier import MODEL_FILE, ONNX_FILE, Classifier, model_file

_CHECKED_BATCHES = (1, 5)
# Of the largest logit. Folding BatchNorm into the weights changes the rounding.
_TOLERANCE = 1e-3
# A busy moment must not condemn a model.
_SECONDS_FOR_A_SECOND_OPINION = 3.0


@dataclass(frozen=True)
class ExportResult:
    """`difference` is the largest between the logits of torch and of onnxruntime."""

    path: Path
    difference: float
    latency_ms: float


def _checked_difference(session: Any, classifier: Classifier) -> float:
    generator, largest = torch.Generator(), 0.0
    for size in _CHECKED_BATCHES:
        images = torch.rand(size, *classifier.input_shape, generator=generator)
        with torch.no_grad():
            expected = classifier.network(images).numpy()
        difference = np.abs(
            session.run(None, {session.get_inputs()[0].name: images.numpy()})[0] - expected
        ).max()
        if not difference <= _TOLERANCE * max(1, np.abs(expected).max()):
            raise TrainingError(
                f"onnxruntime and torch differ by {difference}; nothing was written"
            )
        largest = max(largest, float(difference))
    return largest


def export_classifier(
    classifier: Classifier, folder: Path, latency_limit: float | None = None
) -> ExportResult:
    """A model that is past the limit is not written."""
    # Imported late, as many runs need no onnx.
    from evo_nas.spaces import runtime

    metadata = {
        "classes": json.dumps(classifier.classes, ensure_ascii=False),
        "resize": classifier.rule(),
        "pixel_range": json.dumps(classifier.pixel_range),
    }
    if alarm := classifier.alarm:
        names = [classifier.classes[index] for index in alarm.classes]
        recall = {"target": alarm.target, "classes": names, "threshold": alarm.probability}
        metadata["recall"] = json.dumps(recall, ensure_ascii=False)
    model, path = (
        runtime.to_onnx(classifier.network, classifier.input_shape, metadata),
        folder / ONNX_FILE,
    )
    difference = _checked_difference(runtime.open_session(model), classifier)
    latency = runtime.latency_ms(model)
    if latency_limit and latency > latency_limit:
        latency = runtime.latency_ms(model, _SECONDS_FOR_A_SECOND_OPINION)
    if latency_limit and latency > latency_limit:
        path.unlink(missing_ok=True)
    else:
        with storage.replacing(path) as file:
            file.write(model.SerializeToString())
    return ExportResult(path, difference, round(latency, 4))


def _check_unused(source: Path, folder: Path) -> None:
    """Only the model.onnx that lies beside this very model.pt may be replaced."""
    beside = folder / MODEL_FILE
    if beside.exists() and beside.read_bytes() == source.read_bytes():
        return
    for path in (beside, folder / ONNX_FILE):
        if path.exists():
            raise InputError(f"{path} may be of another model: choose another out=")


def export(config: ExportConfig, plugins: Plugins | None = None) -> ExportResult:
    saved.check(config)
    if config.model is None:
        raise InputError("export needs model=DIR, the folder of a retraining")
    source = Path(config.model).expanduser()
    classifier = Classifier.load(source, resolved(config, plugins).space)
    file = model_file(source)
    _check_unused(file, folder := Path(config.out or file.parent).expanduser())
    result = export_classifier(classifier, folder)
    print(
        f"{result.path}: {result.latency_ms:g} ms an image in onnxruntime, "
        f"with logits within {result.difference:.0e} of torch's.\n"
        f"Next: {command_line('predict', {'model': source, 'input': 'PATH', **own_code(config)})}"
    )
    return result
