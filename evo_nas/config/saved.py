"""config.yaml in a run's folder: the settings that a resumed run continues with."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from evo_nas import migrations
from evo_nas.config.fields import validate, values, walk
from evo_nas.config.schema import CommandConfig, DataConfig, RunConfig
from evo_nas.errors import InputError, suggestion

CONFIG_FILE = "config.yaml"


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
        OmegaConf.update(
            config, key, escape(value) if isinstance(value, str) else value, merge=False
        )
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


@contextmanager
def _reading(folder: Path) -> Iterator[dict[str, Any]]:
    path = folder / CONFIG_FILE
    try:
        yield migrations.upgraded_settings(
            cast(dict[str, Any], OmegaConf.to_container(OmegaConf.load(path)))
        )
    except (OmegaConfBaseException, YAMLError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is from another command, or is damaged") from error


def _typed[Config](schema: type[Config], content: dict[str, Any]) -> Config:
    return cast(Config, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), content)))


def read(folder: Path) -> dict[str, Any]:
    with _reading(folder) as content:
        return content


def load_data(folder: Path) -> DataConfig:
    """Of whichever command trained in this folder."""
    with _reading(folder) as content:
        return _typed(DataConfig, content["data"])


def load[Config: CommandConfig](schema: type[Config], out: str | None) -> Config:
    if out is None:
        raise InputError("resume=true needs out=DIR, the folder of the run to continue")
    if not (Path(out).expanduser() / CONFIG_FILE).is_file():
        raise InputError(f"{out} holds no run to resume")
    with _reading(Path(out).expanduser()) as content:
        # One command's settings can all be valid for another.
        if not {entry.name for entry in fields(schema)} - migrations.ADDED_SETTINGS <= set(content):
            raise KeyError
        return _typed(schema, content)


def code_settings(config: CommandConfig) -> dict[str, str]:
    return {key: value for key, value, entry in walk(config) if entry.metadata["code"] and value}


def resumed[Config: CommandConfig](
    schema: type[Config], out: str | None, changes: dict[str, Any]
) -> Config:
    """The settings of the run in `out`, with `changes`."""
    validate(build(schema, {"out": out}))
    before = load(schema, out)
    for key, name in code_settings(before).items():
        if not changes.get(key):
            raise InputError(
                f"{out} used your own code, which is never imported for a file: "
                f"give {key}={name} again"
            )
    return build(schema, values(before) | changes | {"out": out, "resume": True})


def _check_encodable(config: CommandConfig) -> None:
    """Neither config.yaml nor TensorBoard can hold other names."""
    for key, value, entry in walk(config):
        if entry.metadata["path"] and (key == "out" or (value and isinstance(config, RunConfig))):
            whole = str(Path(value or "").expanduser().absolute())
            if whole != whole.encode(errors="replace").decode():
                raise InputError(f"{key}={whole!a} is not UTF-8: rename it")


def check(config: CommandConfig) -> None:
    """Refuse impossible settings, and those that differ from the run that is being resumed."""
    validate(config)
    _check_encodable(config)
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
