"""The settings of searching, retraining and exporting."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from evo_nas import limits
from evo_nas.config.fields import (
    BELOW_ONE,
    COUNT,
    DURATION,
    FRACTION,
    POSITIVE,
    SHARE,
    Interval,
    section,
    setting,
)
from evo_nas.config.schema.common import DEVICES, CommandConfig, OwnSpaceConfig, RunConfig
from evo_nas.config.schema.images import IN_MEMORY, SOURCES, DataConfig, HandoverConfig

AS_FOUND = "as_found"
# For null settings, unless the space has values of its own.
USUAL_RECIPE: dict[str, Any] = {
    "batch_size": 64,
    "learning_rate": 0.01,
    "shift": 0.125,
    "crop": 1.0,
}
USUAL_GA: dict[str, Any] = {
    "warmup": 0.3,
    "exploration": 1.0,
    "size_weight": 1.0,
    "baselines": 24,
    "population_size": 12,
    "generation_size": 12,
    "scoring_batch_size": 64,
}
_CHANNELS = Interval(1, limits.MOST_CHANNELS)
_CELLS = Interval(1, limits.MOST_CELLS_PER_STAGE)
_SPACES = ("auto", "pretrained", "enas", "nasbench201", "nasbench_macro", "darts")
_PRECISIONS = ("auto", "32", "32-true", "bf16-mixed", "16-mixed")


@dataclass
class TrainerConfig:
    max_epochs: int | None = setting(
        None, "null: from the budget or the data", COUNT, resumable=True
    )
    limit_train_batches: int | None = setting(None, "most steps an epoch, with no budget", COUNT)
    accelerator: str = setting("auto", "the device", DEVICES, resumable=True)
    devices: int = setting(1, "GPUs or CPU processes a node, under DDP", Interval(1, 256))
    precision: str = setting("auto", "auto: bf16 or fp16 on CUDA", _PRECISIONS, resumable=True)
    gradient_clip_val: float | None = setting(None, "largest gradient norm", POSITIVE)
    log_every_n_steps: int = setting(20, "steps between logged losses", COUNT, resumable=True)
    enable_progress_bar: bool = setting(True, "show the progress bar", resumable=True)
    num_nodes: int = setting(1, "machines, which must share out", COUNT)
    compile: bool = setting(False, "use torch.compile; meant for GPUs", resumable=True)


@dataclass
class RecipeConfig:
    batch_size: int | None = setting(
        None, "a device; null: 64, 32 if pretrained, more on CUDA", Interval(2)
    )
    optimizer: str = setting("muon", "Muon with AdamW, or Nesterov SGD", ("muon", "sgd"))
    learning_rate: float | None = setting(
        None, "null: 0.01, 0.0015 if pretrained, more on CUDA; 0.1 suits sgd", POSITIVE
    )
    momentum: float = setting(0.9, "the optimiser's momentum", BELOW_ONE)
    weight_decay: float = setting(0.05, "decoupled under muon; about 1e-4 suits sgd", SHARE)
    schedule: str = setting("linear", "down to zero, or tenfold at 50% and 75%", ("linear", "step"))
    warmup: float = setting(0.05, "share of the steps in which the rate rises", BELOW_ONE)
    label_smoothing: float = setting(0.1, "share of each label spread evenly", BELOW_ONE)
    drop_path: float | None = setting(None, "of a branch; null: up to 0.05", BELOW_ONE)
    dropout: float | None = setting(None, "of a final feature; null: up to 0.1", BELOW_ONE)
    shift: float | None = setting(
        None, "as a share of a side; null: 0.125, or 0 if pretrained", Interval(0, 0.5)
    )
    cutout: float | None = setting(
        None, "the hole, as a share of a side; null: up to 0.25", BELOW_ONE
    )
    crop: float | None = setting(
        None, "least share of a side kept; null: 1, or 0.8 if pretrained", Interval(0.1, 1)
    )
    rotation: float = setting(0.0, "largest random rotation, in degrees", Interval(0, 180))
    brightness: float = setting(0.0, "largest random change, as a share", BELOW_ONE)
    contrast: float = setting(0.0, "largest random change, as a share", BELOW_ONE)


@dataclass
class GAConfig:
    population_size: int | None = setting(
        None, "architectures kept; null: up to 12", Interval(2, 1000)
    )
    generation_size: int | None = setting(
        None, "children bred an epoch; null: up to 12", Interval(1, 1000)
    )
    selection: str = setting("tournament", "how parents are chosen", ("roulette", "tournament"))
    tournament_size: int = setting(5, "members in a tournament", Interval(1, 1000))
    crossover: str = setting("block", "by whole blocks, or gene by gene", ("block", "uniform"))
    crossover_probability: float = setting(1.0, "probability that a pair is crossed", SHARE)
    mutation_probability: float | None = setting(None, "a gene; null: one gene a child", SHARE)
    mutation_increment: float = setting(0.0, "added to it for each stalled generation", SHARE)
    screening: int = setting(4, "bred for each child that a surrogate picks", Interval(1, 64))
    focus: int = setting(3, "a random child is the roomiest of so many", Interval(1, 16))
    fitness: str = setting("likelihood", "likelihood is exp(-loss)", ("likelihood", "accuracy"))
    scoring_images: int | None = setting(
        None, "a child is scored on; null: up to 1,000", Interval(2)
    )
    scoring_batch_size: int | None = setting(
        None, "images that share BatchNorm statistics; null: 64, more on CUDA", Interval(2)
    )
    warmup: float | None = setting(None, "share of epochs before evolving; null: 0.3", BELOW_ONE)
    exploration: float | None = setting(None, "of later steps, on a random child; null: 1", SHARE)
    size_weight: float | None = setting(
        None, "in the fitness; null: 1, as the score's", Interval(0, 8)
    )
    baselines: int | None = setting(
        None, "random networks scored too; null: up to 24", Interval(2, 1000)
    )
    finalists: int | None = setting(None, "in the final round; null: up to 16", Interval(0, 256))
    fitness_function: str | None = setting(None, "your own, as MODULE.NAME", code=True)


@dataclass
class SpaceConfig(OwnSpaceConfig):
    name: str = setting("auto", "space=NAME; auto: pretrained for a folder, else enas", _SPACES)
    blocks: int | None = setting(
        None, "of a cell; null: 5, or 4 in darts", Interval(1, limits.MOST_BLOCKS)
    )
    backbone: str | None = setting(None, "a timm name or a folder; null: chosen", text=True)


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
    cost: float | None = setting(None, "the most that cost_function may return", POSITIVE)
    cost_function: str | None = setting(None, "your own, as MODULE.NAME", code=True)

    def given(self) -> dict[str, float]:
        return {measure: cap for measure, cap in vars(self).items() if isinstance(cap, int | float)}

    def as_settings(self) -> dict[str, float]:
        return {f"limits.{measure}": cap for measure, cap in self.given().items()}


@dataclass
class TrainingConfig(RunConfig):
    data: DataConfig = section(DataConfig)
    trainer: TrainerConfig = section(TrainerConfig)
    recipe: RecipeConfig = section(RecipeConfig)
    _: KW_ONLY
    budget: str | None = setting(None, "wall-clock time: 90s, 15m, 2h", DURATION, resumable=True)
    plan: str | None = setting(None, "repeat the work of this plan.json", path=True)
    limits: LimitsConfig = section(LimitsConfig)
    balance: bool = setting(True, "with uneven classes, serve balanced accuracy")
    preset: str | None = setting(None, "a record of experiment=NAME", resumable=True)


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
class FoundDataConfig(DataConfig):
    name: str = setting(
        AS_FOUND, "the source; as_found: the search's", (AS_FOUND, *SOURCES, IN_MEMORY)
    )


@dataclass
class RetrainConfig(HandoverConfig, TrainingConfig):
    data: DataConfig = section(FoundDataConfig)
    architecture: str | None = setting(None, "the architecture.json to train", path=True)
    train_on_validation: bool = setting(False, "also train on the validation images")
    network: ResizeConfig = section(ResizeConfig)
    model: str | None = setting(None, "go on from this trained model instead", path=True)
    space: OwnSpaceConfig = field(default_factory=OwnSpaceConfig, kw_only=True)


@dataclass
class CompareConfig(RetrainConfig):
    randoms: int = setting(5, "random networks of like size", Interval(2, 100))


@dataclass
class SearchStageConfig:
    """What the search of `run` does not share with its retraining."""

    share: float | None = setting(
        None, "of the budget; null: up to 0.3, unless pretrained", FRACTION
    )
    max_epochs: int | None = setting(None, "null: as trainer.max_epochs", COUNT)
    limit_train_batches: int | None = setting(250, "most steps an epoch, with no budget", COUNT)
    recipe: RecipeConfig = section(
        RecipeConfig, label_smoothing=0.0, drop_path=0.0, dropout=0.0, cutout=0.0
    )


@dataclass
class PipelineConfig(HandoverConfig, TrainingConfig):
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
    space: OwnSpaceConfig = section(OwnSpaceConfig)
