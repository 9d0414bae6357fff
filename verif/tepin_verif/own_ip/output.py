"""Writes what `generate` adds for a user's blocks: copies of their files, or a shell to start from."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tepin_spec.errors import InputError
from tepin_spec.files import write_atomically

from .replacement import OWN_FOLDER

_MANIFEST = f"{OWN_FOLDER}/.copied"


def check_copies(copies: Mapping[str, str], out_dir: Path) -> None:
    """Refuses to overwrite a file that is no copy from an earlier run."""
    earlier = _earlier_copies(out_dir)
    _check_free({name: text for name, text in copies.items() if name not in earlier}, out_dir)


def write_copies(copies: Mapping[str, str], out_dir: Path) -> None:
    """`copies` is text by path. Those of an earlier run that are no longer needed are removed."""
    for name in (_earlier_copies(out_dir) | {_MANIFEST}) - copies.keys():
        with suppress(OSError):
            (out_dir / name).unlink()
            for folder in Path(name).parents[:-1]:
                (out_dir / folder).rmdir()
    with suppress(OSError):
        (out_dir / OWN_FOLDER).rmdir()
    if copies:
        write_atomically(out_dir / _MANIFEST, "".join(f"{name}\n" for name in copies))
    for name, text in copies.items():
        write_atomically(out_dir / name, text)


def write_new(files: Mapping[str, str], out_dir: Path) -> None:
    """Writes all the files, or none if that would change one that exists."""
    _check_free(files, out_dir)
    for name, text in files.items():
        write_atomically(out_dir / name, text)


def _check_free(files: Mapping[str, str], out_dir: Path) -> None:
    for name, text in files.items():
        if ((path := out_dir / name).exists() or path.is_symlink()) and _content(path) != text.encode():
            raise InputError(
                f"{path} exists, and Tepin will not overwrite it. Move it, or choose another folder."
            )


def _earlier_copies(out_dir: Path) -> set[str]:
    names = (_content(out_dir / _MANIFEST) or b"").decode(errors="replace").split()
    return {name for name in names if name.startswith(f"{OWN_FOLDER}/") and ".." not in Path(name).parts}


def _content(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes() if path.is_file() else None
    return None
