"""The fetch-execute loop, and the few other compiled functions that Python calls."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import njit

from tepin_spec.isa import Unit
from tepin_spec.machine import Cause

from ..state import WORD_MASK, Stop, Touch, Undefined
from .accesses import index_log, note_operands, note_scalar
from .aliasing import find_overlap, mark_written
from .checks import check_operands
from .primitives import Record, core_at, inlined, pointer, source_digest
from .reach import reaches_network
from .remote import run_remote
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


class Native(NamedTuple):
    """The compiled functions. Each takes the host addresses of `Core`s."""

    advance: Callable[[int], int]  # gives a `Stop`
    may_use_network: Callable[[int], bool]
    copy: Callable[[int, int], bool]  # a checked remote instruction, and its peer; true for a race
    end_wait: Callable[[int], bool]  # true for a race
    index_logs: Callable[[int], None]


@functools.cache
def compile_loop() -> Native:
    """From Numba's cache if they are there. Those that only the general network needs load at first use."""
    digest = source_digest()

    def advance(address: int) -> int:
        _ = digest  # part of the cache's key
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
                if core.clock and note_operands(core):
                    return Stop.RACE.value
            core.work += _work(core)

            if core.unit == Unit.COLLECTIVE:  # an overlap counts only if the headers match
                return Stop.COLLECTIVE.value
            if core.undefined != Undefined.NONE:
                return Stop.UNDEFINED.value
            if core.unit == Unit.REMOTE:
                return Stop.REMOTE.value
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

    def may_use_network(address: int) -> bool:
        _ = digest
        return reaches_network(core_at(address))

    def copy(address: int, peer_address: int) -> bool:
        _ = digest
        return run_remote(core_at(address), core_at(peer_address))

    def end_wait(address: int) -> bool:
        _ = digest
        core = core_at(address)
        return note_scalar(core, core.word, Touch.WAIT.value, core.m, np.int64(4))

    def index_logs(address: int) -> None:
        _ = digest
        core = core_at(address)
        index_log(core.own_log)
        index_log(core.foreign_log)

    cached = functools.partial(njit, cache=True, error_model="numpy")
    return Native(
        cached("int64(int64)", nogil=True)(advance),
        cached("boolean(int64)")(may_use_network),
        *(cached()(function) for function in (copy, end_wait, index_logs)),
    )
