"""The event loop."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numba import njit

from ..native.primitives import Record, inlined, source_digest
from .cache import clear
from .core import ledger_row, run_core
from .ledger import note_cycles
from .network import sampled
from .state import NEVER, REMOTE, Outcome, Slice, slice_at
from .units import run_beat
from .window import run_window

_EVENTS_PER_CALL = 1 << 18  # Python sees Ctrl-C between calls
_NOT_COMPILED = ("__init__.py", "constants.py", "model.py", "results.py", "routing.py", "sample.py")


@inlined
def _run_slice(s: Record, others_at: float) -> int:
    """Gives the number of events. A slice passes the others' time only while none of them can affect it."""
    s.signalled = False
    for events in range(_EVENTS_PER_CALL):
        station = s.stations[0]
        for index in range(1, s.station_count):
            if s.stations[index].at < station.at:
                station = s.stations[index]
        s.next_at = min(station.at, s.window_at, s.core_at)
        is_coupled = s.header or s.awaits_flag or s.stations[REMOTE].busy
        if s.next_at == NEVER or s.signalled or s.stop or (is_coupled and s.next_at > others_at):
            return events + 1
        s.now = s.next_at
        if station.at == s.now:
            run_beat(s, station)
            continue
        note_cycles(s)
        if s.window_at == s.now:
            run_window(s)
        else:
            run_core(s)
        s.row = s.entries[s.order[0]].row if s.count else ledger_row(s)
    return _EVENTS_PER_CALL


@functools.cache
def compile_loop() -> Callable[[int, int], int]:
    """A function of the sampled slices' host address and their number, which gives an `Outcome`."""
    sources = (file for file in Path(__file__).parent.glob("*.py") if file.name not in _NOT_COMPILED)
    digest = source_digest(sources), repr(np.dtype(Slice))  # a constant's name counts, and its value is data

    def advance(address: int, count: int) -> int:
        _ = digest  # part of the cache's key
        first, events = slice_at(address), 0
        while events < _EVENTS_PER_CALL:
            s, others_at = first, NEVER
            for place in range(1, count):
                other = sampled(first, place)
                others_at = min(others_at, max(other.next_at, s.next_at))
                if other.next_at < s.next_at:
                    s = other
            if s.next_at == NEVER:
                return Outcome.IDLE.value
            if not s.cache.made:
                clear(s.cache)
            events += _run_slice(s, others_at)
            if s.stop:
                return Outcome.FAULT.value
        return Outcome.PAUSED.value

    return njit("int64(int64, int64)", cache=True, error_model="numpy", nogil=True)(advance)
