"""The outcomes of a run, a line of JSON each, on disk as soon as they arrive."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from filelock import FileLock, Timeout

from tepin_spec.errors import InputError, TepinError, ToolError
from tepin_spec.files import NO_ROOM, write_atomically

from .jobs import Outcome

_HEADER = {"format": "tepin-journal", "version": 1}


class Journal:
    """Holds the outcomes of one version of the sources. An error is recorded, but never reused."""

    def __init__(self, path: Path, sources: str) -> None:
        self._path = path
        self._outcomes = {key: outcome for key, outcome in _read(path) if outcome.sources == sources}
        # Rewriting drops the outcomes of other sources, and a last line that a crash left unfinished.
        lines = (json.dumps(_HEADER) + "\n", *(_line(*entry) for entry in self._outcomes.items()))
        write_atomically(path, "".join(lines))

    def recall(self, key: str, name: str) -> Outcome | None:
        outcome = self._outcomes.get(key)
        return None if outcome is None or outcome.error else replace(outcome, name=name, reused=True)

    def record(self, key: str, outcome: Outcome) -> None:
        try:
            with self._path.open("a") as file:
                file.write(_line(key, outcome))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise _kind_of(error)(
                f"cannot write {self._path}: {error.strerror}. Mend that, and resume."
            ) from error


@contextmanager
def open_journal(path: Path, sources: str) -> Iterator[Journal]:
    """The journal at `path`, which no other run may use meanwhile."""
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"another run is using {path.parent}. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise _kind_of(error)(
            f"cannot write in {path.parent}: {error.strerror}. Choose another folder."
        ) from error
    try:
        yield Journal(path, sources)
    finally:
        lock.release()


def _kind_of(error: OSError) -> type[TepinError]:
    """A full disk is no fault of the input."""
    return ToolError if error.errno in NO_ROOM else InputError


def _line(key: str, outcome: Outcome) -> str:
    return json.dumps({"key": key, **asdict(outcome)}) + "\n"


def _read(path: Path) -> Iterator[tuple[str, Outcome]]:
    if not path.exists():
        return
    try:
        with path.open("rb") as file:
            if file.readline(1000).strip() != json.dumps(_HEADER).encode():
                raise InputError(
                    f"{path} is not a journal of version {_HEADER['version']}. "
                    "Delete it, or choose another folder."
                )
            for line in file:
                try:
                    record = json.loads(line)
                    yield record.pop("key"), Outcome(**record)
                except (ValueError, TypeError, KeyError, AttributeError):
                    continue  # its job runs again
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
