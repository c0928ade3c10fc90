"""predictions.csv, which `predict` and `evaluate` both write."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from evo_nas import storage
from evo_nas.data.folder.scan import shown
from evo_nas.errors import InputError
from evo_nas.training.classifier import Answers

PREDICTIONS_FILE = "predictions.csv"


@contextmanager
def claimed(out: str | None, others: Sequence[str] = ()) -> Iterator[None]:
    """Of two commands that would write the same files, the second is refused before it works."""
    if out is None:
        yield
        return
    folder = Path(out).expanduser()
    try:
        claim = FileLock(folder / f".{PREDICTIONS_FILE}.lock", blocking=False).acquire()
    except Timeout:
        raise InputError(
            f"another predict or evaluate is writing to {shown(out)}: choose another out="
        ) from None
    with claim:
        for path in (folder / name for name in (PREDICTIONS_FILE, *others)):
            if path.exists():
                raise InputError(f"{shown(path)} would be overwritten: choose another out=")
        yield


def as_table(
    paths: list[str], classes: list[str], answers: Answers, **more: object
) -> pd.DataFrame:
    """A model from before `unfamiliar` leaves that column empty."""
    columns = {
        "path": paths,
        "label": [classes[index] for index in answers.predicted.tolist()],
        "confidence": answers.confidences.double().numpy().round(4),
        "unfamiliar": None if answers.unfamiliar is None else answers.unfamiliar.numpy(),
        **({} if answers.flagged is None else {"flagged": answers.flagged.numpy()}),
        **more,
    }
    table = pd.DataFrame(columns)
    if answers.probabilities is None:
        return table
    names = [f"probability_{name}" for name in classes]
    return table.join(pd.DataFrame(answers.probabilities.double().numpy().round(4), columns=names))


def write_predictions(folder: Path, table: pd.DataFrame) -> Path:
    words = {
        name: table[name].map({True: "true", False: "false"}) for name in table.select_dtypes(bool)
    }
    storage.write_table(folder / PREDICTIONS_FILE, table.assign(**words))
    return folder / PREDICTIONS_FILE
