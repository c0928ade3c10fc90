"""evo-nas retrain"""

from copy import replace
from dataclasses import dataclass
from pathlib import Path

from evo_nas import storage
from evo_nas.config.fields import seconds_in
from evo_nas.config.schema import LimitsConfig, ResizeConfig, RetrainConfig, TrainingConfig
from evo_nas.data.images import ImageSet, Splits
from evo_nas.errors import InputError
from evo_nas.planning.plan import Plan
from evo_nas.planning.retraining import plan_retraining
from evo_nas.planning.sizing import faster_than
from evo_nas.report.page import REPORT_FILE, write_training_report
from evo_nas.report.summary import summary
from evo_nas.seeding import seeded_weights
from evo_nas.spaces.architecture import Architecture
from evo_nas.stages.export import export_classifier
from evo_nas.stages.fitting import PlannedRun, module_options
from evo_nas.stages.found import GIVEN_FILE, fitted, starting_point
from evo_nas.stages.going_on import PREVIOUS_FILE, at_its_size, inherit, previous_model, unseen_by
from evo_nas.stages.handover import wanted_recall
from evo_nas.stages.inner import inner_config
from evo_nas.stages.plans import filled, obtain_plan
from evo_nas.stages.plugins import Plugins, resolved
from evo_nas.stages.run_folder import command_line, open_run, own_code
from evo_nas.stages.session import Data, Session, open_session
from evo_nas.training.classifier import MODEL_FILE, ONNX_FILE, Classifier, model_file
from evo_nas.training.classifier_module import ClassifierModule
from evo_nas.training.evaluation import Evaluation, evaluate
from evo_nas.training.finishing import MOST_ANCHORS, finished

ARCHITECTURE_FILE = "architecture.json"
REPORT_SECONDS = 1.5
_SHARE_OF_EPOCHS_TO_GO_ON = 1 / 3


@dataclass(frozen=True)
class RetrainResult:
    folder: Path
    classifier: Classifier
    metrics: dict[str, float]
    evaluation: Evaluation


def _sets(splits: Splits, train_on_validation: bool) -> tuple[ImageSet, ImageSet | None]:
    if train_on_validation:
        return splits.train.joined(splits.validation), None
    return splits.train, splits.validation or None


def images_scored(splits: Splits) -> int:
    """Once training is over."""
    return len(splits.test) + len(splits.validation) + min(len(splits.train), MOST_ANCHORS)


def plan_for(
    config: TrainingConfig, session: Session, architecture: Architecture, exported: bool = False
) -> Plan:
    splits, budget = session.splits, seconds_in(config.budget)
    train, validation = _sets(splits, vars(config)["train_on_validation"])
    plan = plan_retraining(
        session.machine(config),
        architecture,
        trained=len(train),
        validated=len(validation or ()),
        tested=images_scored(splits),
        exported=exported,
        budget=budget,
        max_epochs=config.trainer.max_epochs,
        most_steps=config.trainer.limit_train_batches,
    )
    if not session.inner:
        plan.closing_seconds += REPORT_SECONDS
    if vars(config).get("model") and not (budget or config.trainer.max_epochs):
        plan = plan.with_epochs(max(1, round(_SHARE_OF_EPOCHS_TO_GO_ON * plan.epochs)))
    return replace(plan, settings=plan.settings | config.limits.as_settings())


def tested(classifier: Classifier, splits: Splits) -> Evaluation:
    return evaluate(classifier, splits.test, splits.groups_of(splits.test))


def _train(
    config: RetrainConfig, run: PlannedRun, architecture: Architecture, previous: Classifier | None
) -> RetrainResult:
    splits, folder = run.session.splits, run.folder.path
    recall, (train, held) = wanted_recall(config, splits), _sets(splits, config.train_on_validation)
    with seeded_weights(config.seed):
        network = architecture.build() if previous else architecture.start(splits.train)
    if previous:
        inherit(network, splits.classes, previous)
        previous.save(folder / PREVIOUS_FILE)
    module = ClassifierModule(network, **module_options(config, run.session))
    shown = {"validation/accuracy": "validation accuracy", "train/loss": "loss"}
    run.fit(config, module, train, held, shown=shown)

    classifier = finished(module.network, splits, held, recall, previous, run.session.balanced)
    classifier.save(folder / MODEL_FILE)
    architecture.save(folder / ARCHITECTURE_FILE)
    evaluation = tested(classifier, splits)
    module.network.cpu()
    run.log({"test/accuracy": evaluation.accuracy.value})
    metrics = evaluation.metrics()
    if held:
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
    session: Session,
    config: RetrainConfig,
    given: Architecture,
    latency_limit: float | None = None,
    previous: Classifier | None = None,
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
            print(f"To keep the limits, it has {architecture.summary()}.")
        if not (config.architecture or config.resume or previous):
            given.save(folder.path / GIVEN_FILE)
        structure = replace(architecture, limits={}).to_json()
        run = PlannedRun(session, folder, plan, {"architecture": structure})
        result, limit = (
            _train(config, run, architecture, previous),
            config.limits.latency_ms or latency_limit,
        )
        # One that is there already is from before this run was lengthened.
        if limit or (config.resume and (folder.path / ONNX_FILE).exists()):
            latency = export_classifier(result.classifier, folder.path, limit).latency_ms
            result = replace(result, metrics=result.metrics | {"latency_ms": latency})
            if limit and latency > limit:
                result = _train_a_faster_one(config, run, architecture, latency, limit)
        if not session.inner:
            figures = result.metrics | {"seconds": run.seconds_spent}
            shipped = Architecture.load(folder.path / ARCHITECTURE_FILE, given.space)
            write_training_report(
                folder.path,
                shipped,
                session.splits,
                result.evaluation,
                figures,
                config.report.photos,
            )
        metrics = run.finish(config, result.metrics)
    cost = f"{metrics['params']:,} parameters and {metrics['macs']:,} multiply-adds."
    if session.inner:
        name = "balanced accuracy" if result.evaluation.uneven else "accuracy"
        print(f"Test {name}: {metrics['test_' + name.replace(' ', '_')]:.2%}, with {cost}")
    else:
        print(f"{summary(result.evaluation)}\nIt has {cost}")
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
    previous = previous_model(config, plugins.space) if config.model else None
    if previous and architecture:
        raise InputError("give an architecture or a model, not both")
    if previous:
        architecture = replace(previous.architecture, origin=model_file(str(config.model)))
    config, data, architecture = starting_point(config, data, plugins, architecture)
    config = at_its_size(config, previous) if previous else config
    with open_session(config, data, started, plugins, architecture.space) as session:
        session = unseen_by(previous, session, config) if previous else session
        result = retrain_in(session, config, architecture, previous=previous)
    export = command_line("export", {"model": result.folder, **own_code(config)})
    print(f"Model: {result.folder / MODEL_FILE}\nReport: {result.folder / REPORT_FILE}")
    print(f"Next: {export}")
    return result
