"""Retraining that starts from a user's own trained model."""

from copy import replace
from pathlib import Path

import torch

from evo_nas.config.schema import RetrainConfig
from evo_nas.data.datamodule import is_uneven
from evo_nas.deploy.seen import apart_from
from evo_nas.errors import InputError, printable
from evo_nas.report.page import NO_RECORD
from evo_nas.spaces.network import Network
from evo_nas.spaces.space import Space
from evo_nas.stages.session import Session
from evo_nas.training.classifier import Classifier, model_file

# A copy in the run's folder, so that the run resumes whatever becomes of the original.
PREVIOUS_FILE = "previous_model.pt"


def previous_model(config: RetrainConfig, space: Space | None) -> Classifier:
    assert config.model
    sizes = [f"network.{key}" for key, value in vars(config.network).items() if value]
    clashes = ["architecture"] * bool(config.architecture) + sizes + [*config.limits.as_settings()]
    if clashes:
        raise InputError(f"model= keeps that model's network, so leave out {clashes[0]}=")
    kept = Path(config.out or "").expanduser() / PREVIOUS_FILE
    return Classifier.load(
        kept if config.resume and kept.exists() else model_file(config.model), space
    )


def at_its_size(config: RetrainConfig, previous: Classifier) -> RetrainConfig:
    """Other photos would choose another size, for which its filters were not made."""
    if config.data.name != "folder" or config.data.size:
        return config
    size = "{}x{}".format(*previous.stored_shape[1:])
    return replace(config, data=replace(config.data, size=size))


def unseen_by(previous: Classifier, session: Session, config: RetrainConfig) -> Session:
    splits, data = session.splits, config.data
    for verb, names in (
        ("New", set(splits.classes) - set(previous.classes)),
        ("Dropped", set(previous.classes) - set(splits.classes)),
    ):
        if names:
            print(printable(f"{verb} classes: {', '.join(sorted(names))}"))
    if not (previous.seen and previous.seen.whole):
        print(NO_RECORD)
    if previous.seen is None:
        return session
    splits = apart_from(previous.seen, splits, data.near_copies, data.split_seed)
    return replace(
        session, splits=splits, balanced=config.balance and is_uneven(splits.train.labels)
    )


@torch.no_grad()
def inherit(network: Network, classes: list[str], previous: Classifier) -> None:
    """Give `network` the weights of `previous`, as they were before calibration."""
    old, new = previous.network.state_dict(), network.state_dict()
    index_of = {name: index for index, name in enumerate(previous.classes)}
    rows = [index_of.get(name, -1) for name in classes]
    for name in new.keys() & old.keys():
        weight, shape = old[name], new[name].shape
        if name.startswith("classifier."):
            # A new class starts as the mean of the old ones.
            weight = torch.cat([weight, weight.mean(0, keepdim=True)])[rows]
            weight *= previous.temperature or 1
        elif (
            weight.ndim == 4
            and weight.shape != shape
            and weight[:, 0].shape == new[name][:, 0].shape
        ):
            # Grey became colour, or the reverse.
            weight = weight.sum(1, keepdim=True).expand(shape) / shape[1]
        if weight.shape == shape:
            new[name].copy_(weight)
