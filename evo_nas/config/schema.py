"""Every setting of every command, with its default. conf/ holds the presets that override them."""

from dataclasses import KW_ONLY, dataclass

from evo_nas import limits
from evo_nas.config.fields import (
    BELOW_ONE,
    COUNT,
    DURATION,
    FRACTION,
    POSITIVE,
    SHARE,
    Interval,
    Pattern,
    section,
    setting,
)

IN_MEMORY = "memory"

_CHANNELS = Interval(1, limits.MOST_CHANNELS)
_CELLS = Interval(1, limits.MOST_CELLS_PER_STAGE)
_SOURCES = ("digits", "cifar10", "cifar100", "mnist", "fashion_mnist", "npz", "folder")
_IMAGE_SIZE = Pattern(r"[1-9]\d{0,3}(x[1-9]\d{0,3})?", "a side, such as 96, or HEIGHTxWIDTH")
_SYMMETRIC_SOURCES = ("cifar10", "cifar100", "fashion_mnist")
_NODES = Interval(1, limits.MOST_NODES)
_SPACES = ("enas", "nasbench201")
_DEVICES = ("auto", "cpu", "gpu", "cuda", "mps")
_PRECISIONS = ("auto", "32", "32-true", "bf16-mixed", "16-mixed")


@dataclass
class SourceConfig:
    name: str = setting("digits", "the source; set it with data=NAME", _SOURCES)
    path: str | None = setting(None, "your file or folder, or torchvision's downloads", path=True)
    test_fraction: float = setting(0.2, "share held out if there is no test set", FRACTION)
    split_seed: int = setting(0, "apart from seed, so that all runs share one test set")
    size: str | None = setting(None, "of a folder's images; null: from the data", _IMAGE_SIZE)
    skip_unreadable: bool = setting(False, "go on without a folder's bad images", resumable=True)
    cache: str | None = setting(None, "for decoded images; null: ~/.cache/evo_nas", path=True)


@dataclass
class DataConfig(SourceConfig):
    name: str = setting("digits", "the source; set it with data=NAME", (*_SOURCES, IN_MEMORY))
    validation_fraction: float = setting(0.1, "share of training images held out", FRACTION)
    flip: bool | None = setting(None, "mirror images, never digits; null: off for your own")

    @property
    def flips(self) -> bool:
        """Never for digits and, unless told, only where a mirror is known to keep the class."""
        if self.name in ("digits", "mnist"):
            return False
        return self.name in _SYMMETRIC_SOURCES if self.flip is None else self.flip


@dataclass
class TrainerConfig:
    max_epochs: int | None = setting(
        None, "null: from the budget or the data", COUNT, resumable=True
    )
    limit_train_batches: int | None = setting(None, "most steps an epoch, with no budget", COUNT)
    accelerator: str = setting("auto", "the device", _DEVICES, resumable=True)
    devices: int = setting(1, "GPUs or CPU processes a node, under DDP", Interval(1, 256))
    precision: str = setting("auto", "auto: bf16 on a GPU that has it", _PRECISIONS, resumable=True)
    gradient_clip_val: float | None = setting(None, "largest gradient norm", POSITIVE)
    log_every_n_steps: int = setting(20, "steps between logged losses", COUNT, resumable=True)
    enable_progress_bar: bool = setting(True, "show the progress bar", resumable=True)
    num_nodes: int = setting(1, "machines, which must share out", COUNT)
    compile: bool = setting(False, "use torch.compile; meant for GPUs", resumable=True)


