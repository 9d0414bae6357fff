"""The out-of-order window of tile instructions (TILE-8, TRAP-2)."""

from operator import or_

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.isa import Unit
from tepin_spec.machine import Cause

from ..hierarchy import place
from ..lib.queues import fires
from ..lib.ram import Ram
from ..lib.select import index_of, reduce_tree
from .command import COMMAND, ENTRY
from .execution import CAUSE_BITS
from .footprint import FOOTPRINT
from .hazards import HazardTable

UNITS = (Unit.TENSOR, Unit.VECTOR, Unit.COLLECTIVE, Unit.REMOTE)
_IN_ORDER = (Unit.COLLECTIVE, Unit.REMOTE)


def issue_signature(entries: int) -> wiring.Signature:
    """From the window to the units. Entries are one-hot. `free` and `claim` have a bit for each of `UNITS`.

    `claim` sends `entry` to a free unit of that kind, and its `command` follows in the next cycle.
    """
    return wiring.Signature(
        {
            "free": In(len(UNITS)),
            "claim": Out(len(UNITS)),
            "entry": Out(entries),
            "command": Out(COMMAND),
            "finished": In(entries),
            "failed": In(entries),
            "mismatched": In(entries),
        }
    )


class Window(wiring.Component):
    """Issues the oldest entry that has no hazard left and a free unit, one a cycle.

    An instruction first `probe`s with its `footprint`. A scalar access then waits while it is `blocked`, and
    a tile instruction comes in on `entry`, with its `pc`. One that releases waits for every older entry, and
    the window is `acquiring` until one that acquires has finished (GEN-5).

    Entries have no order of place: each keeps a mask of those that are older, so one that finishes is free at
    once. One that fails stays, and no younger one issues. When it is the oldest, `cause` reports it. Without
    `enable` nothing changes, so `oldest_pc` holds once the slice has trapped or stopped.
    """

    def __init__(self, entries: int) -> None:
        self._entries = entries
        super().__init__(
            {
                "enable": In(1),
                "footprint": In(FOOTPRINT),
                "probe": In(1),
                "blocked": Out(1),
                "entry": In(ENTRY),
                "pc": In(32),
                "issue": Out(issue_signature(entries)),
                "empty": Out(1),
                "has_failed": Out(1),
                "acquiring": Out(1),
                "oldest_pc": Out(32),
                "cause": Out(CAUSE_BITS),
            }
        )
        self._occupied = Signal(entries, name="occupied")
        self._waiting = Signal(entries, name="waiting")
        self._failed = Signal(entries, name="failed")
        self._mismatched = Signal(entries, name="mismatched")
        self._entering = Signal(entries, name="entering")
        self._for_unit = {unit: Signal(entries, name=f"for_{unit.name.lower()}") for unit in UNITS}
        self._older = [Signal(entries, name=f"older_than{index}") for index in range(entries)]
        self._awaits = [Signal(entries, name=f"awaited_by{index}") for index in range(entries)]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        depth = max(2, self._entries)  # A memory needs an address bit.
        commands = place(m, "commands", Ram, depth=depth, width=COMMAND.size)
        m.submodules.pcs = pcs = memory.Memory(shape=32, depth=depth, init=[])
        self._enter(m, commands, pcs)
        self._issue(m, commands)
        self._finish(m)
        self._report(m, pcs)
        return m

    def _enter(self, m: Module, commands: Ram, pcs: memory.Memory) -> None:
        m.submodules.hazards = hazards = HazardTable(self._entries)
        wiring.connect(m, wiring.flipped(self.footprint), hazards.footprint)
        occupied, entering = self._occupied, self._entering
        pc = pcs.write_port()
        m.d.comb += [
            hazards.probe.eq(self.probe),
            hazards.occupied.eq(occupied),
            hazards.record.eq(entering),
            self.blocked.eq((hazards.conflicts & occupied).any()),
            self.entry.ready.eq(~occupied.all()),
            entering.eq(Mux(self.entry.valid, ~occupied & occupied + 1, 0)),
            commands.write_enable.eq(fires(self.entry)),
            commands.write_address.eq(index_of(entering)),
            commands.write_data.eq(self.entry.command),
            pc.en.eq(fires(self.entry)),
            pc.addr.eq(commands.write_address),
            pc.data.eq(self.pc),
        ]
        # These start in program order, and their units have one at a time anyway (NET-8, GEN-10).
        in_line = reduce_tree(
            or_, [Mux(self.entry.unit == unit, self._for_unit[unit], 0) for unit in _IN_ORDER]
        )
        awaited = Signal(self._entries)
        newest_acquires = Signal()
        m.d.comb += [
            awaited.eq(Mux(self.entry.releases, occupied, (hazards.conflicts | in_line) & occupied)),
            self.acquiring.eq(newest_acquires & ~self.empty),
        ]
        with m.If(fires(self.entry)):
            m.d.sync += newest_acquires.eq(self.entry.acquires)
            for unit, mask in self._for_unit.items():
                m.d.sync += mask.eq(Mux(self.entry.unit == unit, mask | entering, mask & ~entering))
            # The masks may still name the place's last tenant.
            for enters, older, awaits in zip(entering, self._older, self._awaits, strict=True):
                m.d.sync += [
                    older.eq(Mux(enters, occupied, older & ~entering)),
                    awaits.eq(Mux(enters, awaited, awaits & ~entering)),
                ]

    def _issue(self, m: Module, commands: Ram) -> None:
        issue = self.issue
        unhindered = Cat((awaits & self._occupied) == 0 for awaits in self._awaits)
        masks = zip(issue.free, self._for_unit.values(), strict=True)
        has_unit = reduce_tree(or_, [Mux(is_free, mask, 0) for is_free, mask in masks])
        ready = Signal(self._entries)
        contenders = Signal(self._entries)
        m.d.comb += [
            ready.eq(Mux(self.enable, self._waiting & has_unit & unhindered, 0)),
            contenders.eq(ready | self._failed),
            issue.entry.eq(Mux(ready.any(), ready & self._none_older(contenders), 0)),
            issue.claim.eq(Cat((issue.entry & self._for_unit[unit]).any() for unit in UNITS)),
            commands.read_enable.eq(issue.entry.any()),
            commands.read_address.eq(index_of(issue.entry)),
            issue.command.eq(commands.read_data),
        ]
        m.d.sync += self._waiting.eq(self._waiting & ~issue.entry | self._entering)

    def _finish(self, m: Module) -> None:
        with m.If(self.enable):
            m.d.sync += [
                self._occupied.eq(self._occupied & ~self.issue.finished | self._entering),
                self._failed.eq(self._failed | self.issue.failed),
                self._mismatched.eq(self._mismatched | self.issue.mismatched),
            ]

    def _report(self, m: Module, pcs: memory.Memory) -> None:
        oldest = Signal(self._entries)
        pc = pcs.read_port(domain="comb")
        m.d.comb += [
            oldest.eq(self._occupied & self._none_older(self._occupied)),
            pc.addr.eq(index_of(oldest)),
            self.oldest_pc.eq(pc.data),
            self.empty.eq(self._occupied == 0),
            self.has_failed.eq(self._failed.any()),
        ]
        with m.If((oldest & self._mismatched).any()):
            m.d.comb += self.cause.eq(Cause.COLLECTIVE_MISMATCH)
        with m.Elif((oldest & self._failed).any()):
            m.d.comb += self.cause.eq(Cause.BUS_ERROR)

    def _none_older(self, among: Value) -> Value:
        """The entries than which none of `among` is older."""
        return Cat((older & among) == 0 for older in self._older)
