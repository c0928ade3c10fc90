"""config.yaml in a run's folder: the settings that a resumed run continues with."""

from pathlib import Path
from typing import Any, TypeVar, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from evo_nas.config.fields import validate, values, walk
from evo_nas.config.schema import RunConfig
from evo_nas.errors import InputError

Config = TypeVar("Config", bound=RunConfig)

CONFIG_FILE = "config.yaml"


def build(schema: type[Config], settings: dict[str, Any]) -> Config:
    """`schema` with the dotted keys of `settings` set."""
    return cast(Config, OmegaConf.to_object(_structured(schema, settings)))


def _structured(schema: type[Config], settings: dict[str, Any]) -> Any:
    config = OmegaConf.structured(schema)
    for key, value in settings.items():
        OmegaConf.update(config, key, escape(value) if isinstance(value, str) else value)
    return config


def escape(text: str) -> str:
    """Keep OmegaConf from reading a path such as `a/${b}` as an interpolation."""
    return text.replace("${", r"\${")


def to_yaml(config: RunConfig) -> str:
    """Paths are made absolute, so that the run resumes from any folder."""
    settings = {
        key: str(Path(value).expanduser().absolute()) if entry.metadata["path"] and value else value
        for key, value, entry in walk(config)
    }
    return OmegaConf.to_yaml(_structured(type(config), settings))


def load(schema: type[Config], out: str | None) -> Config:
    if out is None:
        raise InputError("resume=true needs out=DIR, the folder of the run to continue")
    path = Path(out).expanduser() / CONFIG_FILE
    if not path.is_file():
        raise InputError(f"{out} holds no run to resume")
    try:
        merged = OmegaConf.merge(OmegaConf.structured(schema), OmegaConf.load(path))
        return cast(Config, OmegaConf.to_object(merged))
    except (OmegaConfBaseException, YAMLError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is from another command, or is damaged") from error


def check(config: RunConfig) -> None:
    """Refuse impossible settings, and those that differ from the run that is being resumed."""
    validate(config)
    if not config.resume:
        return
    before = values(load(type(config), config.out))
    changes = [
        f"{key} was {before[key]} and is now {value}"
        for key, value, entry in walk(config)
        if value != before[key] and not entry.metadata["resumable"]
    ]
    if changes:
        raise InputError(f"cannot resume {config.out} with other settings: {'; '.join(changes)}")
