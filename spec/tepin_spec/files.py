"""Where Tepin keeps files, and how it writes them so that a reader never sees half of one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from .errors import InputError


def cache_dir() -> Path:
    """The folder of fetched tools and cached builds: `$TEPIN_CACHE`, or the user's cache."""
    return Path(os.environ.get("TEPIN_CACHE") or user_cache_path("tepin")).absolute()


@contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` only if the block ends without an exception."""
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with scratch.open("xb") as file:
                yield file
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another path.") from error


def write_atomically(path: Path, content: bytes | str) -> None:
    with atomic_writer(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def read_text(path: Path, *, limit: int) -> str:
    """Reads a user's text file of at most `limit` bytes: UTF-8 or UTF-16, with any BOM and line ending."""
    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(raw) > limit:
        raise InputError(f"{path} is larger than the limit of {limit:,} bytes")
    try:
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")
