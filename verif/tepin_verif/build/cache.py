"""Entries of the cache that are named by their content, made once, and appear whole or not at all."""

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tepin_spec.errors import ToolError
from tepin_spec.files import cache_dir

from ..progress import Progress
from ..tools import locked

KEPT_ENTRIES = 100
_SPARED_SECONDS = 24 * 3600


def digest(*parts: object) -> str:
    """A name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def cached(shelf: str, name: str, make: Callable[[Path], Path], progress: Progress) -> Path:
    """The file `name` on a shelf. If it is missing, `make` produces it inside the scratch folder it gets."""
    entry = cache_dir() / shelf / name
    if not entry.exists():
        with locked(entry, f"another process to make {name}", progress):
            if not entry.exists():
                _make(entry, make)
                _prune(entry.parent)
    with suppress(OSError):  # a read-only cache still serves
        os.utime(entry)
    return entry


def _make(entry: Path, make: Callable[[Path], Path]) -> None:
    for abandoned in entry.parent.glob(f"{entry.name}.work*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    try:
        with tempfile.TemporaryDirectory(
            prefix=f"{entry.name}.work", dir=entry.parent, ignore_cleanup_errors=True
        ) as scratch:
            make(Path(scratch)).replace(entry)
    except OSError as error:
        raise ToolError(f"cannot make {entry}: {error}. Free some space, or set TEPIN_CACHE.") from error


def _prune(shelf: Path) -> None:
    """Drops the least recently used entries, but none that a running job may still hold a path to."""
    with suppress(OSError):
        entries = sorted((path.stat().st_mtime, path) for path in shelf.iterdir() if not path.suffix)
        for used, path in entries[:-KEPT_ENTRIES]:
            if used < time.time() - _SPARED_SECONDS:
                path.unlink()
                path.with_suffix(".lock").unlink(missing_ok=True)
