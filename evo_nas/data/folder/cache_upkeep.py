"""Where a cache's entries lie, and when they go. A file that any run has open is never deleted."""

import atexit
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

_DAYS_KEPT, _MOST_BYTES = 30, 20 * 2**30


@contextmanager
def workplace(entry: Path) -> Iterator[Path]:
    """`entry`, locked. If it cannot be written, a folder that lasts as long as this process."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(entry / ".lock"))
            # This also marks the entry as used just now.
            tempfile.TemporaryFile(dir=entry).close()
            os.utime(entry)
        except OSError:
            entry = Path(tempfile.mkdtemp(prefix="evo_nas-"))
            atexit.register(shutil.rmtree, entry, ignore_errors=True)
        yield entry


def lease(pixels: Path) -> BaseFileLock | None:
    """While this is held, `pixels` stays. The system releases it if its process dies."""
    with suppress(OSError):
        lock = FileLock(f"{pixels}.{uuid.uuid4().hex}.lease", thread_local=False)
        lock.acquire()
        return lock
    return None


def _in_use(pixels: Path) -> bool:
    for path in pixels.parent.glob(f"{pixels.name}.*.lease"):
        try:
            with FileLock(path, blocking=False):
                pass
            path.unlink(missing_ok=True)
        except OSError:
            return True
    return False


def tidy(entry: Path, keep: Path | None) -> bool:
    """Deletes the unused pixels of a locked entry, and says whether none but `keep` are left."""
    for partial in entry.glob(".*.partial"):
        partial.unlink()
    for pixels in list(entry.glob("*.pixels")):
        if not _in_use(pixels) and pixels != keep:
            with suppress(OSError):
                pixels.unlink()
    return set(entry.glob("*.pixels")) <= {keep}


def evict(cache: Path) -> None:
    """Entries go once they are old, or the oldest first once the cache is large."""
    with suppress(OSError):
        entries = [
            (entry.stat().st_mtime, entry)
            for entry in cache.iterdir()
            if re.fullmatch("[0-9a-f]{16}", entry.name) and any(entry.glob("*.pixels*"))
        ]
        total = 0
        for used, entry in sorted(entries, reverse=True):
            total += sum(file.stat().st_size for file in entry.glob("*.pixels"))
            if total > _MOST_BYTES or time.time() - used > _DAYS_KEPT * 86400:
                with suppress(OSError), FileLock(entry / ".lock", blocking=False):
                    if tidy(entry, keep=None):
                        for file in [*entry.glob("index.*"), *entry.glob("*.npz")]:
                            file.unlink(missing_ok=True)
                # The lock's own file can go only once it is closed.
                if {file.name for file in entry.iterdir()} <= {".lock"}:
                    shutil.rmtree(entry, ignore_errors=True)
