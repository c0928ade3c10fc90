"""evo-nas evaluate"""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from evo_nas import hardware, storage
from evo_nas.config import saved
from evo_nas.config.schema import IN_MEMORY, EvaluateConfig, SourceConfig
from evo_nas.data.arrays import list_to_score
from evo_nas.data.fingerprints import of_images
from evo_nas.data.folder.decode import require_picture_shape
from evo_nas.data.folder.scan import shown
from evo_nas.data.folder.source import list_folder
from evo_nas.data.listing import Listing
from evo_nas.data.sources import InMemory, read_in_memory, read_source
from evo_nas.deploy.seen import Seen
from evo_nas.errors import InputError, counted, printable, suggestion
from evo_nas.report.page import NO_RECORD, REPORT_FILE, Mistakes, write_evaluation_report
from evo_nas.report.summary import summary
from evo_nas.stages.images import LABELLING, folder_of, labelling_of
from evo_nas.stages.plugins import Plugins, resolved
from evo_nas.stages.predictions import as_table, claimed, write_predictions
from evo_nas.stages.run_folder import new_folder
from evo_nas.stages.session import Data
from evo_nas.training.classifier import Classifier
from evo_nas.training.evaluation import Evaluation, batches_for

_FOR_TRAINING = ("test_fraction", "split_seed", "version", "size")


@dataclass(frozen=True)
class EvaluateResult:
    """`table` is predictions.csv, which also has the images that the figures leave out."""

    folder: Path
    metrics: dict[str, float]
    table: pd.DataFrame
    evaluation: Evaluation


def _listing(config: EvaluateConfig, data: InMemory | None, classifier: Classifier) -> Listing:
    source, (channels, height, width) = config.data, classifier.stored_shape
    unused = (*_FOR_TRAINING, *(() if source.name == "folder" else LABELLING))
    if given := [key for key in unused if getattr(source, key) != getattr(SourceConfig, key)]:
        raise InputError(f"evaluate has no use for data.{given[0]} with data={source.name}")
    if source.name == "folder":
        require_picture_shape(classifier.input_shape)
        return list_folder(
            replace(folder_of(source, config.progress), size=(height, width)),
            labelling_of(source),
            supervised=False,
            near_copies=source.near_copies,
            recipe=(channels, classifier.preparation),
            scoring=True,
        )
    if data is None:
        arrays = read_source(source.name, source.path, training=False)
    else:
        arrays = read_in_memory(data, training=False)
    return list_to_score(
        arrays, classifier.array_shapes, classifier.pixel_range, source.near_copies
    )


def _labels(listing: Listing, classes: list[str]) -> np.ndarray:
    """By the model's numbers, or -1."""
    if not listing.classes:
        raise InputError(
            "no image has a label: put them in a folder a class, or add data.labels=FILE"
        )
    index_of = {name: index for index, name in enumerate(classes)}
    if unknown := [name for name in listing.classes if name not in index_of]:
        hint = suggestion(unknown[0], classes) or f"; it has {', '.join(classes[:10])}"
        raise InputError(printable(f"the model has no class {', '.join(unknown[:10])}{hint}"))
    if unlabelled := int((listing.labels < 0).sum()):
        print(f"Leaving out {counted(unlabelled, 'image')} with no label.")
    return np.array([*map(index_of.get, listing.classes), -1])[listing.labels]


def _seen(classifier: Classifier, listing: Listing, near: bool) -> np.ndarray:
    if not (classifier.seen and classifier.seen.whole):
        print(NO_RECORD)
    if classifier.seen is None:
        return np.zeros(len(listing.labels), bool)
    prints = listing.fingerprints
    if prints is None:
        prints = np.concatenate([of_images(chunk.numpy()) for chunk in listing.images.chunks()])
    new = Seen.of(prints, listing.groups, [*listing.classes, ""], listing.labels)
    seen = classifier.seen.holds(new, near)
    if (seen | (listing.labels < 0)).all():
        raise InputError("the model has seen all these images, or copies of them: give it new ones")
    if count := int(seen.sum()):
        print(f"Leaving out {counted(count, 'image')} that the model has seen, or copies of those.")
    return seen


def evaluate(
    config: EvaluateConfig, data: Data | None = None, plugins: Plugins | None = None
) -> EvaluateResult:
    if isinstance(data, str | os.PathLike):
        name = "folder" if Path(data).expanduser().is_dir() else "npz"
        config, data = replace(config, data=replace(config.data, name=name, path=str(data))), None
    elif data is not None:
        config = replace(config, data=replace(config.data, name=IN_MEMORY, path=None))
    saved.check(config)
    if config.model is None:
        raise InputError("evaluate needs model=DIR, the folder of a retraining")
    classifier = Classifier.load(config.model, resolved(config, plugins).space)
    classifier.network.to(hardware.choose_device(config.device))
    with claimed(config.out, ("metrics.json", REPORT_FILE)):
        listing = _listing(config, data, classifier)
        labels = _labels(listing, classifier.classes)
        seen = _seen(classifier, listing, config.data.near_copies)
        answers = classifier.predict(batches_for(classifier, listing.images), config.probabilities)
        rows = torch.from_numpy(np.flatnonzero(~seen & (labels >= 0)))
        evaluation = Evaluation(
            classifier,
            torch.from_numpy(labels)[rows],
            listing.groups[rows.numpy()],
            answers.of(rows),
        )
        metrics = evaluation.metrics("")
        if classifier.seen:
            metrics["seen_images"] = int(seen.sum())
        names = listing.names or [str(row) for row in range(len(labels))]
        truth = np.array([*classifier.classes, None], object)[labels]
        table = as_table(
            names, classifier.classes, answers, true_label=truth, seen=classifier.seen and seen
        )
        folder = Path(config.out).expanduser() if config.out else new_folder("evaluate")
        photos = Mistakes(listing.images.subset(rows), lambda index: names[int(rows[index])])
        write_evaluation_report(
            folder, evaluation, metrics, photos if config.report.photos else None
        )
        storage.write_json(folder / "metrics.json", metrics)
        write_predictions(folder, table)
    print(f"{summary(evaluation, '')}\nReport: {shown(folder / REPORT_FILE)}")
    return EvaluateResult(folder, metrics, table, evaluation)
