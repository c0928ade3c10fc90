"""The evo-nas command: arguments in, exit code out. The only module that knows Hydra."""

import importlib.metadata
import io
import os
import re
import shlex
import signal
import sys
import time
from pathlib import Path
from typing import Any, NoReturn, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from evo_nas.config import saved
from evo_nas.config.commands import COMMANDS, command_help, general_help
from evo_nas.config.fields import values, walk
from evo_nas.config.schema import CommandConfig, RunConfig, TrainingConfig
from evo_nas.errors import InputError, TrainingError, suggestion

_PACKAGE = Path(__file__).parent
# A wheel carries conf/ inside the package, and a checkout beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

_EXPECTED = (InputError, TrainingError, OSError, HydraException, OmegaConfBaseException)
_FLAGS_WITH_VALUES = {
    "--cfg",
    "-c",
    "--package",
    "-p",
    "--config-dir",
    "-cd",
    "--config-name",
    "-cn",
    "--info",
    "-i",
}


def _key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _groups(name: str) -> list[str]:
    """Settings that name a file of conf/."""
    schema = COMMANDS[name].schema
    sections = [group for group in ("data", "space") if group in vars(schema())]
    return sections + ["experiment"] * issubclass(schema, RunConfig)


def _for_hydra(name: str, arguments: list[str]) -> list[str]:
    """Check the keys, and quote paths and column names."""
    declared = {key: entry.metadata for key, _, entry in walk(COMMANDS[name].schema())}
    sweeping = bool({"-m", "--multirun"} & set(arguments))
    passed = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        key, (prefix, equals, value) = _key_of(argument), argument.partition("=")
        if argument.startswith("--") and key[2:].replace("-", "_") in declared:
            raise InputError(f"write {key[2:].replace('-', '_')}=VALUE, without the dashes")
        if argument.startswith("-") or before in _FLAGS_WITH_VALUES:
            passed.append(argument)
            continue
        if not equals:
            raise InputError(f"{argument!r} is not of the form KEY=VALUE")
        # Hydra would accept a misspelt key after a `+`, and gives no hint without one.
        if not key.startswith(("hydra.", "hydra/")):
            saved.check_key(COMMANDS[name].schema, key, f"evo-nas {name}", _groups(name))
        if key in declared and declared[key]["text"] and value != "null":
            parts = value.split(",") if sweeping and declared[key]["path"] else [value]
            quoted = (
                QuotedString(saved.escape(part), Quote.single).with_quotes() for part in parts
            )
            argument = f"{prefix}={','.join(quoted)}"
        # Every key of ours exists already, and Hydra refuses a `+` on those.
        passed.append(argument if key.startswith("hydra") else argument.lstrip("+"))
    return passed


def _was_requeued(out: str | None, sweeping: bool) -> bool:
    """SLURM and submitit start a pre-empted job again with the arguments that it had."""
    again = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
    again |= sweeping and "SUBMITIT_EXECUTOR" in os.environ
    return again and out is not None and Path(out, saved.CONFIG_FILE).expanduser().exists()


def _config_of_job(schema: type[CommandConfig], composed: DictConfig) -> CommandConfig:
    config, job = cast(CommandConfig, OmegaConf.to_object(composed)), HydraConfig.get()
    if sweeping := job.mode == RunMode.MULTIRUN:
        config.out = str(Path(job.sweep.dir) / str(job.job.num))
    if isinstance(config, RunConfig) and (config.resume or _was_requeued(config.out, sweeping)):
        defaults, typed = values(schema()), {_key_of(override) for override in job.overrides.task}
        typed |= {f"{group}.name" for group in typed}
        chosen = {k: v for k, v in values(config).items() if k in typed or v != defaults[k]}
        config = saved.resumed(schema, config.out, chosen)
    saved.check(config)
    return config


def _run_stage(name: str, config: CommandConfig, started: float) -> None:
    clock = {"started": started} if isinstance(config, TrainingConfig) else {}
    try:
        getattr(importlib.import_module(f"evo_nas.stages.{name}"), name)(config, **clock)
    except (MemoryError, RuntimeError) as error:
        # torch has a type for this on a GPU only.
        if isinstance(error, MemoryError) or re.search("out of memory|allocate memory", str(error)):
            raise TrainingError(
                "out of memory; start again with a smaller batch, network or data set"
            ) from error
        raise


def _run(name: str, arguments: list[str]) -> None:
    schema = COMMANDS[name].schema
    ConfigStore.instance().store(f"{name}_schema", schema, replace=True)
    OmegaConf.register_resolver(
        "sweep_folder", lambda out, new: str(Path(out or new).expanduser()), replace=True
    )

    @hydra.main(str(CONF), name)
    def task(composed: DictConfig) -> None:
        # A budget counts from here, before torch is imported.
        started = time.perf_counter()
        try:
            _run_stage(name, _config_of_job(schema, composed), started)
        except _EXPECTED as error:
            # In a sweep, Hydra goes on to the other jobs and then names the one that failed.
            if HydraConfig.get().mode == RunMode.MULTIRUN:
                raise
            _fail(_describe(error))

    # With this Hydra raises its errors, instead of printing them with a traceback.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    sys.argv = [f"evo-nas {name}", *_for_hydra(name, arguments)]
    task()


def _describe(error: BaseException) -> str:
    """The message, or for Hydra and OmegaConf the cause among their many lines."""
    cause = error.__cause__ if isinstance(error, HydraException) else error
    if isinstance(cause, OmegaConfBaseException):
        return f"{cause.full_key}: {str(cause).splitlines()[0]}"
    if isinstance(error, OverrideParseException):
        return f"cannot read {shlex.quote(error.override)}: {str(error).splitlines()[0]}"
    if isinstance(error, MissingConfigException) and error.options:
        chosen = str(error.missing_cfg_file).replace("/", "=", 1)
        return f"{chosen} is not one of {', '.join(error.options)}"
    return str(error).splitlines()[0] if isinstance(error, HydraException) else str(error)


def _fail(message: str, code: int = 1) -> NoReturn:
    """One line, and below it any indented list."""
    first, *listed = message.split("\n  ")
    print(f"evo-nas: {' '.join(first.split())}", *listed, sep="\n  ", file=sys.stderr)
    sys.exit(code)


def _exit_on_signal(number: int, _: Any) -> NoReturn:
    sys.exit(128 + number)


def main(arguments: list[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help"):
        print(general_help())
    elif name == "--version":
        print(f"evo-nas {importlib.metadata.version('evo-nas')}")
    elif name not in COMMANDS:
        _fail(f"{name!r} is not a command ({', '.join(COMMANDS)}){suggestion(name, COMMANDS)}", 2)
    elif {"-h", "--help"} & set(rest):
        print(command_help(name))
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A name that the terminal cannot show must not end a run.
            sys.stdout.reconfigure(errors="backslashreplace")
        # Left to itself, Lightning answers SIGTERM by exiting with 0.
        signal.signal(signal.SIGTERM, _exit_on_signal)
        try:
            _run(name, rest)
        except _EXPECTED as error:
            _fail(_describe(error))
        except KeyboardInterrupt:
            _fail("interrupted", 128 + signal.SIGINT)
