"""config.yaml in a run's folder: the settings that a resumed run continues with."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from evo_nas.config.fields import validate, values, walk
from evo_nas.config.schema import CommandConfig, RunConfig
from evo_nas.errors import InputError, suggestion

CONFIG_FILE = "config.yaml"
# What a run did before it had these settings, for a config.yaml that lacks them.
_WHEN_ABSENT = {
    "data.version": 1,
    "ga.exploration": 0.0,
    "ga.size_weight": 0.0,
    "ga.finalists": 0,
    "supernet.scale": 1.0,
    "supernet.near_identity": False,
}
_ADDED_SECTIONS = {"budget", "plan", "limits"}


def build[Config: CommandConfig](schema: type[Config], settings: dict[str, Any]) -> Config:
    """`schema` with the dotted keys of `settings` set."""
    try:
        return cast(Config, OmegaConf.to_object(_structured(schema, settings)))
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from None


def check_key[Config: CommandConfig](
    schema: type[Config], key: str, owner: str = "this function", groups: Sequence[str] = ()
) -> None:
    known = [*values(schema()), *groups]
    if key not in known:
        same_ending = [setting for setting in known if setting.endswith(f".{key}")]
        hint = f"; did you mean {same_ending[0]}?" if same_ending else suggestion(key, known)
        raise InputError(f"{owner} has no setting {key}{hint}")


def _structured[Config: CommandConfig](schema: type[Config], settings: dict[str, Any]) -> Any:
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


def load[Config: CommandConfig](schema: type[Config], out: str | None) -> Config:
    if out is None:
        raise InputError("resume=true needs out=DIR, the folder of the run to continue")
    path = Path(out).expanduser() / CONFIG_FILE
    if not path.is_file():
        raise InputError(f"{out} holds no run to resume")
    try:
        content, known = OmegaConf.load(path), values(schema())
        absent = {key: value for key, value in _WHEN_ABSENT.items() if key in known}
        merged = OmegaConf.merge(_structured(schema, absent), content)
        # One command's settings can all be valid for another.
        if not {entry.name for entry in fields(schema)} - _ADDED_SECTIONS <= set(content):
            raise KeyError
        return cast(Config, OmegaConf.to_object(merged))
    except (OmegaConfBaseException, YAMLError, UnicodeDecodeError, KeyError) as error:
        raise InputError(f"{path} is from another command, or is damaged") from error


def resumed[Config: CommandConfig](
    schema: type[Config], out: str | None, changes: dict[str, Any]
) -> Config:
    """The settings of the run in `out`, with `changes`."""
    return build(schema, values(load(schema, out)) | changes | {"out": out, "resume": True})


def check(config: CommandConfig) -> None:
    """Refuse impossible settings, and those that differ from the run that is being resumed."""
    validate(config)
    if not (isinstance(config, RunConfig) and config.resume):
        return
    before = values(load(type(config), config.out))
    changes = [
        f"{key} was {before[key]} and is now {value}"
        for key, value, entry in walk(config)
        if value != before[key] and not entry.metadata["resumable"]
    ]
    if changes:
        raise InputError(f"cannot resume {config.out} with other settings: {'; '.join(changes)}")
