"""The progress bar and the TensorBoard writer, for code that does not run under Lightning too."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

type CurveWriter = Callable[[int, Mapping[str, float]], None]

# tqdm's own lock is a semaphore that starts a tracking process, which complains after a kill.
tqdm.set_lock(threading.RLock())


def progress_bar(description: str, total: float, done: float = 0, enabled: bool = True) -> Any:
    return tqdm(
        desc=description,
        total=total,
        initial=done,
        disable=not enabled,
        # The mean rate since the start includes the pauses for scoring between epochs.
        smoothing=0,
        mininterval=0.2 if sys.stderr.isatty() else 30,
        dynamic_ncols=True,
        bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}",
    )


@cache
def quiet_writer_threads() -> None:
    """Call before any TensorBoard writer opens, so that a full disk gives no traceback.

    The writer's thread hands its error to the next write or flush, but also dies of it aloud. That
    may be after the writer has closed, so the hook stays.
    """
    report = threading.excepthook

    def hook(failure: threading.ExceptHookArgs) -> None:
        is_writer = type(failure.thread).__module__.startswith("tensorboard.")
        if not (is_writer and issubclass(failure.exc_type, OSError)):
            report(failure)

    threading.excepthook = hook


@contextmanager
def curve_writer(log_dir: Path | None) -> Iterator[CurveWriter]:
    """Yields write(step, values), which does nothing if there is no `log_dir`."""
    if log_dir is None:
        yield lambda step, values: None
        return
    from torch.utils.tensorboard import SummaryWriter

    quiet_writer_threads()
    with SummaryWriter(str(log_dir), max_queue=1000, flush_secs=10) as writer:

        def write(step: int, values: Mapping[str, float]) -> None:
            for name, value in values.items():
                writer.add_scalar(name, value, step)

        yield write
