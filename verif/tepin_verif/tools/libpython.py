"""The shared library of Python that a simulator loads to run a bench."""

import os
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from find_libpython import find_libpython

from tepin_spec.errors import ToolError

from .installation import Installation
from .status import ToolStatus

_PYTHON = sysconfig.get_python_version()
# Any release of one minor version loads this environment's packages. The library needs its own Python's
# standard modules, since each build chooses which of them to link in.
_INSTALLATION = Installation(
    "libpython",
    (f"libpython {_PYTHON}.*", f"python {_PYTHON}.*"),
    f"install it (Debian: libpython{_PYTHON}), or set LIBPYTHON_LOC to its path",
)
_MISSING = f"{sys.executable} has no shared library, which cocotb needs"


@dataclass(frozen=True)
class EmbeddedPython:
    """The library that a simulator loads to run Python, and the variables that show it our modules."""

    library: Path
    env: Mapping[str, str]


def require_libpython() -> EmbeddedPython:
    """This Python's shared library or, where it is linked statically, as Debian's is, conda-forge's."""
    paths = [os.path.abspath(entry) for entry in sys.path]
    if library := _own():
        return EmbeddedPython(library, {"PYTHONPATH": os.pathsep.join(paths)})
    _INSTALLATION.complete(_MISSING)
    if not (library := _fetched()):
        raise ToolError(_INSTALLATION.damage("libpython is missing"))
    standard = Path(sysconfig.get_path("stdlib"))
    ours = (path for path in paths if Path(path) not in (standard, standard / "lib-dynload"))
    env = {"PYTHONHOME": str(_INSTALLATION.prefix), "PYTHONPATH": os.pathsep.join(ours)}
    return EmbeddedPython(library, env)


def status() -> ToolStatus:
    name, purpose, own = _INSTALLATION.name, "the benches", _own()
    if library := own or _fetched():
        return ToolStatus(name, purpose, True, "PATH" if own else "cache", library, _PYTHON, "")
    return ToolStatus(name, purpose, False, None, None, None, _INSTALLATION.remedy(_MISSING))


def _own() -> Path | None:
    found = os.environ.get("LIBPYTHON_LOC") or find_libpython()
    return Path(found) if found else None


def _fetched() -> Path | None:
    library = _INSTALLATION.prefix / "lib" / f"libpython{_PYTHON}.so.1.0"
    return library if _INSTALLATION.is_complete and library.exists() else None
