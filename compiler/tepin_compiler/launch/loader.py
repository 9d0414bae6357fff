"""Kernels that a command line names. Loading one runs the user's own file, as an import would."""

import functools
import importlib.util
import os
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from tepin_spec.errors import InputError

from ..language.trace import KernelError
from .signature import Kernel, Signature, reported


def _import(path: Path) -> ModuleType:
    """Under a name that no other module has, and that a worker gives the same file.

    As under `python FILE.py`, it can import the modules beside it.
    """
    name = f"_tepin_kernels_{zlib.crc32(bytes(path)):08x}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # last, so that it hides no module that Tepin imports later
    with reported(str(path), (path.name, 0)):
        try:
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except SyntaxError as error:
            raise KernelError(f"SyntaxError: {error.msg}", (path.name, error.lineno or 0)) from error
    return module


class KernelFile:
    """The file that `FILE.py:NAME` names, once it has run, and the `kernel` in it."""

    def __init__(self, named: str) -> None:
        file, _, self.name = named.rpartition(":")
        if not file.endswith(".py") or not self.name.isidentifier():
            raise InputError(f"a kernel is named as FILE.py:NAME, not {named!r}")
        self.path = Path(os.path.expanduser(file)).resolve()  # a shell leaves a ~ after = alone
        if not self.path.is_file():
            raise InputError(f"the kernel's file {file!r} does not exist")
        self.module = module = _import(self.path)
        if not hasattr(module, self.name):
            own = [
                key
                for key, value in vars(module).items()
                if getattr(value, "__module__", 0) == module.__name__
            ]
            raise InputError(f"{file} has no {self.name}. It defines: {', '.join(own) or 'nothing'}.")
        self.kernel: Kernel = getattr(module, self.name)
        self.signature = Signature(self.kernel)


def load_kernels(assignments: Sequence[str]) -> dict[str, Kernel]:
    """`compile_model`'s `kernels`, from options of the form `PATTERN=FILE.py:NAME`."""
    kernels, load = {}, functools.cache(KernelFile)
    for assignment in assignments:
        pattern, _, named = assignment.partition("=")
        if not pattern or not named:
            raise InputError(f"--kernel takes PATTERN=FILE.py:NAME, not {assignment!r}")
        if pattern in kernels:
            raise InputError(f"--kernel gives two kernels for {pattern}")
        kernels[pattern] = load(named).kernel
    return kernels
