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
from .network import Network
from .reports import describe_collective, describe_places, name_slices
from .state import WORD_MASK, Core, Stop, Undefined

# Work is counted in scalar instructions. A turn takes some milliseconds, so Ctrl-C is seen soon.
_TURN_WORK = 1 << 21
_RETURN_WORK = 1 << 11
# A slice that loops for ever can reach no trap, so after a fault each slice runs only this much further.
_WORK_AFTER_FAULT = 1 << 25

_UNDEFINED = {
    Undefined.WRITES_TWICE: "it writes a byte twice (TILE-6). Keep d's rows, and a flag, apart.",
    Undefined.WRITES_SOURCE: "it writes a byte that it also reads (TILE-6). Move d off its sources.",
    Undefined.RUNS_WRITTEN_WORD: "this run has written that word (MEM-4). Keep data apart from code.",
}


class Scheduler:
    """Runs slices until none can go on. Without a race, the order of their turns changes no result.

    A remote instruction is done between its peer's turns. `network` is None if the run can have none.
    `compute` does a checked tensor or vector instruction that the loop leaves to its caller. `notify` is
    told of each instruction that finishes outside the loop, and of each watched one.
    """

    def __init__(
        self,
        slices: Sequence[tuple[Core, SliceMemory]],
        *,
        advance: Callable[[int], int],
        network: Network | None,
        reducer: Reducer,
        compute: Callable[[Core], None] | None,
        notify: Callable[[Core], None] | None,
    ) -> None:
        self._slices = slices
        self._cores = [core for core, _ in slices]
        self._advance, self._reducer, self._compute, self._notify = advance, reducer, compute, notify
        self._group_size = self._cores[0].group_size
        self._chip_size = self._group_size * self._cores[0].groups
        self._ready: SimpleQueue[Core | None] = SimpleQueue()
        # The lock guards all that follows it.
        self._lock = threading.Lock()
        self._network = network
        self._active = 0
        self._callers: dict[int, list[Core]] = {}  # for each slice in its turn, those whose peer it is
        self._waiting: set[int] = set()
        self._halted: set[int] = set()
        self._headers: list[Header | None] = [None] * len(slices)
        self._groups_at_root = [0] * self._cores[0].chips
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
                if self._network:
                    with self._lock:
                        self._network.make_room(core)
                        self._callers[core.index] = []
                stop = self._take_turn(core)
                with self._lock:
                    if core.abandon:
                        return
                    callers = self._callers.pop(core.index, ())
                    self._settle(core, stop)
                    for caller in callers:
                        self._settle(caller, Stop.REMOTE)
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
        elif stop not in (Stop.REMOTE, Stop.WAIT, Stop.RACE):
            self._fault(core, stop)
        elif self._network is None:
            raise ChipError(
                f"{name_slices(core)}: fsim cannot check the instruction at pc {core.pc:#010x} for races, "
                "because only a `ret` to somewhere other than after a call leads to it. Jump there through "
                "another register than ra."
            )
        elif stop == Stop.RACE:
            raise self._network.race(core, core)
        elif stop == Stop.WAIT:
            self._try_wait(self._network, core)
        else:
            self._copy(self._network, core)

    def _try_wait(self, network: Network, core: Core) -> None:
        if network.end_wait(core):
            self._waiting.discard(core.index)
            core.pc = core.pc + 4 & WORD_MASK
            self._resume(core)
        else:
            self._waiting.add(core.index)

    def _copy(self, network: Network, core: Core) -> None:
        peer = self._cores[core.peer]
        if peer.index in self._callers:
            self._callers[peer.index].append(core)
            return
        network.copy(core, peer)
        self._finish_instruction(core)
        self._resume(core)
        if peer.index in self._waiting:
            self._try_wait(network, peer)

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
            chip = core.index // self._chip_size
            self._groups_at_root[chip] += 1
            if self._groups_at_root[chip] < core.groups:
                return
            self._groups_at_root[chip] = 0
            members = slice(chip * self._chip_size, (chip + 1) * self._chip_size)

        cores = self._cores[members]
        matched = len(set(self._headers[members])) == 1
        self._headers[members] = [None] * len(cores)
        if not matched:
            for member in cores:
                member.cause = Cause.COLLECTIVE_MISMATCH
                self._fault(member, Stop.TRAPPED)
        elif overlapping := [member for member in cores if member.undefined]:
            self._fault(overlapping[0], Stop.UNDEFINED)
        elif header.operation == Collective.HALT:
            self._halted.update(member.index for member in cores)
            if self._network:
                self._network.halt(members)
        else:
            if self._network and header.operation == Collective.BARRIER:
                self._network.barrier(members)
            exchange(header, self._slices[members], self._reducer)
            for member in cores:
                self._finish_instruction(member)
                self._resume(member)

    def _place(self, core: Core) -> str | None:
        """Where a slice that has not halted is, and what it waits for."""
        if core.index in self._halted:
            return None
        if core.index in self._waiting:
            word = self._slices[core.index][1].word(core.m)
            return f"waits at pc {core.pc:#010x} for the word at {core.m:#010x} to reach {core.n} from {word}"
        if header := self._headers[core.index]:
            return f"waits at pc {core.pc:#010x} for {describe_collective(header)}"
        return f"is at pc {core.pc:#010x}"

    def _outcome(self) -> tuple[Trap, ...]:
        def stopped(stop: Stop) -> list[Core]:
            return [core for core in self._cores if self._faults.get(core.index) == stop]

        if undefined := stopped(Stop.UNDEFINED):
            core = undefined[0]
            raise ChipError(
                f"{name_slices(core)}: undefined behaviour at pc {core.pc:#010x}: "
                f"{_UNDEFINED[core.undefined]}"
            )
        traps = tuple(Trap(core.index, Cause(core.cause), core.pc) for core in stopped(Stop.TRAPPED))
        if traps or len(self._halted) == len(self._cores):
            return traps
        places = describe_places([(core, place) for core in self._cores if (place := self._place(core))])
        if late := stopped(Stop.LIMIT):
            raise ChipError(
                f"{name_slices(late[0])} has not halted after {late[0].max_instructions} instructions: "
                f"{places}. Look for an endless loop, or raise the limit."
            )
        raise ChipError(f"deadlock (GEN-8): {places}. Look for a missing put.flag, or for waits in a cycle.")
