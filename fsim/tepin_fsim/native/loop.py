"""The fetch-execute loop: the one compiled function that Python calls."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numba import njit

import tepin_spec.isa
import tepin_spec.machine
from tepin_spec.isa import Unit
from tepin_spec.machine import Cause

from ..state import WORD_MASK, Stop, Undefined
from .aliasing import find_overlap, mark_written
from .checks import check_operands
from .primitives import Record, core_at, inlined, pointer
from .scalar import run_scalar
from .tensor import run_tensor
from .vector import run_vector


@inlined
def _is_watched(core: Record) -> bool:
    watched, low, high = pointer(core.watched, np.int64), 0, core.watched_count
    while low < high:
        middle = low + high >> 1
        if watched[middle] == core.pc:
            return True
        low, high = (middle + 1, high) if watched[middle] < core.pc else (low, middle)
    return core.watched_count < 0


@inlined
def _work(core: Record) -> int:
    """Roughly what a tile instruction costs the host, in scalar instructions."""
    return 16 + core.m * core.n * (1 + core.k // 16 if core.unit == Unit.TENSOR else 1) // 4


def _source_digest() -> str:
    here = Path(__file__).parent
    shared = [here.parent / "state.py", here.parent / "formats.py"]
    shared += [Path(tepin_spec.isa.__file__), Path(tepin_spec.machine.__file__)]
    files = [*sorted(here.glob("*.py")), *shared]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@functools.cache
def compile_loop() -> Callable[[int], int]:
    """`advance(address of a Core) -> Stop`, from Numba's cache if it is there."""
    digest = _source_digest()

    def advance(address: int) -> int:
        # Numba's cache watches only this file, but its key holds the values of a closure.
        _ = digest
        core = core_at(address)
        while True:
            stop = run_scalar(core)
            if stop != Stop.NONE:
                return stop.value
            core.cause = check_operands(core).value
            if core.cause != Cause.NONE:
                return Stop.TRAPPED.value
            core.undefined = find_overlap(core).value
            if core.undefined == Undefined.NONE:
                mark_written(core)
            core.work += _work(core)

            if core.unit == Unit.COLLECTIVE:  # an overlap counts only if the headers match
                return Stop.COLLECTIVE.value
            if core.undefined != Undefined.NONE:
                return Stop.UNDEFINED.value
            if core.m and core.n:
                if not core.computes:
                    return Stop.CHECKED.value
                if core.unit == Unit.TENSOR:
                    run_tensor(core)
                else:
                    run_vector(core)
            if _is_watched(core):
                return Stop.OBSERVED.value
            core.pc = core.pc + 4 & WORD_MASK

    return njit("int64(int64)", cache=True, nogil=True, error_model="numpy")(advance)
