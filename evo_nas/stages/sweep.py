"""sweep.csv: one table of a sweep's runs."""

from pathlib import Path

import pandas as pd

from evo_nas import storage
from evo_nas.config import saved

_SHOWN = (
    "test_accuracy",
    "test_balanced_accuracy",
    "fitness",
    "supernet_accuracy",
    "params",
    "seconds",
)


def summarise(folder: Path) -> None:
    """A row for each job that has begun: the settings in which jobs differ, and its metrics."""
    jobs = sorted(
        (path.parent for path in folder.glob(f"[0-9]*/{saved.CONFIG_FILE}")),
        key=lambda job: job.name.zfill(9),
    )
    if not jobs:
        return
    settings = pd.json_normalize([saved.read(job) for job in jobs]).drop(columns="out")
    varied = settings.loc[:, settings.map(str).nunique() > 1]
    metrics = pd.DataFrame(
        [storage.read_metrics(job) if (job / "metrics.json").exists() else {} for job in jobs]
    )
    table = pd.concat([pd.DataFrame({"job": [job.name for job in jobs]}), varied, metrics], axis=1)
    storage.write_table(folder / "sweep.csv", table.loc[:, ~table.columns.duplicated()])
    shown = pd.concat([table["job"], varied, metrics.filter(_SHOWN)], axis=1)
    print(f"\n{shown.to_string(index=False)}\nAll the figures: {folder / 'sweep.csv'}")
