"""evo-nas retrain"""

import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from evo_nas import storage
from evo_nas.config import saved
from evo_nas.config.schema import RetrainConfig
from evo_nas.data.datamodule import OrderedBatches
from evo_nas.errors import InputError
from evo_nas.seeding import seeded_weights
from evo_nas.spaces.architecture import Architecture
from evo_nas.stages import fitting
from evo_nas.stages.run_folder import open_run
from evo_nas.training.classifier import Classifier, ClassifierModule


@dataclass(frozen=True)
class RetrainResult:
    folder: Path
    classifier: Classifier
    metrics: dict[str, float]


def _load_architecture(config: RetrainConfig) -> Architecture:
    if config.architecture is None:
        raise InputError("retrain needs architecture=FILE, the architecture.json of a search")
    architecture = Architecture.load(Path(config.architecture).expanduser())
    resized = {key: value for key, value in asdict(config.network).items() if value is not None}
    return replace(architecture, skeleton=replace(architecture.skeleton, **resized))


@fitting.quiet_lightning()
def retrain(config: RetrainConfig) -> RetrainResult:
    started = time.perf_counter()
    saved.check(config)
    architecture = _load_architecture(config)
    splits = fitting.load_splits(config.data)
    architecture = architecture.adapted_to(splits.train.shape, len(splits.classes))
    if config.train_on_validation:
        datamodule = fitting.make_datamodule(config, splits.train.joined(splits.validation))
    else:
        datamodule = fitting.make_datamodule(config, splits.train, splits.validation)

    with open_run("retrain", config) as folder:
        with seeded_weights(config.seed):
            module = ClassifierModule(architecture.build(), **fitting.module_options(config))
        trainer = fitting.fit(
            config,
            folder,
            module,
            datamodule,
            splits,
            inputs={"architecture": architecture.to_json()},
            shown={"validation/accuracy": "validation accuracy", "train/loss": "loss"},
        )
        classifier = Classifier(module.network.eval(), splits.classes, splits.pixel_range)
        classifier.save(folder.path / "model.pt")
        architecture.save(folder.path / "architecture.json")

        batches = OrderedBatches(splits.test, datamodule.batch_size, trainer.strategy.root_device)
        trainer.test(module, dataloaders=batches, verbose=False)
        metrics = {"test_accuracy": module.test_accuracy, "test_images": len(splits.test)}
        if not config.train_on_validation:
            metrics["validation_accuracy"] = module.history[-1]["validation/accuracy"]
        metrics |= {**architecture.cost(), "seconds": round(time.perf_counter() - started, 1)}
        storage.write_json(folder.path / "metrics.json", metrics)
    print(
        f"Test accuracy: {module.test_accuracy:.2%} on {len(splits.test):,} images, with "
        f"{metrics['params']:,} parameters and {metrics['macs']:,} multiply-adds.\n"
        f"Model: {folder.path / 'model.pt'}\n"
        f"Next: {folder.watch_command}"
    )
    return RetrainResult(folder.path, classifier, metrics)
