"""The architecture that `retrain` and `compare` start from, and the data that it was found on."""

from dataclasses import replace
from pathlib import Path

from evo_nas.config import saved
from evo_nas.config.schema import AS_FOUND, DataConfig, RetrainConfig
from evo_nas.errors import InputError
from evo_nas.planning.sizing import narrowed
from evo_nas.spaces.architecture import Architecture
from evo_nas.stages.plugins import Plugins
from evo_nas.stages.session import Data, Session, with_data

# Where a run keeps an architecture that came from Python, to resume from.
GIVEN_FILE = "given_architecture.json"


def _load(config: RetrainConfig, plugins: Plugins) -> Architecture:
    kept = Path(config.out or "").expanduser() / GIVEN_FILE
    if config.architecture is None and not (config.resume and kept.exists()):
        raise InputError("this command needs architecture=FILE, the architecture.json of a search")
    return Architecture.load(Path(config.architecture or kept).expanduser(), plugins.space)


def _found_on(origin: Path, given: DataConfig) -> DataConfig:
    """Settings that are given beside the defaults replace the search's."""
    folder = origin.absolute().parent
    folder = folder.parent if folder.name in ("pareto", "architectures") else folder
    if not (folder / saved.CONFIG_FILE).is_file():
        raise InputError(f"add data=: no config.yaml beside {origin} says what it was found on")
    defaults = vars(DataConfig()) | {"name": AS_FOUND}
    changes = {key: value for key, value in vars(given).items() if value != defaults[key]}
    return replace(saved.load_data(folder), **changes)


def starting_point[Config: RetrainConfig](
    config: Config, data: Data | None, plugins: Plugins, architecture: Architecture | None
) -> tuple[Config, Data | None, Architecture]:
    architecture = architecture or _load(config, plugins)
    if data is None and config.data.name == AS_FOUND:
        if isinstance(architecture.origin, Path):
            config = replace(config, data=_found_on(architecture.origin, config.data))
        elif (data := architecture.origin) is None:
            raise InputError("this architecture does not know its data: pass the data too")
    sizes = {key: value for key, value in vars(config.network).items() if value is not None}
    config = with_data(config, data)
    resized = architecture.resized(**sizes)
    return config, data, architecture if resized == architecture else replace(resized, limits={})


def fitted(
    architecture: Architecture, config: RetrainConfig, session: Session, timings: dict[str, float]
) -> Architecture:
    """For this data, and within these limits."""
    adapted = architecture.adapted_to(session.splits.train.shape, len(session.splits.classes))
    if not (limits := config.limits.given()):
        return adapted if adapted == architecture else replace(adapted, limits={})
    allowed = session.candidates(adapted.space, adapted.layout, limits, timings)
    return replace(narrowed(adapted, allowed), limits=limits)
