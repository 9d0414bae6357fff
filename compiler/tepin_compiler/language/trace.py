"""The record that running a kernel leaves: instructions on unlimited registers, each with its source line."""

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import NamedTuple, ParamSpec, TypeVar

from tepin_spec.errors import InputError

ZERO = 0  # the register that always holds 0
LABEL, CONSTANT = "label", "li"

_LANGUAGE = str(Path(__file__).parent)
_PACKAGE = Path(__file__).parents[1]
_current: ContextVar["Trace"] = ContextVar("trace")

P = ParamSpec("P")
R = TypeVar("R")


@functools.cache
def _short_path(file: str) -> str:
    path = Path(file)
    return path.relative_to(_PACKAGE.parent).as_posix() if path.is_relative_to(_PACKAGE) else path.name


def _caller() -> tuple[str, int]:
    """The innermost line of Python outside the language itself."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith((_LANGUAGE, contextlib.__file__)):
        frame = frame.f_back
    return _short_path(frame.f_code.co_filename), frame.f_lineno


class KernelError(InputError):
    """A mistake in a kernel. The message starts with the kernel's file and line."""

    def __init__(self, message: str) -> None:
        file, line = _caller()
        super().__init__(f"{file}:{line}: {message}")


class Origin(NamedTuple):
    operation: int | None
    kernel: str
    file: str
    line: int


@dataclass
class Step:
    """An instruction of `tepin_spec.isa`, a label or a constant. `target` is a label's number."""

    name: str
    origin: Origin
    registers: dict[str, int]
    fields: dict[str, int]
    target: int | None = None


@dataclass
class _Block:
    """The body of a loop or a conditional. What it computes exists only until it ends."""

    registers: set[int] = field(default_factory=set)
    known: dict[Hashable, int] = field(default_factory=dict)


class Trace:
    """Collects the instructions of the kernels that run inside `with trace:`."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.issued = 0  # how many of the steps go to a unit
        self.operation: int | None = None
        self.kernel = "main"
        self.tile_state: dict[Hashable, Hashable] = {}
        self._blocks = [_Block({ZERO})]
        self._numbers = itertools.count(1)

    def __enter__(self) -> "Trace":
        self._token = _current.set(self)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                self.check_depth(1)
                self.emit("ecall")
        finally:
            _current.reset(self._token)

    def new_register(self) -> int:
        self._blocks[-1].registers.add(register := next(self._numbers))
        return register

    def new_label(self) -> int:
        return next(self._numbers)

    def emit(self, name: str, target: int | None = None, /, **operands: int) -> None:
        registers: dict[str, int] = {
            key: operands.pop(key) for key in ("rs1", "rs2", "rd") if key in operands
        }
        for register in registers.values():
            if not any(register in block.registers for block in self._blocks):
                raise KernelError(
                    "this uses a scalar from a loop or a conditional that has ended. Carry it in a Variable."
                )
        if name == LABEL:
            self.tile_state.clear()
        self.steps.append(
            Step(name, Origin(self.operation, self.kernel, *_caller()), registers, operands, target)
        )

    def compute(self, name: str, /, **operands: int) -> int:
        """Emits an instruction, and returns the new register that takes its result."""
        self.emit(name, None, rd=(result := self.new_register()), **operands)
        return result

    def once(self, key: Hashable, compute: Callable[[], int]) -> int:
        """The register that holds the value called `key`, computing it unless every path here already has."""
        for block in self._blocks:
            if key in block.known:
                return block.known[key]
        self._blocks[-1].known[key] = register = compute()
        return register

    def check_depth(self, depth: int) -> None:
        if len(self._blocks) != depth:
            raise KernelError("`break` or `return` left a run-time loop. Use `while_` or `when`.")

    def open_block(self) -> int:
        self._blocks.append(_Block())
        return len(self._blocks)

    def close_block(self, depth: int) -> None:
        self.check_depth(depth)
        self._blocks.pop()

    @contextlib.contextmanager
    def discarded(self) -> Iterator[None]:
        """A block that can never run, and leaves nothing."""
        length, issued, tile_state = len(self.steps), self.issued, dict(self.tile_state)
        depth = self.open_block()
        yield
        self.close_block(depth)
        del self.steps[length:]
        self.issued, self.tile_state = issued, tile_state

    @contextlib.contextmanager
    def attribute_to(self, operation: int) -> Iterator[None]:
        """Marks instructions as part of an operation of the program's table (PROG-10)."""
        outer, self.operation = self.operation, operation
        yield
        self.operation = outer


def current() -> Trace:
    if (trace := _current.get(None)) is None:
        raise KernelError("kernels run only inside `with Trace():`")
    return trace


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Gives the function's name to the instructions that it leaves."""

    @functools.wraps(function)
    def traced(*arguments: P.args, **options: P.kwargs) -> R:
        trace = current()
        outer, trace.kernel = trace.kernel, function.__name__
        result = function(*arguments, **options)
        trace.kernel = outer
        return result

    return traced
