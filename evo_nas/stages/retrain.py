"""evo-nas retrain"""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from evo_nas import storage
from evo_nas.config.schema import RetrainConfig
from evo_nas.errors import InputError
from evo_nas.seeding import seeded_weights
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.latency import Latencies
from evo_nas.spaces.sizing import narrowed
from evo_nas.stages.fitting import PlannedRun, module_options
from evo_nas.stages.plan import Plan, obtain_plan
from evo_nas.stages.retrain_plan import plan_retraining
from evo_nas.stages.run_folder import command_line, open_run
from evo_nas.stages.session import Data, Session, open_session, with_data
from evo_nas.training.classifier import MODEL_FILE, ONNX_FILE, Classifier
from evo_nas.training.classifier_module import ClassifierModule
from evo_nas.training.evaluation import Evaluation, evaluate


@dataclass(frozen=True)
class RetrainResult:
    folder: Path
    classifier: Classifier
    metrics: dict[str, float]
    evaluation: Evaluation


def load_architecture(config: RetrainConfig) -> Architecture:
    if config.architecture is None:
        raise InputError("this command needs architecture=FILE, the architecture.json of a search")
    architecture = Architecture.load(Path(config.architecture).expanduser())
    sizes = {key: value for key, value in asdict(config.network).items() if value is not None}
    resized = architecture.resized(**sizes)
    return architecture if resized == architecture else replace(resized, limits={})


def fitted(
    architecture: Architecture, config: RetrainConfig, session: Session, latencies: Latencies
) -> Architecture:
    """For this data, and within these limits."""
    adapted = architecture.adapted_to(session.splits.train.shape, len(session.splits.classes))
    if not (limits := config.limits.given()):
        return adapted if adapted == architecture else replace(adapted, limits={})
    return replace(narrowed(adapted, limits, latencies), limits=limits)


def retrain_in(session: Session, config: RetrainConfig, given: Architecture) -> RetrainResult:
    splits = session.splits

    def make_plan() -> Plan:
        latencies = Latencies()
        plan = plan_retraining(config, session, fitted(given, config, session, latencies))
        return replace(plan, latencies=latencies.timings)

    with open_run("retrain", config, session.inner) as folder:
        plan = obtain_plan("retrain", config, folder, make_plan)
        config = plan.applied_to(config)
        architecture = fitted(given, config, session, Latencies(plan.latencies))
        if architecture.skeleton.channels != given.skeleton.channels:
            print(f"Narrowed to {architecture.skeleton.channels} channels, to keep the limits.")
        with seeded_weights(config.seed):
            module = ClassifierModule(architecture.build(), **module_options(config))
        structure = replace(architecture, limits={}).to_json()
        run = PlannedRun(session, folder, plan, {"architecture": structure})
        shown = {"validation/accuracy": "validation accuracy", "train/loss": "loss"}
        if config.train_on_validation:
            run.fit(config, module, splits.train.joined(splits.validation), shown=shown)
        else:
            run.fit(config, module, splits.train, splits.validation, shown=shown)

        classifier = Classifier(
            module.network.eval(), splits.classes, splits.pixel_range, splits.preparation
        )
        classifier.save(folder.path / MODEL_FILE)
        architecture.save(folder.path / "architecture.json")
        evaluation = evaluate(classifier, splits.test)
        module.network.cpu()
        if config.resume and (folder.path / ONNX_FILE).exists():
            # It is from before this run was lengthened. Imported late, as few runs need onnx.
            from evo_nas.stages.export import export_classifier

            export_classifier(classifier, folder.path)
        metrics = evaluation.metrics()
        if module.logger:
            module.logger.log_metrics({"test/accuracy": evaluation.accuracy}, plan.epochs)
            module.logger.finalize("success")
        if not config.train_on_validation:
            metrics["validation_accuracy"] = module.history[-1]["validation/accuracy"]
        metrics |= {**architecture.cost(), "seconds": run.seconds_spent}
        storage.write_json(folder.path / "metrics.json", metrics)
        run.finish()
    print(
        f"Test accuracy: {evaluation.accuracy:.2%} on {len(splits.test):,} images, with "
        f"{metrics['params']:,} parameters and {metrics['macs']:,} multiply-adds."
    )
    return RetrainResult(folder.path, classifier, metrics, evaluation)


def retrain(
    config: RetrainConfig, data: Data | None = None, *, started: float | None = None
) -> RetrainResult:
    config = with_data(config, data)
    architecture = load_architecture(config)
    with open_session(config, data, started) as session:
        result = retrain_in(session, config, architecture)
    export = command_line("export", {"model": result.folder})
    print(f"Model: {result.folder / MODEL_FILE}\nNext: {export}")
    return result
