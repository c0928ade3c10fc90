"""The settings of `evolve` and `features`, which work on rows of numbers."""

from dataclasses import dataclass

from evo_nas import limits
from evo_nas.config.fields import (
    BELOW_ONE,
    COUNT,
    FRACTION,
    POSITIVE,
    SHARE,
    Interval,
    section,
    setting,
)
from evo_nas.config.schema.common import DEVICES, RunConfig
from evo_nas.config.schema.images import SOURCES, SourceConfig

_NODES = Interval(1, limits.MOST_NODES)


@dataclass
class TableConfig(SourceConfig):
    name: str = setting("digits", "the source; set it with data=NAME", (*SOURCES, "table"))
    target: str | None = setting(None, "a table's label column", text=True)
    target_kind: str = setting(
        "auto",
        "auto: classes if text or few whole numbers",
        ("auto", "classification", "regression"),
    )
    drop: str = setting("", "columns that are not features, between commas", text=True)
    text: str = setting("", "columns to read as categories, between commas", text=True)
    numbers: str = setting("", "columns to read as numbers, though spelt as 007", text=True)
    decimal: str = setting("auto", "the decimal mark", ("auto", "point", "comma"))
    dates: str = setting("auto", "the order in 01/02/2026", ("auto", "day_first", "month_first"))


@dataclass
class OptionalTableConfig(TableConfig):
    name: str = setting("none", "data=table replaces the task", ("none", "table"))


@dataclass
class OperatorConfig:
    """Null leaves a choice as the algorithm makes it."""

    selection: str | None = setting(
        None, "roulette weighs 1/(1+error)", ("roulette", "inverse_roulette", "tournament")
    )
    tournament_size: int | None = setting(None, "members in a tournament", Interval(1, 1000))
    crossover: str | None = setting(
        None, "uniform is bit by bit", ("uniform", "one_point", "two_point")
    )
    crossover_probability: float | None = setting(None, "probability that a pair is crossed", SHARE)
    base_rate: float | None = setting(
        None, "mutation rate before any stall", Interval(0, 1, low_allowed=False)
    )
    most_mutations: float | None = setting(None, "caps base_rate, in weights a child", POSITIVE)
    rate_increment: float | None = setting(None, "added for each stalled generation", SHARE)
    dynstep_interval: int | None = setting(None, "stalls that halve steps; 0: never", Interval(0))
    steps_per_mutation: int | None = setting(None, "steps a mutated weight", Interval(1, 16))
    reset_at_full_rate: bool | None = setting(None, "forget the stall once the rate is 1")
    restarts: bool | None = setting(None, "start afresh when progress stops")


@dataclass
class CodingConfig:
    bits: int = setting(16, "bits a weight", Interval(2, limits.MOST_BITS))
    limit: float = setting(32.0, "the largest weight that can be coded", POSITIVE)
    initial_limit: float | None = setting(None, "null: 10 for parity, 1 for a table", POSITIVE)
    overflow: str = setting("wrap", "past the limit", ("wrap", "clamp"))


@dataclass
class TensorRunConfig(RunConfig):
    device: str = setting("auto", "the device", DEVICES, resumable=True)
    progress: bool = setting(True, "show the progress bar", resumable=True)


@dataclass
class EvolveConfig(TensorRunConfig):
    task: str = setting("xor", "unless data=table", ("xor", "parity"))
    parity_bits: int = setting(4, "inputs of task=parity", Interval(2, 16))
    hidden: int | None = setting(None, "hidden units; null: one a bit, or 8", Interval(1, 4096))
    algorithm: str = setting(
        "improved", "heuristic is the paper's", ("improved", "heuristic", "canonical", "adaptive")
    )
    runs: int = setting(1, "independent runs, made together", COUNT)
    population_size: int = setting(20, "an even number", Interval(2))
    max_generations: int | None = setting(
        None, "null: 40,000, or 2,000 for a table", COUNT, resumable=True
    )
    target_error: float = setting(1e-6, "a run is solved below this error", Interval(0))
    operators: OperatorConfig = section(OperatorConfig)
    coding: CodingConfig = section(CodingConfig)
    data: OptionalTableConfig = section(OptionalTableConfig)


@dataclass
class EDLConfig:
    initial_nodes: int | None = setting(None, "before selection; null: 4/3 of a width", _NODES)
    pretrain_epochs: float = setting(0.25, "of contrastive divergence, a layer", Interval(0))
    selection: str = setting("fitness", "which nodes are kept", ("fitness", "random"))
    mutation_steps: int = setting(25, "given to unfit nodes before the cut", Interval(0))
    refinement: str = setting("kl", "Adam on the divergence, or more CD", ("kl", "cd"))
    refine_epochs: float = setting(0.5, "after the cut, a layer", Interval(0))
    stack_epochs: float = setting(1.5, "of refining all layers together", Interval(0))
    corruption: float | None = setting(
        None, "share of inputs hidden in refinement; null: up to 0.5", BELOW_ONE
    )
    finetune_epochs: float = setting(0.0, "with the training rows' labels", Interval(0))
    steps_per_epoch: int | None = setting(600, "null: one pass over the rows", COUNT)
    batch_size: int = setting(100, "rows a step", COUNT)
    learning_rate: float = setting(0.1, "of contrastive divergence and mutation", POSITIVE)
    momentum: float = setting(0.5, "of contrastive divergence and mutation", BELOW_ONE)


@dataclass
class FeaturesConfig(TensorRunConfig):
    widths: list[int] | None = setting(None, "null: [150,100,50], less for narrow data", _NODES)
    precision: float | None = setting(None, "find the width: share of variance kept", FRACTION)
    model: str | None = setting(None, "apply this earlier run, and train nothing", path=True)
    edl: EDLConfig = section(EDLConfig)
    data: TableConfig = section(TableConfig)
