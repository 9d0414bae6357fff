"""The general network during one run: vector clocks, flags and races (GEN-6, GEN-7)."""

from collections import deque
from collections.abc import Sequence
from ctypes import addressof
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tepin_spec.errors import ChipError
from tepin_spec.isa import RemoteOp

from .logs import Log
from .memory import SliceMemory, sparse_zeros
from .reports import describe_access, name_slices
from .state import A, Access, C, Core, D, Touch

if TYPE_CHECKING:
    from .native.loop import Native


class _Value(NamedTuple):
    """What a word has held, and the slice and time of each write that made it so. A flag has its clock."""

    value: int
    writes: list[tuple[int, int]]
    clock: np.ndarray | None = None


class _Visit(NamedTuple):
    """An access from another chip, to a byte of `peer`."""

    peer: int
    byte: int
    time: int
    touch: Touch
    pc: int
    word: int


class Network:
    """Keeps the order between slices. A core that it is given must not be in its turn.

    A slice's time goes up after each release (GEN-5). `clocks[s, t]` is the last time of slice `t` whose
    accesses happen before what slice `s` does next.
    """

    def __init__(self, slices: Sequence[tuple[Core, SliceMemory]], native: "Native") -> None:
        self._cores = [core for core, _ in slices]
        self._memories = [memory for _, memory in slices]
        self._native = native
        count = len(slices)
        self._chip_size = count // self._cores[0].chips
        self._clocks = sparse_zeros(4 * count * count).view(np.int32).reshape(count, count)
        np.fill_diagonal(self._clocks, 1)
        self._logs = [(Log(core.own_log), Log(core.foreign_log)) for core in self._cores]
        for core, clock in zip(self._cores, self._clocks, strict=True):
            core.clock = clock.ctypes.data
        self._histories: dict[tuple[int, int], deque[_Value]] = {}
        # For each chip, the last access by each slice of another.
        self._visits: list[dict[int, _Visit]] = [{} for _ in range(self._cores[0].chips)]
        self._halted: set[int] = set()

    def make_room(self, core: Core) -> None:
        """Leaves room in the logs of the core's memory for one more instruction at least."""
        own, foreign = self._logs[core.index]
        if own.is_full or foreign.is_full:
            for log in (own, foreign):
                log.prune(self._clocks)
            self._native.index_logs(addressof(core))

    def copy(self, core: Core, peer: Core) -> None:
        """Does the checked remote instruction at the core's PC."""
        self.make_room(peer)
        clock, flag = self._clocks[core.index], core.slots[C]
        time = clock.item(core.index)
        history = self._history(peer, flag.address) if flag.used else None
        if self._native.copy(addressof(core), addressof(peer)):
            raise self.race(core, peer)
        if core.index // self._chip_size != peer.index // self._chip_size:
            self._visit(core, time)
        if history:
            history.append(_Value(flag.stride, [(core.index, time)], clock.copy()))
            clock[core.index] = time + 1

    def end_wait(self, core: Core) -> bool:
        """Ends the `wait` at the core's PC if some write satisfies it, even one that has been overwritten."""
        for held in self._history(core, core.m):
            if held.value >= core.n:  # GEN-6, step 2
                # GEN-7: the wait's own flag orders no write before it.
                if self._native.end_wait(addressof(core)):
                    raise self.race(core, core)
                if held.clock is not None:
                    clock = self._clocks[core.index]
                    np.maximum(clock, held.clock, out=clock)
                return True
        return False

    def barrier(self, members: slice) -> None:
        """GEN-6, step 3."""
        self._clocks[members] = self._clocks[members].max(axis=0)
        each = np.arange(members.start, members.stop)
        self._clocks[each, each] += 1

    def halt(self, members: slice) -> None:
        """A chip's slices have all reached `ecall`, which every access from another chip must precede."""
        chip, seen = members.start // self._chip_size, self._clocks[members].max(axis=0)
        self._halted.add(chip)
        for visitor, visit in self._visits[chip].items():
            if visit.time > seen[visitor]:
                raise self._race_with_halt(visitor, visit)

    def race(self, core: Core, holder: Core) -> ChipError:
        """Describes the race that the core has just met in the memory of `holder`."""
        earlier, later = (
            describe_access(self._cores[access.owner], Touch(access.touch), access.pc, access.word)
            for access in map(Access.from_address, (core.race_earlier, core.race_later))
        )
        return ChipError(
            f"race (GEN-7) on the byte at {core.race_byte:#010x} of {name_slices(holder)}: nothing orders "
            f"{earlier} and {later}. Put a put.flag and a wait, or a barrier, between them."
        )

    def _history(self, core: Core, address: int) -> deque[_Value]:
        """A word's values, from the last whose write happens before what its own slice does next.

        Only flags are recorded as they are written. Other writes are noticed by the value that they left.
        """
        history = self._histories.setdefault((core.index, address), deque())
        value = self._memories[core.index].word(address)
        if not history or history[-1].value != value:
            _, foreign = self._logs[core.index]
            history.append(_Value(value, foreign.plain_writes(address)))
        seen = self._clocks[core.index].item
        while len(history) > 1 and all(time <= seen(owner) for owner, time in history[1].writes):
            history.popleft()
        return history

    def _visit(self, core: Core, time: int) -> None:
        gets = core.operation == RemoteOp.GET
        slot = core.slots[A if gets else D if core.m and core.n else C]
        if not slot.rows:
            return
        chip = core.peer // self._chip_size
        visit = _Visit(core.peer, slot.address, time, Touch.READ if gets else Touch.WRITE, core.pc, core.word)
        if chip in self._halted:
            raise self._race_with_halt(core.index, visit)
        self._visits[chip][core.index] = visit

    def _race_with_halt(self, visitor: int, visit: _Visit) -> ChipError:
        peer = self._cores[visit.peer]
        access = describe_access(self._cores[visitor], visit.touch, visit.pc, visit.word)
        return ChipError(
            f"race (GEN-7) on the byte at {visit.byte:#010x} of {name_slices(peer)}: nothing orders {access} "
            f"and that chip's halt (ecall at pc {peer.pc:#010x} of {name_slices(peer)}). "
            "Follow it with a put.flag that a slice of that chip waits for."
        )
