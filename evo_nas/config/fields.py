"""Dataclass fields that carry their own help and allowed values.

OmegaConf checks their types. pydantic could check the ranges, but importing it takes 0.14 s, a
third of the time in which a mistake is now answered.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import Field, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

from evo_nas.errors import InputError, suggestion


@dataclass(frozen=True)
class Interval:
    low: float
    high: float = math.inf
    high_allowed: bool = True
    low_allowed: bool = True

    def __contains__(self, value: float) -> bool:
        above = value >= self.low if self.low_allowed else value > self.low
        below = value <= self.high if self.high_allowed else value < self.high
        return above and below and math.isfinite(value)

    def __str__(self) -> str:
        lower = f"{'at least' if self.low_allowed else 'above'} {self.low:g}"
        upper = f" and {'at most' if self.high_allowed else 'below'} {self.high:g}"
        return lower + (upper if self.high < math.inf else "")


@dataclass(frozen=True)
class Pattern:
    expression: str
    description: str

    def __contains__(self, value: object) -> bool:
        return bool(re.fullmatch(self.expression, str(value)))

    def __str__(self) -> str:
        return self.description


_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_AMOUNT = r"(\d+\.?\d*|\.\d+)([smhd])"
DURATION = Pattern(rf"(?=.*[1-9])({_AMOUNT})+", "a time with a unit, such as 90s, 15m or 1h30m")


def seconds_in(duration: str | None) -> float | None:
    if duration is None:
        return None
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_AMOUNT, duration))


COUNT = Interval(1)
POSITIVE = Interval(0, low_allowed=False)
SHARE = Interval(0, 1)
BELOW_ONE = Interval(0, 1, high_allowed=False)
FRACTION = Interval(0, 1, high_allowed=False, low_allowed=False)


def setting(
    default: Any,
    meaning: str,
    allowed: Interval | Pattern | tuple[Any, ...] | None = None,
    *,
    path: bool = False,
    text: bool = False,
    resumable: bool = False,
    code: bool = False,
) -> Any:
    """A `resumable` setting may differ when a run is resumed, and `text` may hold any character.

    A path is both. So is the name of `code` to import, which is never taken from a saved file.
    """
    metadata = {
        "meaning": meaning,
        "allowed": allowed,
        "path": path,
        "text": text or path,
        "resumable": resumable or path or code,
        "code": code,
    }
    return field(default=default, metadata=metadata)


def section(kind: type, **defaults: Any) -> Any:
    return field(default_factory=lambda: kind(**defaults))


def walk(config: Any, prefix: str = "") -> Iterator[tuple[str, Any, Field[Any]]]:
    """The dotted key, the value and the field of every setting."""
    for entry in fields(config):
        value = getattr(config, entry.name)
        if is_dataclass(value):
            yield from walk(value, f"{prefix}{entry.name}.")
        else:
            yield prefix + entry.name, value, entry


def values(config: Any, prefix: str = "") -> dict[str, Any]:
    return {key: value for key, value, _ in walk(config, prefix)}


def _check_path(key: str, value: str) -> None:
    if not value or "\0" in str(value):
        raise InputError(f"{key} is empty; it must be a path")
    try:
        Path(value).expanduser()
    except RuntimeError:
        raise InputError(f"{key}={value} names no user's home: write ~/ for yours") from None


def validate(config: Any) -> None:
    for key, value, entry in walk(config):
        allowed = entry.metadata["allowed"]
        if entry.metadata["path"] and value is not None:
            _check_path(key, value)
        items = value if isinstance(value, list) else [value]
        if value is None or allowed is None or all(item in allowed for item in items):
            continue
        if isinstance(allowed, Interval | Pattern):
            raise InputError(f"{key}={value} is not possible: it must be {allowed}")
        names = [str(choice) for choice in allowed]
        hint = suggestion(str(value), names)
        raise InputError(f"{key}={value} is not one of {', '.join(names)}{hint}")
