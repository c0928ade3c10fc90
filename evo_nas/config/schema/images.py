"""The settings of image data, and of labelling new images."""

from dataclasses import dataclass

from evo_nas.config.fields import (
    FRACTION,
    Pattern,
    section,
    setting,
)
from evo_nas.config.schema.common import DEVICES, CommandConfig, OwnSpaceConfig

IN_MEMORY = "memory"
SOURCES = ("digits", "cifar10", "cifar100", "mnist", "fashion_mnist", "npz", "folder")
_IMAGE_SIZE = Pattern(r"[1-9]\d{0,3}(x[1-9]\d{0,3})?", "a side, such as 96, or HEIGHTxWIDTH")
_SYMMETRIC_SOURCES = ("cifar10", "cifar100", "fashion_mnist")


@dataclass
class SourceConfig:
    name: str = setting("digits", "the source; set it with data=NAME", SOURCES)
    path: str | None = setting(None, "your file or folder, or torchvision's downloads", path=True)
    test_fraction: float = setting(0.2, "share held out if there is no test set", FRACTION)
    split_seed: int = setting(0, "apart from seed, so that all runs share one test set")
    version: int = setting(2, "of reading and splitting; 1 is that of runs begun by 0.3.0", (1, 2))
    size: str | None = setting(None, "of a folder's images; null: from the data", _IMAGE_SIZE)
    skip_unreadable: bool = setting(False, "go on without a folder's bad images", resumable=True)
    include: str | None = setting(None, "globs of a folder's files that count", text=True)
    exclude: str | None = setting(None, "globs of those that do not, such as *.png", text=True)
    labels: str | None = setting(None, "a table of a folder's paths and labels", path=True)
    path_column: str | None = setting(None, "of data.labels; null: path", text=True)
    target: str | None = setting(None, "the label column of data.labels; null: label", text=True)
    label_pattern: str | None = setting(None, "a regex that captures a path's label", text=True)
    group: str | None = setting(None, "a regex that captures a path's patient or part", text=True)
    near_copies: bool = setting(True, "keep them on one side of a split; false: only exact ones")
    cache: str | None = setting(None, "for decoded images; null: ~/.cache/evo_nas", path=True)


@dataclass
class DataConfig(SourceConfig):
    name: str = setting("digits", "the source; set it with data=NAME", (*SOURCES, IN_MEMORY))
    validation_fraction: float = setting(0.1, "share of training images held out", FRACTION)
    flip: bool | None = setting(None, "mirror images, never digits; null: off for your own")
    flip_vertical: bool = setting(False, "also turn images upside down, by mirroring")
    quarter_turns: bool = setting(False, "also turn them by 90, 180 and 270 degrees")

    @property
    def flips(self) -> bool:
        """Never for digits and, unless told, only where a mirror is known to keep the class."""
        if self.name in ("digits", "mnist"):
            return False
        return self.name in _SYMMETRIC_SOURCES if self.flip is None else self.flip


@dataclass
class RecallConfig:
    target: float | None = setting(None, "share to catch, such as 0.98", FRACTION, resumable=True)
    normal: str | None = setting(None, "of all classes but these", text=True, resumable=True)
    of: str | None = setting(None, "or of these, between commas", text=True, resumable=True)


@dataclass
class ReportConfig:
    photos: bool = setting(True, "show mistaken images and their names", resumable=True)


@dataclass(kw_only=True)
class HandoverConfig:
    """What goes with a finished model."""

    recall: RecallConfig = section(RecallConfig)
    report: ReportConfig = section(ReportConfig)


@dataclass
class ScoredDataConfig(SourceConfig):
    name: str = setting("folder", "the source; set it with data=NAME", (*SOURCES, IN_MEMORY))


@dataclass
class ApplyConfig(CommandConfig):
    model: str | None = setting(None, "a model.pt, or the run that holds one", path=True)


@dataclass
class EvaluateConfig(ApplyConfig):
    data: ScoredDataConfig = section(ScoredDataConfig)
    report: ReportConfig = section(ReportConfig)
    probabilities: bool = setting(False, "add a column for each class")
    device: str = setting("auto", "the device", DEVICES)
    progress: bool = setting(True, "show the progress bar")
    space: OwnSpaceConfig = section(OwnSpaceConfig)


@dataclass
class PredictConfig(ApplyConfig):
    input: str | None = setting(None, "an image, or a folder of them at any depth", path=True)
    skip_unreadable: bool = setting(False, "go on without the images that cannot be read")
    device: str = setting("auto", "the device", DEVICES)
    progress: bool = setting(True, "show the progress bar")
    space: OwnSpaceConfig = section(OwnSpaceConfig)
    probabilities: bool = setting(False, "add a column for each class")
