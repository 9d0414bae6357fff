"""One run: gives the slices turns, matches their collectives (NET-4) and gathers their traps (TRAP-4)."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import addressof
from queue import SimpleQueue

from tepin_spec.errors import ChipError
from tepin_spec.isa import Collective, Scope
from tepin_spec.machine import Cause, Trap

from .collectives import Header, Reducer, exchange, header_of
from .memory import SliceMemory
from .state import WORD_MASK, Core, Stop, Undefined

# Work is counted in scalar instructions. A turn takes some milliseconds, so Ctrl-C is seen soon.
_TURN_WORK = 1 << 21
_RETURN_WORK = 1 << 11
# A slice that loops for ever can reach no trap, so after a fault each slice runs only this much further.
_WORK_AFTER_FAULT = 1 << 25

_UNDEFINED = {
    Undefined.WRITES_TWICE: "it writes a byte twice (TILE-6). Space the rows of d further apart.",
    Undefined.WRITES_SOURCE: "it writes a byte that it also reads (TILE-6). Move d off its sources.",
    Undefined.RUNS_WRITTEN_WORD: "this run has written that word (MEM-4). Keep data apart from code.",
}


class Scheduler:
    """Runs slices until none can go on. They share no memory, so the order of their turns changes no result.

    `compute` does a checked tensor or vector instruction that the loop leaves to its caller. `notify` is
    told of each instruction that finishes outside the loop, and of each watched one.
    """

    def __init__(
        self,
        slices: Sequence[tuple[Core, SliceMemory]],
        *,
        advance: Callable[[int], int],
        reducer: Reducer,
        compute: Callable[[Core], None] | None,
        notify: Callable[[Core], None] | None,
    ) -> None:
        self._slices = slices
        self._cores = [core for core, _ in slices]
        self._advance, self._reducer, self._compute, self._notify = advance, reducer, compute, notify
        self._group_size = self._cores[0].group_size
        self._ready: SimpleQueue[Core | None] = SimpleQueue()
        # The lock guards all that follows it.
        self._lock = threading.Lock()
        self._active = 0
        self._headers: list[Header | None] = [None] * len(slices)
        self._groups_at_root = 0
        self._work_limits: list[int] | None = None
        self._faults: dict[int, Stop] = {}

    def run(self, threads: int) -> tuple[Trap, ...]:
        """With no threads, the caller's does the work, in an order that is always the same."""
        for core in self._cores:
            self._resume(core)
        if threads == 0:
            self._work()
            return self._outcome()
        with ThreadPoolExecutor(threads, thread_name_prefix="fsim") as pool:
            try:
                for worker in [pool.submit(self._work) for _ in range(threads)]:
                    worker.result()
            finally:
                self._abandon()
        return self._outcome()

    def _abandon(self) -> None:
        for core in self._cores:
            core.abandon = True
        self._ready.put(None)

    def _work(self) -> None:
        try:
            while (core := self._ready.get()) is not None and not core.abandon:
                stop = self._take_turn(core)
                with self._lock:
                    self._settle(core, stop)
                    self._active -= 1
                    if not self._active:
                        return
        finally:
            self._abandon()

    def _take_turn(self, core: Core) -> Stop:
        core.pause_at = core.work + _TURN_WORK
        while True:
            stop = self._advance(addressof(core))
            core.work += _RETURN_WORK
            if stop == Stop.CHECKED and self._compute:
                self._compute(core)
            elif stop != Stop.OBSERVED:
                return Stop(stop)
            self._finish_instruction(core)

    def _finish_instruction(self, core: Core) -> None:
        if self._notify:
            self._notify(core)
        core.pc = core.pc + 4 & WORD_MASK

    def _resume(self, core: Core) -> None:
        if self._work_limits is None or core.work < self._work_limits[core.index]:
            self._active += 1
            self._ready.put(core)

    def _settle(self, core: Core, stop: Stop) -> None:
        if stop == Stop.PAUSED:
            self._resume(core)
        elif stop == Stop.COLLECTIVE:
            self._arrive(core)
        else:
            self._fault(core, stop)

    def _fault(self, core: Core, stop: Stop) -> None:
        self._faults[core.index] = stop
        if stop != Stop.LIMIT and self._work_limits is None:
            self._work_limits = [each.work + _WORK_AFTER_FAULT for each in self._cores]

    def _arrive(self, core: Core) -> None:
        """NET-4: the group's node, and then the root."""
        header = self._headers[core.index] = header_of(core)
        first = core.index - core.index % self._group_size
        members = slice(first, first + self._group_size)
        if None in self._headers[members]:
            return
        if len(set(self._headers[members])) == 1 and header.scope != Scope.GROUP:
            self._groups_at_root += 1
            if self._groups_at_root < core.groups:
                return
            self._groups_at_root, members = 0, slice(None)

        cores = self._cores[members]
        matched = len(set(self._headers[members])) == 1
        self._headers[members] = [None] * len(cores)
        if not matched:
            for member in cores:
                member.cause = Cause.COLLECTIVE_MISMATCH
                self._fault(member, Stop.TRAPPED)
        elif overlapping := [member for member in cores if member.undefined]:
            self._fault(overlapping[0], Stop.UNDEFINED)
        elif header.operation != Collective.HALT:
            exchange(header, self._slices[members], self._reducer)
            for member in cores:
                self._finish_instruction(member)
                self._resume(member)

    def _outcome(self) -> tuple[Trap, ...]:
        def stopped(stop: Stop) -> list[Core]:
            return [core for core in self._cores if self._faults.get(core.index) == stop]

        if undefined := stopped(Stop.UNDEFINED):
            core = undefined[0]
            raise ChipError(
                f"slice {core.index}: undefined behaviour at pc {core.pc:#010x}: {_UNDEFINED[core.undefined]}"
            )
        traps = tuple(Trap(core.index, Cause(core.cause), core.pc) for core in stopped(Stop.TRAPPED))
        if not traps and (late := stopped(Stop.LIMIT)):
            places = ", ".join(
                f"slice {core.index} {'waits' if self._headers[core.index] else 'is'} at pc {core.pc:#010x}"
                for core in self._cores
            )
            raise ChipError(
                f"slice {late[0].index} has not halted after {late[0].max_instructions} instructions: "
                f"{places}. Look for an endless loop, or raise max_instructions."
            )
        return traps