@dataclass
class RecipeConfig:
    batch_size: int = setting(64, "images a step, on each device", Interval(2))
    optimizer: str = setting("muon", "Muon with AdamW, or Nesterov SGD", ("muon", "sgd"))
    learning_rate: float = setting(0.01, "the peak rate; about 0.1 suits sgd", POSITIVE)
    momentum: float = setting(0.9, "the optimiser's momentum", BELOW_ONE)
    weight_decay: float = setting(0.05, "decoupled under muon; about 1e-4 suits sgd", SHARE)
    schedule: str = setting("linear", "down to zero, or tenfold at 50% and 75%", ("linear", "step"))
    warmup: float = setting(0.05, "share of the steps in which the rate rises", BELOW_ONE)
    label_smoothing: float = setting(0.1, "share of each label spread evenly", BELOW_ONE)
    drop_path: float | None = setting(None, "of a branch; null: up to 0.05", BELOW_ONE)
    dropout: float | None = setting(None, "of a final feature; null: up to 0.1", BELOW_ONE)
    shift: float = setting(0.125, "longest random move, as a share of a side", Interval(0, 0.5))
    cutout: float | None = setting(
        None, "the hole, as a share of a side; null: up to 0.25", BELOW_ONE
    )


@dataclass
class GAConfig:
    population_size: int = setting(12, "architectures kept", Interval(2, 1000))
    generation_size: int = setting(12, "children bred an epoch", Interval(1, 1000))
    selection: str = setting("tournament", "how parents are chosen", ("roulette", "tournament"))
    tournament_size: int = setting(5, "members in a tournament", Interval(1, 1000))
    crossover: str = setting("block", "by whole blocks, or gene by gene", ("block", "uniform"))
    crossover_probability: float = setting(1.0, "probability that a pair is crossed", SHARE)
    mutation_probability: float | None = setting(None, "a gene; null: one gene a child", SHARE)
    mutation_increment: float = setting(0.0, "added to it for each stalled generation", SHARE)
    fitness: str = setting("likelihood", "likelihood is exp(-loss)", ("likelihood", "accuracy"))
    scoring_images: int | None = setting(
        None, "a child is scored on; null: up to 1,000", Interval(2)
    )
    scoring_batch_size: int = setting(64, "images that share BatchNorm statistics", Interval(2))
    warmup: float = setting(0.3, "share of the epochs before evolution starts", BELOW_ONE)
    exploration: float = setting(1.0, "share of later steps that train a random child", SHARE)
    size_weight: float = setting(1.0, "of size in the fitness, the score's being 1", Interval(0, 8))
    baselines: int = setting(24, "random architectures scored beside the winner", Interval(2, 1000))
    finalists: int | None = setting(None, "in the final round; null: up to 16", Interval(0, 256))


@dataclass
class SpaceConfig:
    name: str = setting("enas", "the search space; set it with space=NAME", _SPACES)
    blocks: int = setting(5, "blocks an ENAS cell", Interval(1, limits.MOST_BLOCKS))


@dataclass
class SizeConfig:
    channels: int | None = setting(None, "in the first stage; null: chosen", _CHANNELS)
    cells_per_stage: int | None = setting(None, "in each of three stages; null: chosen", _CELLS)


@dataclass
class SupernetConfig(SizeConfig):
    scale: float | None = setting(
        None, "of the images' sides; null: chosen", Interval(0, 1, low_allowed=False)
    )
    near_identity: bool = setting(True, "every op starts close to passing its input on")


@dataclass
class ResizeConfig:
    channels: int | None = setting(None, "null: as the architecture file says", _CHANNELS)
    cells_per_stage: int | None = setting(None, "null: as the architecture file says", _CELLS)


@dataclass
class LimitsConfig:
    params: float | None = setting(None, "most parameters of the final network", POSITIVE)
    macs: float | None = setting(None, "most multiply-adds for one image", POSITIVE)
    latency_ms: float | None = setting(None, "in onnxruntime here, for one image", POSITIVE)

    def given(self) -> dict[str, float]:
        return {measure: cap for measure, cap in vars(self).items() if cap is not None}

    def as_settings(self) -> dict[str, float]:
        return {f"limits.{measure}": cap for measure, cap in self.given().items()}


