"""Failures that the user can act on. The command prints each as one line."""

import difflib
import re
from collections.abc import Iterable


class InputError(ValueError):
    """A file or a setting that cannot be used. The message names the cause."""


class TrainingError(RuntimeError):
    """Training could not go on. The message says what to change."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt `word`, or nothing if no known one is near."""
    spellings = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), list(spellings), n=1)
    return f"; did you mean {spellings[nearest[0]]}?" if nearest else ""


def printable(text: object) -> str:
    """Users' text for a terminal, which would obey an escape code in it."""
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]",
        lambda found: ascii(found[0])[1:-1],
        str(text),
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
