"""A user's kernel as the subject of a search. Its file defines `arguments()` and `reference` beside it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tepin_compiler.launch import KernelFile, build
from tepin_compiler.launch.signature import reported
from tepin_spec.config import ChipConfig, config_from_dict
from tepin_spec.errors import InputError
from tepin_verif.tuning.search import Knobs

from .kernel_check import Mismatch, check


@dataclass(frozen=True)
class KernelRun:
    """Plain data, so that a worker can be sent it. `named` is `FILE.py:NAME`."""

    named: str
    config: Mapping[str, Any]

    @classmethod
    def open(cls, named: str, config: ChipConfig) -> "KernelRun":
        file = KernelFile(named)
        subject = cls(f"{file.path}:{file.name}", config.to_dict())
        if not subject.choices():
            raise InputError(
                f"{file.name} has nothing to search. Annotate a keyword-only parameter with Literal[...]."
            )
        for name, default in subject.default().items():
            for value in (default, *subject.choices()[name]):
                if not isinstance(value, int | float | str | None):
                    raise file.signature.error(
                        f"a record cannot hold {name}={value!r}. Search over numbers or strings, and look "
                        "the value up in the kernel."
                    )
        if problem := subject.check(subject.default()):
            raise InputError(f"with its default parameters, {problem}")
        return subject

    @property
    def files(self) -> list[Path]:
        """The kernel's own, and those beside it, which it may import."""
        return sorted(path for path in self._file.path.parent.glob("*.py") if path.is_file())

    def default(self) -> Knobs:
        options = self._file.signature.options
        return {
            name: values[0] if options[name].default is options[name].empty else options[name].default
            for name, values in self.choices().items()
        }

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return self._file.signature.choices()

    def estimate(self, knobs: Knobs) -> int:
        from tepin_fsim.timing import TimingModel

        built = build(self._file.kernel, self._arguments(), config_from_dict(self.config), knobs)
        return TimingModel(built.program).run().cycles

    def check(self, knobs: Knobs) -> str | None:
        result = self._check(knobs, "fsim-rtl")
        return result if isinstance(result, str) else None

    def confirm(self, knobs: Knobs) -> int | str | None:
        return self._check(knobs, "rtl")

    @cached_property
    def _file(self) -> KernelFile:
        return KernelFile(self.named)

    def _beside(self, name: str) -> Callable[..., Any]:
        """A function of the kernel's file, whose own errors give their line."""
        path = self._file.path
        if not callable(function := getattr(self._file.module, name, None)):
            raise InputError(
                f"{path} has no function `{name}`. A search needs `arguments()`, which returns the "
                "kernel's inputs, and `reference`, its PyTorch function."
            )
        first = function.__code__.co_firstlineno if hasattr(function, "__code__") else 0
        return reported(str(path), (path.name, first))(function)

    def _arguments(self) -> Sequence[object]:
        """One array stands for itself, and not for its rows."""
        given = self._beside("arguments")()
        return given if isinstance(given, tuple | list) else [given]

    def _check(self, knobs: Knobs, backend: str) -> int | str | None:
        try:
            return check(
                self._file.kernel,
                self._beside("reference"),
                *self._arguments(),
                config=config_from_dict(self.config),
                backend=backend,
                parameters=knobs,
            ).cycles
        except Mismatch as mismatch:
            return str(mismatch)
