"""The argument types that the jobs share, and checks that refuse a bad one before any long work."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from tepin_spec.config import ChipConfig
from tepin_spec.errors import InputError
from tepin_verif.own_ip import Replacement, read_replacements

Config = ChipConfig | str | Path
PathLike = str | os.PathLike[str]
Replace = Mapping[str, PathLike] | None
"""The file list of a user's block, by the IP whose place it takes."""
Kernels = Mapping[str, Callable[..., object]] | None
"""A user's kernel, by a pattern for the names of the operations that it computes."""

DEFAULT_CONFIG = "small"
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_PRECISION = "mxfp8"
DEFAULT_POSITION = 128
"""Of the decode token that `ppa` and `sweep` measure."""


def output_folder(path: PathLike) -> Path:
    """A folder that exists or can be made. Nothing is written yet."""
    folder = Path(path)
    nearest = next(parent for parent in (folder, *folder.absolute().parents) if os.path.lexists(parent))
    if not nearest.is_dir():
        raise InputError(f"{nearest} is not a folder. Choose another path for the output.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write in {nearest}. Choose another path for the output.")
    return folder


def output_file(path: PathLike) -> Path:
    file = Path(path)
    if file.is_dir():
        raise InputError(f"{file} is a folder. Give a file's path for the output.")
    output_folder(file.parent)
    return file


def own_blocks(
    replace: Replace, *, runs_rtl: bool = True, remedy: str = "Add --backend rtl"
) -> tuple[Replacement, ...]:
    if not isinstance(replace, Mapping | None):
        raise InputError(f'replace must give file lists by IP, as {{"endpoint": "files.f"}}, not {replace!r}')
    if replace and not runs_rtl:
        raise InputError(f"--replace changes the Verilog, and this runs none. {remedy}, or leave it out.")
    return read_replacements(replace)


def positive(name: str, value: int | None) -> None:
    if value is not None and (type(value) is not int or value < 1):
        raise InputError(f"{name} must be a whole number from 1 up, not {value!r}")


def check_position(position: int, context: int) -> None:
    if type(position) is not int or not 0 <= position < context:
        raise InputError(f"--position must be from 0 to {context - 1:,} for this model, not {position!r}")
