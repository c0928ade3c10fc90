"""Failures that the user can act on. The command prints each as one line."""

import difflib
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


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
