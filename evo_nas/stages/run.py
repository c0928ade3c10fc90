"""evo-nas run"""

from copy import replace
from dataclasses import dataclass
from pathlib import Path

from evo_nas import storage
from evo_nas.config import saved
from evo_nas.config.fields import seconds_in
from evo_nas.config.schema import (
    LimitsConfig,
    PipelineConfig,
    ResizeConfig,
    RetrainConfig,
    SearchConfig,
)
from evo_nas.planning.plan import as_duration, in_words, read_plan
from evo_nas.planning.retraining import export_seconds
from evo_nas.planning.search import typical_network
from evo_nas.report.page import REPORT_FILE, write_training_report
from evo_nas.report.summary import summary
from evo_nas.spaces.architecture import Architecture
from evo_nas.stages.export import export_classifier
from evo_nas.stages.handover import wanted_recall
from evo_nas.stages.inner import inner_config, is_finished, seconds_spent
from evo_nas.stages.plans import record_stages
from evo_nas.stages.plugins import Plugins, resolved
from evo_nas.stages.retrain import ARCHITECTURE_FILE, REPORT_SECONDS, plan_for, retrain_in, tested
from evo_nas.stages.run_folder import command_line, open_run, own_code
from evo_nas.stages.search import final_candidates, search_in
from evo_nas.stages.session import Data, Session, open_session, with_data
from evo_nas.training.classifier import MODEL_FILE, ONNX_FILE, Classifier
from evo_nas.training.evaluation import Evaluation

_SHARED = ("params", "macs")


@dataclass(frozen=True)
class RunResult:
    folder: Path
    classifier: Classifier
    metrics: dict[str, float]


def _search(config: PipelineConfig, session: Session, folder: Path) -> Session:
    """Returns the session for retraining, with the time that the search has not counted."""
    own, budget, left = config.search, seconds_in(config.budget), None
    if budget:
        left = (
            1 - (own.share or session.space.tactics.search_shares[bool(config.limits.given())])
        ) * (budget - session.elapsed)
        budget -= left
    trainer = replace(
        config.trainer,
        max_epochs=own.max_epochs or config.trainer.max_epochs,
        limit_train_batches=config.trainer.limit_train_batches or own.limit_train_batches,
    )
    stage = inner_config(
        SearchConfig,
        config,
        folder,
        trainer=trainer,
        recipe=own.recipe,
        budget=as_duration(budget) if budget else None,
    )
    # More epochs are for the retraining, which another winner would make void.
    if is_finished("search", stage, whatever_the_epochs=True):
        return session.inner_stage(from_now=False)
    if not (budget or config.plan or config.resume or config.trainer.max_epochs):
        typical = typical_network(final_candidates(stage, session))
        seconds = plan_for(config, session, typical).expected_seconds()
        print(f"After the search, retraining is expected to take about {in_words(seconds)}.")
    print("\nSearching")
    search_in(session.inner_stage(from_now=False), stage, left, may_shorten=not own.share)
    return session.inner_stage()


def _retrain(
    config: PipelineConfig, session: Session, folder: Path, searched: Path
) -> tuple[Classifier, Evaluation]:
    budget, file = seconds_in(config.budget), searched / ARCHITECTURE_FILE
    winner = Architecture.load(file, session.plugins.space)
    limit = winner.limits.get("latency_ms")
    # Under a latency limit, the retraining exports its model itself.
    closing = REPORT_SECONDS + (0 if limit else export_seconds(winner))
    left = budget and budget - seconds_spent("search", searched) - closing
    stage = inner_config(
        RetrainConfig,
        config,
        folder,
        architecture=str(file),
        budget=None if left is None else as_duration(left),
        limits=LimitsConfig(),
        network=ResizeConfig(),
    )
    if (
        is_finished("retrain", stage)
        and saved.load(RetrainConfig, stage.out).recall == stage.recall
    ):
        classifier = Classifier.load(folder, winner.space)
        return classifier, tested(classifier, session.splits)
    print("\nRetraining")
    result = retrain_in(session, stage, winner, limit)
    return result.classifier, result.evaluation


def run(
    config: PipelineConfig,
    data: Data | None = None,
    *,
    started: float | None = None,
    plugins: Plugins | None = None,
) -> RunResult:
    config = with_data(config, data)
    plugins = resolved(config, plugins)
    assert plugins.space
    if config.plan and not config.resume:
        # A plan that lacks it would otherwise be refused only after the search.
        read_plan(Path(config.plan).expanduser(), "retrain")
    with (
        open_session(config, data, started, plugins, plugins.space) as session,
        open_run("run", config) as folder,
    ):
        wanted_recall(config, session.splits)
        path, inputs = folder.path, session.splits.identity()
        stages = {command: path / command for command in ("search", "retrain")}
        spent_before = sum(seconds_spent(*stage) for stage in stages.items())
        record_stages(folder, inputs, stages)
        session.splits.save(path)
        rest = _search(config, session, stages["search"])
        record_stages(folder, inputs, stages)
        classifier, evaluation = _retrain(config, rest, stages["retrain"], stages["search"])
        record_stages(folder, inputs, stages)

        searched, retrained = map(storage.read_metrics, stages.values())
        exported = "latency_ms" in retrained and (stages["retrain"] / ONNX_FILE).exists()
        for name in (ARCHITECTURE_FILE, MODEL_FILE, *[ONNX_FILE] * exported):
            storage.copy_file(stages["retrain"] / name, path / name)
        if not exported:
            retrained["latency_ms"] = export_classifier(classifier, path).latency_ms
        metrics = {
            **retrained,
            **evaluation.metrics(),
            **{f"search_{name}": searched[name] for name in searched if name not in _SHARED},
            "seconds": round(spent_before + session.elapsed, 1),
        }
        write_training_report(
            path,
            Architecture.load(path / ARCHITECTURE_FILE, plugins.space),
            session.splits,
            evaluation,
            metrics,
            config.report.photos,
            searched=True,
        )
        storage.write_json(path / "metrics.json", metrics)
    print(
        f"\n{summary(evaluation)}\n"
        f"It has {metrics['params']:,} parameters, "
        f"and takes {metrics['latency_ms']:g} ms an image.\n"
        f"Model: {path / ONNX_FILE}\nReport: {path / REPORT_FILE}\n"
        f"Next: {command_line('predict', {'model': path, 'input': 'PATH', **own_code(config)})}"
    )
    return RunResult(path, classifier, metrics)
