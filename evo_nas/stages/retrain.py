"""evo-nas retrain"""

from copy import replace
from dataclasses import dataclass
from pathlib import Path

from evo_nas import storage
from evo_nas.config.fields import seconds_in
from evo_nas.config.schema import LimitsConfig, ResizeConfig, RetrainConfig, TrainingConfig
from evo_nas.data.images import ImageSet, Splits
from evo_nas.planning.plan import Plan
from evo_nas.planning.retraining import plan_retraining
from evo_nas.planning.sizing import faster_than
from evo_nas.seeding import seeded_weights
from evo_nas.spaces.architecture import Architecture
from evo_nas.stages.export import export_classifier
from evo_nas.stages.fitting import PlannedRun, module_options
from evo_nas.stages.found import GIVEN_FILE, fitted, starting_point
from evo_nas.stages.inner import inner_config
from evo_nas.stages.plans import filled, obtain_plan
from evo_nas.stages.plugins import Plugins, resolved
from evo_nas.stages.run_folder import command_line, open_run, own_code
from evo_nas.stages.session import Data, Session, open_session
from evo_nas.training.classifier import MODEL_FILE, ONNX_FILE, Classifier
from evo_nas.training.classifier_module import ClassifierModule
from evo_nas.training.evaluation import Evaluation, evaluate

ARCHITECTURE_FILE = "architecture.json"


@dataclass(frozen=True)
class RetrainResult:
    folder: Path
    classifier: Classifier
    metrics: dict[str, float]
    evaluation: Evaluation


def _sets(splits: Splits, train_on_validation: bool) -> tuple[ImageSet, ImageSet | None]:
    if train_on_validation:
        return splits.train.joined(splits.validation), None
    return splits.train, splits.validation


def plan_for(
    config: TrainingConfig, session: Session, architecture: Architecture, exported: bool = False
) -> Plan:
    train, validation = _sets(session.splits, vars(config)["train_on_validation"])
    plan = plan_retraining(
        session.machine(config),
        architecture,
        trained=len(train),
        validated=len(validation or ()),
        tested=len(session.splits.test),
        exported=exported,
        budget=seconds_in(config.budget),
        max_epochs=config.trainer.max_epochs,
        most_steps=config.trainer.limit_train_batches,
    )
    return replace(plan, settings=plan.settings | config.limits.as_settings())


def _train(config: RetrainConfig, run: PlannedRun, architecture: Architecture) -> RetrainResult:
    splits, folder = run.session.splits, run.folder.path
    with seeded_weights(config.seed):
        network = architecture.start(splits.train)
    module = ClassifierModule(network, **module_options(config, run.session))
    shown = {"validation/accuracy": "validation accuracy", "train/loss": "loss"}
    run.fit(config, module, *_sets(splits, config.train_on_validation), shown=shown)

    classifier = Classifier(
        module.network.eval(), splits.classes, splits.pixel_range, splits.preparation
    )
    classifier.save(folder / MODEL_FILE)
    architecture.save(folder / ARCHITECTURE_FILE)
    evaluation = evaluate(classifier, splits.test)
    module.network.cpu()
    run.log({"test/accuracy": evaluation.accuracy})
    metrics = evaluation.metrics()
    if not config.train_on_validation:
        metrics["validation_accuracy"] = module.history[-1]["validation/accuracy"]
    return RetrainResult(folder, classifier, metrics | architecture.cost(), evaluation)


def _train_a_faster_one(
    config: RetrainConfig, run: PlannedRun, slow: Architecture, latency: float, limit: float
) -> RetrainResult:
    """In a folder of its own, by the same plan. Its files then take the place of the slow one's."""
    print(f"The exported model takes {latency:g} ms, not {limit:g}. Training a faster one.")
    outer, kept = run.folder.path, run.folder.path / "faster" / GIVEN_FILE
    faster = (
        Architecture.load(kept, slow.space) if kept.exists() else faster_than(slow, limit / latency)
    )
    unset = {
        "architecture": None,
        "budget": None,
        "limits": LimitsConfig(),
        "network": ResizeConfig(),
    }
    stage = inner_config(RetrainConfig, config, kept.parent, plan=str(outer), **unset)
    result = retrain_in(
        run.session.inner_stage(), stage, replace(faster, origin=slow.origin), limit
    )
    for name in (MODEL_FILE, ONNX_FILE, ARCHITECTURE_FILE):
        storage.copy_file(result.folder / name, outer / name)
    return replace(result, folder=outer)


def retrain_in(
    session: Session, config: RetrainConfig, given: Architecture, latency_limit: float | None = None
) -> RetrainResult:
    """`latency_limit` is one that `given` was chosen under. The exported file must keep it."""

    def make_plan() -> Plan:
        timings: dict[str, float] = {}
        exported = bool(latency_limit or config.limits.latency_ms)
        plan = plan_for(config, session, fitted(given, config, session, timings), exported)
        return replace(plan, latencies=timings)

    with open_run("retrain", config, session.inner) as folder:
        plan = obtain_plan("retrain", config, folder, session.splits.identity(), make_plan)
        config = filled(config, plan)
        architecture = fitted(given, config, session, plan.latencies)
        if architecture.layout != given.layout and config.limits.given():
            print(f"To keep the limits, it has {architecture.layout.describe()}.")
        if config.architecture is None and not config.resume:
            given.save(folder.path / GIVEN_FILE)
        structure = replace(architecture, limits={}).to_json()
        run = PlannedRun(session, folder, plan, {"architecture": structure})
        result, limit = _train(config, run, architecture), config.limits.latency_ms or latency_limit
        # One that is there already is from before this run was lengthened.
        if limit or (config.resume and (folder.path / ONNX_FILE).exists()):
            latency = export_classifier(result.classifier, folder.path, limit).latency_ms
            result = replace(result, metrics=result.metrics | {"latency_ms": latency})
            if limit and latency > limit:
                result = _train_a_faster_one(config, run, architecture, latency, limit)
        metrics = run.finish(config, result.metrics)
    print(
        f"Test accuracy: {result.evaluation.accuracy:.2%} on {len(session.splits.test):,} images, "
        f"with {metrics['params']:,} parameters and {metrics['macs']:,} multiply-adds."
    )
    return replace(result, metrics=metrics)


def retrain(
    config: RetrainConfig,
    data: Data | None = None,
    *,
    started: float | None = None,
    plugins: Plugins | None = None,
    architecture: Architecture | None = None,
) -> RetrainResult:
    plugins = resolved(config, plugins)
    config, data, architecture = starting_point(config, data, plugins, architecture)
    with open_session(config, data, started, plugins, architecture.space) as session:
        result = retrain_in(session, config, architecture)
    export = command_line("export", {"model": result.folder, **own_code(config)})
    print(f"Model: {result.folder / MODEL_FILE}\nNext: {export}")
    return result
