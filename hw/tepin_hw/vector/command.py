"""A vector command: what its fields mean, where it waits, and how its rows are cut into pieces."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import memory, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tepin_spec.config import LINE_BYTES
from tepin_spec.isa import Format, VectorOp
from tepin_spec.ports import COMMAND_FIELDS

from ..interfaces import layout
from ..lib.queues import fires

COMMAND = layout(COMMAND_FIELDS["vector"])
COLUMN_BITS = 16
LINE_WORDS = LINE_BYTES // 4
"""The FP32 elements in a line. A source is read this many elements at a time, in either format."""

QUANTISERS = (VectorOp.VQUANT_FLOOR, VectorOp.VQUANT_CEIL)
EXTREMES = (VectorOp.VREDMAX, VectorOp.VARGMAX)
_USERS: dict[str, list[VectorOp]] = {
    "a": [op for op in VectorOp if op != VectorOp.VIOTA],
    "b": [op for op in VectorOp if VectorOp.VADD <= op <= VectorOp.VSEL],
    "c": [VectorOp.VSEL],
}
SOURCES = tuple(_USERS)


def is_one_of(value: Value, choices: Iterable[int]) -> Value:
    return Cat(value == choice for choice in choices).any()


def lines_per_beat(lanes: int) -> int:
    """The lines that an FP32 value from every lane fills, or begins to."""
    return max(1, lanes // LINE_WORDS)


@dataclass(frozen=True)
class Source:
    """The slot `a`, `b` or `c` of a command (spec: VU-1)."""

    address: Value
    stride: Value
    narrow: Value
    broadcast: Value
    stream: Value
    in_memory: Value
    """The instruction uses the slot, and its format is not `imm`."""

    @classmethod
    def of(cls, m: Module, command: Any, name: str) -> "Source":
        address, stride, form, broadcast, streaming = (
            command[f"{name}_{field}"] for field in ("address", "stride", "format", "broadcast", "stream")
        )
        in_memory = Signal(name=f"{name}_in_memory")
        m.d.comb += in_memory.eq(is_one_of(command.op, _USERS[name]) & (form != Format.IMM))
        return cls(address, stride, form == Format.BF16, broadcast, streaming, in_memory)


class CommandQueue(wiring.Component):
    """Holds commands, and shows them in order to three stages that each keep their own pace.

    `reading`, `issuing` and `writing` each offer the oldest command which that stage has not finished.
    A stage never overtakes the one before it, so a command's place is free once `writing` takes it.
    """

    _DEPTH = 4
    _STAGES = ("reading", "issuing", "writing")

    def __init__(self) -> None:
        commands = stream.Signature(COMMAND)
        super().__init__({"command": In(commands)} | {name: Out(commands) for name in self._STAGES})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.slots = slots = memory.Memory(shape=COMMAND.size, depth=self._DEPTH, init=[])
        tail = self._cursor(m, "tail", self.command)
        write = slots.write_port()
        m.d.comb += [
            write.en.eq(fires(self.command)),
            write.addr.eq(tail),
            write.data.eq(self.command.payload),
        ]
        for name in self._STAGES:
            stage = getattr(self, name)
            head = self._cursor(m, f"{name}_head", stage)
            read = slots.read_port(domain="comb")
            m.d.comb += [read.addr.eq(head), stage.valid.eq(head != tail), stage.payload.eq(read.data)]
        m.d.comb += self.command.ready.eq(head ^ tail != self._DEPTH)
        return m

    def _cursor(self, m: Module, name: str, port: stream.Interface) -> Signal:
        """Counts a port's transfers, with one bit more than an index to tell full from empty."""
        cursor = Signal(range(2 * self._DEPTH), name=name)
        with m.If(fires(port)):
            m.d.sync += cursor.eq(cursor + 1)
        return cursor


class Walk:
    """Steps through each command's M rows of N, `step` columns at a time, and takes it at the end.

    The piece on show has `count` columns from `column`. Its owner drives `advance`.
    """

    def __init__(self, m: Module, commands: stream.Interface, step: int) -> None:
        self.advance = Signal(name="advance")
        self.column = Signal(COLUMN_BITS, name="column")
        self.count = Signal(range(step + 1), name="count")
        self.ends_row = Signal(name="ends_row")
        self.ends_command = Signal(name="ends_command")

        row = Signal(COLUMN_BITS)
        last_column = Signal(COLUMN_BITS)
        within = exact_log2(step)
        m.d.comb += [
            last_column.eq(commands.p.n - 1),
            self.ends_row.eq(self.column[within:] == last_column[within:]),
            self.count.eq(Mux(self.ends_row, last_column[:within] + 1, step)),
            self.ends_command.eq(self.ends_row & (row + 1 == commands.p.m)),
            commands.ready.eq(self.advance & self.ends_command),
        ]
        with m.If(self.advance):
            m.d.sync += self.column.eq(Mux(self.ends_row, 0, self.column + step))
            with m.If(self.ends_row):
                m.d.sync += row.eq(Mux(self.ends_command, 0, row + 1))