@dataclass
class CommandConfig:
    out: str | None = setting(None, "the run's folder; null: a new one in outputs/", path=True)


@dataclass
class RunConfig(CommandConfig):
    resume: bool = setting(False, "continue the run in out", resumable=True)
    seed: int = setting(0, "fixes every random draw but the splits")


@dataclass
class TrainingConfig(RunConfig):
    data: DataConfig = section(DataConfig)
    trainer: TrainerConfig = section(TrainerConfig)
    recipe: RecipeConfig = section(RecipeConfig)
    _: KW_ONLY
    budget: str | None = setting(None, "wall-clock time: 90s, 15m, 2h", DURATION, resumable=True)
    plan: str | None = setting(None, "repeat the work of this plan.json", path=True)
    limits: LimitsConfig = section(LimitsConfig)


@dataclass
class SearchConfig(TrainingConfig):
    trainer: TrainerConfig = section(TrainerConfig, limit_train_batches=250)
    recipe: RecipeConfig = section(
        RecipeConfig, label_smoothing=0.0, drop_path=0.0, dropout=0.0, cutout=0.0
    )
    space: SpaceConfig = section(SpaceConfig)
    ga: GAConfig = section(GAConfig)
    supernet: SupernetConfig = section(SupernetConfig)
    network: SizeConfig = section(SizeConfig)


@dataclass
class RetrainConfig(TrainingConfig):
    architecture: str | None = setting(None, "the architecture.json to train", path=True)
    train_on_validation: bool = setting(False, "also train on the validation images")
    network: ResizeConfig = section(ResizeConfig)


@dataclass
class CompareConfig(RetrainConfig):
    randoms: int = setting(5, "random networks of like size", Interval(2, 100))


@dataclass
class SearchStageConfig:
    """What the search of `run` does not share with its retraining."""

    share: float = setting(0.3, "of the budget", FRACTION)
    max_epochs: int | None = setting(None, "null: as trainer.max_epochs", COUNT)
    limit_train_batches: int | None = setting(250, "most steps an epoch, with no budget", COUNT)
    recipe: RecipeConfig = section(
        RecipeConfig, label_smoothing=0.0, drop_path=0.0, dropout=0.0, cutout=0.0
    )


@dataclass
class PipelineConfig(TrainingConfig):
    space: SpaceConfig = section(SpaceConfig)
    ga: GAConfig = section(GAConfig)
    supernet: SupernetConfig = section(SupernetConfig)
    network: SizeConfig = section(SizeConfig)
    search: SearchStageConfig = section(SearchStageConfig)
    train_on_validation: bool = setting(False, "also retrain on the validation images")


@dataclass
class ExportConfig(CommandConfig):
    out: str | None = setting(None, "the folder for model.onnx; null: the model's", path=True)
    model: str | None = setting(None, "a model.pt, or the run that holds one", path=True)


@dataclass
class PredictConfig(CommandConfig):
    model: str | None = setting(None, "a model.pt, or the run that holds one", path=True)
    input: str | None = setting(None, "an image, or a folder of them at any depth", path=True)
    skip_unreadable: bool = setting(False, "go on without the images that cannot be read")
    device: str = setting("auto", "the device", _DEVICES)
    progress: bool = setting(True, "show the progress bar")


@dataclass
class TableConfig(SourceConfig):
    name: str = setting("digits", "the source; set it with data=NAME", (*_SOURCES, "table"))
    target: str | None = setting(None, "a table's label column", text=True)
    target_kind: str = setting(
        "auto",
        "auto: classes if text or few whole numbers",
        ("auto", "classification", "regression"),
    )
    drop: str = setting("", "columns that are not features, between commas", text=True)
    text: str = setting("", "columns to read as categories, between commas", text=True)
    decimal: str = setting("auto", "the decimal mark", ("auto", "point", "comma"))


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
    device: str = setting("auto", "the device", _DEVICES, resumable=True)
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
