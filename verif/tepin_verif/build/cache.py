"""Entries of the cache that are named by their content, made once, and appear whole or not at all.

Beside an entry lie its `.lock`, its `.sum` and, while it is being made, a `.work` folder.
"""

import errno
import hashlib
import json
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from tepin_spec.errors import ToolError
from tepin_spec.files import cache_dir

from ..locks import locked
from ..progress import Progress

KEPT_ENTRIES, KEPT_BYTES = 100, 1 << 30
"""A shelf keeps whichever is more: a hundred simulators, or the thousands of small netlists of a sweep."""
_SPARED_SECONDS = 24 * 3600
_LOCK, _SUM, _WORK = ".lock", ".sum", ".work"
_CHUNK_BYTES = 1 << 20
_LEAST_FREE_BYTES = 1 << 20


def digest(*parts: object) -> str:
    """A name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def cached(shelf: str, name: str, make: Callable[[Path], Path], progress: Progress) -> Path:
    """The file `name` on a shelf. If it is missing or damaged, `make` produces it in a scratch folder."""
    entry = cache_dir() / shelf / name
    with suppress(OSError):  # it may be missing, and a read-only cache still serves
        os.utime(entry)  # first, so that no one prunes it between the check and its use
    if not _is_whole(entry):
        with locked(entry, f"another process to make {name}", progress):
            if not _is_whole(entry):
                if os.path.exists(entry):
                    progress(f"{entry} is damaged, and will be made again")
                _remove_abandoned_work(entry)
                _make(entry, make)
                prune(shelf)
    return entry


def prune(shelf: str) -> None:
    """Drops the least recently used entries, but none that a running job may still hold a path to."""
    with suppress(OSError):
        paths = (cache_dir() / shelf).iterdir()
        files = (path for path in paths if path.suffix not in (_LOCK, _SUM) and path.is_file())
        held = 0
        for count, entry in enumerate(sorted(files, key=os.path.getmtime, reverse=True), 1):
            status = entry.stat()
            held += status.st_size
            if count > KEPT_ENTRIES and held > KEPT_BYTES and status.st_mtime < time.time() - _SPARED_SECONDS:
                for suffix in ("", _SUM, _LOCK):
                    _beside(entry, suffix).unlink(missing_ok=True)


def sizes() -> dict[str, int]:
    """The bytes of disk that each folder of the cache takes. A file with several links counts once."""

    def size(folder: Path) -> int:
        blocks = {}
        for parent, _, names in os.walk(folder):
            for name in names:
                with suppress(OSError):  # a running build's files come and go
                    status = os.lstat(os.path.join(parent, name))
                    blocks[status.st_ino] = status.st_blocks
        return 512 * sum(blocks.values())

    return {folder.name: size(folder) for folder in sorted(cache_dir().glob("*/"))}


def _beside(entry: Path, suffix: str) -> Path:
    return entry.with_name(entry.name + suffix)


def _checksum(path: Path) -> bytes:
    """A CRC, which finds accidents as well as a hash would, and is quick enough for every use of an entry."""
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            crc = zlib.crc32(chunk, crc)
        return f"{file.tell()} {crc:08x}\n".encode()


def _is_whole(entry: Path) -> bool:
    try:
        if not _beside(entry, _SUM).exists():  # it was copied here alone, and there is little to judge by
            return entry.stat().st_size > 0
        return _beside(entry, _SUM).read_bytes() == _checksum(entry)
    except OSError:
        return False


def _make(entry: Path, make: Callable[[Path], Path]) -> None:
    try:
        with tempfile.TemporaryDirectory(
            prefix=entry.name + _WORK, dir=entry.parent, ignore_cleanup_errors=True
        ) as scratch:
            made = make(Path(scratch))
            # A tool that ignores a failed write leaves a short file, and reports success.
            if shutil.disk_usage(scratch).free < _LEAST_FREE_BYTES:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            _beside(entry, _SUM).write_bytes(_checksum(made))
            made.replace(entry)
    except OSError as error:
        raise ToolError(
            f"cannot make {entry}: {error.strerror or error}. "
            "Free some space, or set TEPIN_CACHE to another folder."
        ) from error


def _remove_abandoned_work(ours: Path) -> None:
    """Removes what killed processes left on the shelf of `ours`, whose lock the caller holds."""
    for work in list(ours.parent.glob(f"*{_WORK}*")):
        entry = work.with_name(work.name.rpartition(_WORK)[0])
        if entry == ours:
            shutil.rmtree(work, ignore_errors=True)
            continue
        with suppress(OSError), FileLock(_beside(entry, _LOCK), timeout=0):  # `Timeout` is an OSError
            shutil.rmtree(work, ignore_errors=True)
