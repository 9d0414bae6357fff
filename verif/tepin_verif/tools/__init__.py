"""Finds Verilator, Yosys, Icarus and libpython, or installs them from conda-forge into the cache."""

from . import libpython, programs
from .libpython import require_libpython
from .programs import Tool, require
from .status import ToolStatus

__all__ = ["Tool", "ToolStatus", "require", "require_libpython", "survey"]


def survey() -> list[ToolStatus]:
    """What `require` and `require_libpython` would find. Installs nothing."""
    return [*programs.statuses(), libpython.status()]
