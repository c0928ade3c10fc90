"""The `recall` settings, checked against the data before anything is trained."""

from evo_nas.config.schema import PipelineConfig, RetrainConfig
from evo_nas.data.images import Splits
from evo_nas.deploy.recall import classes_to_catch
from evo_nas.errors import InputError


def wanted_recall(
    config: RetrainConfig | PipelineConfig, splits: Splits
) -> tuple[float, list[int]] | None:
    """The target, and the classes that it is for."""
    target, normal, of = config.recall.target, config.recall.normal, config.recall.of
    if (target, normal, of) == (None, None, None):
        return None
    if target is None or (normal is None) == (of is None):
        raise InputError(
            "a recall takes recall.target=SHARE, and one of recall.normal=CLASS and recall.of=CLASS"
        )
    if config.train_on_validation:
        raise InputError("a recall is fitted on held-out images: add train_on_validation=false")
    classes = classes_to_catch(splits.classes, of, normal)
    if not set(classes) & set(splits.validation.labels.tolist()):
        raise InputError(
            "no validation image is of a class to catch, so no threshold can be fitted"
        )
    return target, classes
