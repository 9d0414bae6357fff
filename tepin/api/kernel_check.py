"""`tl.check`: a kernel's results against a PyTorch function's."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tepin_compiler.launch import Kernel, KernelProgram
from tepin_spec.errors import InputError, TepinError
from tepin_spec.isa import Format
from tepin_verif.progress import Progress, say

from .arguments import DEFAULT_CONFIG, Config
from .kernels import Result, build_and_run, open_kernel

TOLERANCES = {Format.F32: 2**-14, Format.BF16: 2**-6, Format.E4M3: 2**-2, Format.E2M1: 0.75}


class Mismatch(TepinError, AssertionError):
    """A kernel's result is not its reference's."""

    exit_status = 1


def _errors(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each element's error, over the larger of its expected size and its row's RMS."""
    finite = np.where(np.isfinite(expected), expected, 0)
    scale = np.maximum(np.abs(finite), np.sqrt(np.square(finite).mean(axis=1, keepdims=True)))
    with np.errstate(all="ignore"):
        errors = np.abs(actual - expected) / scale
    agree = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(agree, 0, np.where(np.isnan(errors), np.inf, errors))


def _writer(built: KernelProgram, slice_index: int, address: int) -> str:
    """Words for the line that last wrote a byte."""
    from tepin_fsim import Simulator, TileEvent

    program, writers = built.program, []

    def observe(event: TileEvent) -> None:
        for region in event.writes if event.slice == slice_index else ():
            offset = address - region.address
            row = min(offset // region.stride, region.rows - 1) if region.stride else 0
            if offset >= 0 and offset - row * region.stride < region.bytes:
                writers.append(event.pc)

    with open_kernel("fsim-rtl", built) as fsim:
        assert isinstance(fsim, Simulator)
        fsim.observe(observe)
        fsim.run(program.entry)
    code = program.locate(slice_index, writers[-1]) if writers else None
    return f"Slice {slice_index} " + (
        f"last wrote it at {code.file}:{code.line}." if code else "never wrote it."
    )


def _expected(
    reference: Callable[..., Any], built: KernelProgram, arguments: tuple[object, ...]
) -> list[np.ndarray]:
    import torch

    def given(held: object, original: object) -> object:
        if not isinstance(held, np.ndarray):
            return held
        tensor = torch.tensor(np.ascontiguousarray(held)).reshape(np.shape(original))  # type: ignore[call-overload]
        return tensor if tensor.is_floating_point() else tensor.long()

    with torch.no_grad():
        results = reference(*map(given, built.inputs, arguments))
    results = results if isinstance(results, tuple | list) else (results,)
    if not all(isinstance(each, torch.Tensor | np.ndarray) for each in results):
        raise InputError("the reference must return a tensor, or a tuple of them")
    return [torch.as_tensor(each).double().numpy() for each in results]


def _compare(
    built: KernelProgram, number: int, actual: np.ndarray, expected: np.ndarray, tolerance: float
) -> float:
    name = f"result {number} of {built.signature.name}" if built.returns_tuple else built.signature.name
    if expected.shape != actual.shape and (
        expected.ndim > 1 or 1 not in actual.shape or expected.size != actual.size
    ):
        raise Mismatch(f"{name} has the shape {actual.shape}, and the reference has {expected.shape}")
    if not actual.size:
        return 0.0
    expected = expected.reshape(actual.shape)
    errors = _errors(actual.astype(np.float64), expected)
    allowed = 0.0 if actual.dtype == np.int32 else tolerance
    row, column = map(int, np.unravel_index(errors.argmax(), errors.shape))
    if errors[row, column] > allowed:
        unset = " A tensor from `tl.empty` starts as NaNs." if np.isnan(actual[row, column]) else ""
        raise Mismatch(
            f"{name} differs from the reference in {np.count_nonzero(errors > allowed):,} of {errors.size:,} "
            f"elements. The worst is [{row}, {column}]: {actual[row, column]:.7g} for "
            f"{expected[row, column]:.7g}, an error of {errors[row, column]:.3g} where {allowed:.3g} is "
            f"allowed. {_writer(built, *built.locate(number, row, column))}{unset}"
        )
    return float(errors[row, column])


def check(
    kernel: Kernel,
    reference: Callable[..., Any],
    *arguments: object,
    tolerance: float | None = None,
    config: Config = DEFAULT_CONFIG,
    backend: str = "fsim-rtl",
    parameters: Mapping[str, object] | None = None,
    progress: Progress = say,
) -> Result:
    """As `run`, and raises `Mismatch` unless the results are those of `reference`.

    `reference` gets the arguments as the chip holds them, already rounded, in PyTorch's FP32 or int64.
    The default tolerance is that of the narrowest format which the kernel itself rounds to.
    """
    if not callable(reference):
        raise InputError(f"the reference must be a function, not {type(reference).__name__}")
    if tolerance is not None and not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise InputError(f"the tolerance must be a finite number that is not negative, not {tolerance!r}")
    built, result = build_and_run(kernel, arguments, config, backend, parameters, progress)
    if tolerance is None:
        tolerance = max(TOLERANCES[format] for format in {Format.F32, *built.rounded})
    outputs = result.output if built.returns_tuple else (result.output,)
    expected = _expected(reference, built, arguments)
    if len(expected) != len(outputs):
        raise Mismatch(
            f"{built.signature.name} gives {len(outputs)} results, and the reference {len(expected)}"
        )
    errors = [
        _compare(built, number, *pair, tolerance)
        for number, pair in enumerate(zip(outputs, expected, strict=True))
    ]
    return replace(result, error=max(errors), tolerance=tolerance)
