"""Every setting of every command, with its default. conf/ holds the presets that override them."""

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

_CHANNELS = Interval(1, limits.MOST_CHANNELS)
_CELLS = Interval(1, limits.MOST_CELLS_PER_STAGE)
_SOURCES = ("digits", "cifar10", "cifar100", "mnist", "fashion_mnist", "npz")
_PRECISIONS = ("auto", "32", "32-true", "bf16-mixed", "16-mixed")


@dataclass
class DataConfig:
    name: str = setting("digits", "the source; set it with data=NAME", _SOURCES)
    path: str | None = setting(None, "the .npz file, or torchvision's download folder", path=True)
    flip: bool = setting(False, "mirror images at random; only if that keeps their class")
    validation_fraction: float = setting(0.1, "share of training images held out", FRACTION)
    test_fraction: float = setting(0.2, "share held out if there is no test set", FRACTION)
    split_seed: int = setting(0, "apart from seed, so that all runs share one test set")


@dataclass
class TrainerConfig:
    max_epochs: int = setting(30, "epochs in all", COUNT, resumable=True)
    limit_train_batches: int | None = setting(None, "most steps an epoch; null: a pass", COUNT)
    accelerator: str = setting(
        "auto", "the device", ("auto", "cpu", "gpu", "cuda", "mps"), resumable=True
    )
    devices: int = setting(1, "how many devices", (1,))
    precision: str = setting("auto", "auto: bf16 on a GPU that has it", _PRECISIONS, resumable=True)
    gradient_clip_val: float | None = setting(None, "largest gradient norm", POSITIVE)
    log_every_n_steps: int = setting(20, "steps between logged losses", COUNT, resumable=True)
    enable_progress_bar: bool = setting(True, "show the progress bar", resumable=True)


@dataclass
class RecipeConfig:
    batch_size: int = setting(64, "images a step", Interval(2))
    optimizer: str = setting("muon", "Muon with AdamW, or Nesterov SGD", ("muon", "sgd"))
    learning_rate: float = setting(0.01, "the peak rate; about 0.1 suits sgd", POSITIVE)
    momentum: float = setting(0.9, "the optimiser's momentum", BELOW_ONE)
    weight_decay: float = setting(0.05, "decoupled under muon; about 1e-4 suits sgd", SHARE)
    schedule: str = setting("linear", "down to zero, or tenfold at 50% and 75%", ("linear", "step"))
    warmup: float = setting(0.05, "share of the steps in which the rate rises", BELOW_ONE)
    label_smoothing: float = setting(0.1, "share of each label spread evenly", BELOW_ONE)
    drop_path: float = setting(0.05, "probability of dropping a branch", BELOW_ONE)
    dropout: float = setting(0.1, "probability of dropping a final feature", BELOW_ONE)
    shift: float = setting(0.125, "longest random move, as a share of a side", Interval(0, 0.5))
    cutout: float = setting(0.25, "side of the hole, as a share of a side", BELOW_ONE)


@dataclass
class GAConfig:
    population_size: int = setting(20, "architectures kept", Interval(2, 1000))
    generation_size: int = setting(20, "children bred an epoch", Interval(1, 1000))
    selection: str = setting("tournament", "how parents are chosen", ("roulette", "tournament"))
    tournament_size: int = setting(3, "members in a tournament", Interval(1, 1000))
    crossover: str = setting("block", "by whole blocks, or gene by gene", ("block", "uniform"))
    crossover_probability: float = setting(1.0, "probability that a pair is crossed", SHARE)
    mutation_probability: float = setting(0.02, "probability that a gene changes", SHARE)
    fitness: str = setting("likelihood", "likelihood is exp(-loss)", ("likelihood", "accuracy"))
    scoring_images: int = setting(1000, "validation images a child is scored on", Interval(2))
    scoring_batch_size: int = setting(128, "images that share BatchNorm statistics", Interval(2))
    warmup: float = setting(0.3, "share of the epochs before evolution starts", BELOW_ONE)


@dataclass
class SpaceConfig:
    name: str = setting("enas", "the search space; set it with space=NAME", ("enas",))
    blocks: int = setting(5, "blocks a cell", Interval(1, limits.MOST_BLOCKS))


@dataclass
class SizeConfig:
    channels: int = setting(32, "channels in the first stage", _CHANNELS)
    cells_per_stage: int = setting(1, "normal cells in each of the three stages", _CELLS)


@dataclass
class ResizeConfig:
    channels: int | None = setting(None, "null: as the architecture file says", _CHANNELS)
    cells_per_stage: int | None = setting(None, "null: as the architecture file says", _CELLS)


@dataclass
class RunConfig:
    out: str | None = setting(None, "the run's folder; null: a new one in outputs/", path=True)
    resume: bool = setting(False, "continue the run in out", resumable=True)
    seed: int = setting(0, "fixes every random draw but the splits")


@dataclass
class TrainingConfig(RunConfig):
    data: DataConfig = section(DataConfig)
    trainer: TrainerConfig = section(TrainerConfig)
    recipe: RecipeConfig = section(RecipeConfig)


@dataclass
class SearchConfig(TrainingConfig):
    trainer: TrainerConfig = section(TrainerConfig, limit_train_batches=250)
    recipe: RecipeConfig = section(
        RecipeConfig, label_smoothing=0.0, drop_path=0.0, dropout=0.0, cutout=0.0
    )
    space: SpaceConfig = section(SpaceConfig)
    ga: GAConfig = section(GAConfig)
    supernet: SizeConfig = section(SizeConfig, channels=16)
    network: SizeConfig = section(SizeConfig)


@dataclass
class RetrainConfig(TrainingConfig):
    architecture: str | None = setting(None, "the architecture.json to train", path=True)
    train_on_validation: bool = setting(False, "also train on the validation images")
    network: ResizeConfig = section(ResizeConfig)
