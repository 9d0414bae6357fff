"""What a kernel's signature says, and the call that traces it."""

import functools
import inspect
import traceback
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from tepin_spec.config import ChipConfig
from tepin_spec.errors import InputError, TepinError

from ..kernels.matmul import Units, parallel_matmul
from ..language.layouts import Layout
from ..language.placements import Placement
from ..language.system import System
from ..language.tensors import DType, Tensor, Traits
from ..language.tiles import Tile, Transposed
from ..language.trace import KernelError, Place, current, is_compilers, short_path
from ..language.workspace import Workspace

Kernel = Callable[..., Any]


def new_workspace(
    config: ChipConfig, index: int, slices: int, system: System, allocate: Callable[[int], int]
) -> Workspace:
    def product(out: Tile, a: Tile, b: Tile | Transposed, *, accumulate: bool) -> None:
        parallel_matmul(out, a, b, Units.of(config), accumulate=accumulate)

    return Workspace(config, index, slices, system, allocate, product)


@contextmanager
def reported(file: str, place: Place) -> Iterator[None]:
    """Turns Python's own errors into ones that give the last line reached in `file`, or else `place`."""
    try:
        yield
    except TepinError:
        raise
    except Exception as error:
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename == file]
        line = frames[-1].lineno or 0 if frames else place[1]
        raise KernelError(f"{type(error).__name__}: {error}", (place[0], line)) from error


class Signature:
    """A kernel's positional arguments are its inputs, and its keyword-only ones compile-time parameters."""

    def __init__(self, kernel: Kernel, parameters: Mapping[str, object] | None = None) -> None:
        function = kernel
        while isinstance(function, functools.partial):
            function = function.func
        if not inspect.isfunction(function := inspect.unwrap(function)):
            raise InputError(f"a kernel must be a Python function, not {type(kernel).__name__}")
        self._kernel, self._file = kernel, function.__code__.co_filename
        self.name: str = function.__name__
        self.place: Place = short_path(self._file), function.__code__.co_firstlineno
        with reported(self._file, self.place):
            every = inspect.signature(kernel, eval_str=True).parameters.values()
        self.inputs = [each for each in every if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self.options = {each.name: each for each in every if each.kind == each.KEYWORD_ONLY}
        self.parameters = dict(parameters or {})
        for name in self.parameters.keys() - self.options.keys():
            known = ", ".join(self.options) or "none"
            raise self.error(
                f"{self.name} has no parameter {name!r}. Its keyword-only arguments are: {known}."
            )

    def error(self, message: str) -> KernelError:
        return KernelError(message, self.place)

    def check_count(self, given: Sequence[object], what: str = "") -> None:
        needed = sum(each.default is each.empty for each in self.inputs)
        if not needed <= len(given) <= len(self.inputs):
            names = ", ".join(each.name for each in self.inputs)
            raise self.error(f"{self.name} takes ({names}), and is given {len(given)}{what}")

    def traits(self, position: int) -> Traits:
        """What the annotation of an input says."""
        name, annotation = self.inputs[position].name, self.inputs[position].annotation
        if isinstance(annotation, DType | Placement | Layout):
            raise self.error(f"annotate {name} as `tl.Tensor[tl.{annotation}]`, not as `tl.{annotation}`")
        extras = getattr(annotation, "__metadata__", ())
        return next((each for each in extras if isinstance(each, Traits)), Traits())

    def choices(self) -> dict[str, tuple[object, ...]]:
        """The values to search, of each parameter that is annotated with `Literal`."""
        return {
            name: typing.get_args(each.annotation)
            for name, each in self.options.items()
            if typing.get_origin(each.annotation) is Literal
        }

    @contextmanager
    def running(self, workspace: Workspace) -> Iterator[None]:
        """What is traced in the block belongs to the kernel: to its `def`, outside `call`."""
        trace = current()
        outer = trace.workspace, trace.kernel, trace.place
        trace.workspace, trace.kernel, trace.place = workspace, self.name, self.place
        yield
        trace.workspace, trace.kernel, trace.place = outer

    def call(self, *inputs: object) -> Tensor | tuple[Tensor, ...]:
        """Traces the kernel, inside `running`."""
        trace = current()
        named = list(zip((each.name for each in self.inputs), inputs, strict=False))
        trace.note(lambda show: f"kernel {self.name}({', '.join(f'{k}={show(v)}' for k, v in named)})")
        depth = trace.open_block()
        trace.in_user_kernel, trace.place = not is_compilers(self._file), None
        with reported(self._file, self.place):
            result = self._kernel(*inputs, **self.parameters)
        trace.in_user_kernel, trace.place = False, self.place
        results = result if isinstance(result, tuple) else (result,)
        if not results or not all(isinstance(each, Tensor) for each in results):
            raise self.error(f"{self.name} must return a tensor or a tuple of them, not {result!r}")
        trace.note(lambda show: f"return {', '.join(map(show, results))}")
        trace.merge_block(depth)
        return result
