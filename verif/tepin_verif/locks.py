"""One maker at a time for each entry of the cache."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tepin_spec.errors import ToolError

from .progress import Progress, say


@contextmanager
def locked(path: Path, waiting_for: str, progress: Progress = say) -> Iterator[None]:
    """Holds the lock of one entry in the cache. The system releases it if the holder is killed."""
    lock = FileLock(path.with_name(path.name + ".lock"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            progress(f"waiting for {waiting_for}")
            lock.acquire()
    except OSError as error:
        raise ToolError(
            f"cannot write in {path.parent}: {error.strerror}. Set TEPIN_CACHE to a writable folder."
        ) from error
    try:
        yield
    finally:
        lock.release()
