"""Stream buffers. Each takes a payload on `input` and offers it on `output`, in order."""

from amaranth import Module, Mux, Shape, Signal, Value
from amaranth.hdl import ShapeLike
from amaranth.lib import memory, stream, wiring
from amaranth.lib.wiring import In, Out

from ..hierarchy import place
from .ram import Ram


def fires(port: stream.Interface) -> Value:
    """Whether a stream transfers in this cycle."""
    return port.valid & port.ready


def following(index: Value, count: int) -> Value:
    """The index after `index` in a ring of `count`."""
    return (index + 1)[: len(index)] if count.bit_count() == 1 else Mux(index == count - 1, 0, index + 1)


def _ends(shape: ShapeLike) -> dict[str, wiring.Member]:
    return {"input": In(stream.Signature(shape)), "output": Out(stream.Signature(shape))}


def _ring(m: Module, depth: int, push: Value, pop: Value) -> tuple[Signal, Signal, Signal]:
    """The head, tail and level of a ring buffer."""
    head = Signal(range(depth))
    tail = Signal(range(depth))
    level = Signal(range(depth + 1))
    with m.If(push):
        m.d.sync += tail.eq(following(tail, depth))
    with m.If(pop):
        m.d.sync += head.eq(following(head, depth))
    with m.If(push != pop):
        m.d.sync += level.eq(Mux(push, level + 1, level - 1))
    return head, tail, level


class Stage(wiring.Component):
    """One pipeline register at full rate. `input.ready` depends combinationally on `output.ready`."""

    def __init__(self, shape: ShapeLike) -> None:
        self._shape = shape
        super().__init__(_ends(shape))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        held = Signal(self._shape, reset_less=True)
        m.d.comb += [
            self.input.ready.eq(~self.output.valid | self.output.ready),
            self.output.payload.eq(held),
        ]
        with m.If(self.input.ready):
            m.d.sync += self.output.valid.eq(self.input.valid)
        with m.If(fires(self.input)):
            m.d.sync += held.eq(self.input.payload)
        return m


class SkidBuffer(wiring.Component):
    """Makes `input.ready` a register and adds no latency: it catches one payload when `output` stalls."""

    def __init__(self, shape: ShapeLike) -> None:
        self._shape = shape
        super().__init__(_ends(shape))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        full = Signal()
        caught = Signal(self._shape, reset_less=True)
        m.d.comb += [
            self.input.ready.eq(~full),
            self.output.valid.eq(full | self.input.valid),
            self.output.payload.eq(Mux(full, caught, self.input.payload)),
        ]
        m.d.sync += full.eq(self.output.valid & ~self.output.ready)
        with m.If(fires(self.input) & ~self.output.ready):
            m.d.sync += caught.eq(self.input.payload)
        return m


class Fifo(wiring.Component):
    """A shallow queue in flip-flops, with one cycle of latency and no path from one end to the other.

    A depth of two or more sustains a payload a cycle. `level` counts the payloads held.
    """

    def __init__(self, shape: ShapeLike, depth: int) -> None:
        self._width, self._depth = Shape.cast(shape).width, depth
        super().__init__({**_ends(shape), "level": Out(range(depth + 1))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        head, tail, level = _ring(m, self._depth, fires(self.input), fires(self.output))
        m.d.comb += [
            self.level.eq(level),
            self.input.ready.eq(level != self._depth),
            self.output.valid.eq(level != 0),
        ]
        m.submodules.slots = slots = memory.Memory(shape=self._width, depth=self._depth, init=[])
        write = slots.write_port()
        read = slots.read_port(domain="comb")
        m.d.comb += [
            write.en.eq(fires(self.input)),
            write.addr.eq(tail),
            write.data.eq(self.input.payload),
            read.addr.eq(head),
            self.output.payload.eq(read.data),
        ]
        return m


class RamFifo(wiring.Component):
    """A deep queue in a `Ram`, at full rate with two cycles of latency.

    It holds `depth` + 1 payloads. It is `empty` with none, even one that has not yet reached `output`.
    """

    def __init__(self, shape: ShapeLike, depth: int) -> None:
        self._width, self._depth = Shape.cast(shape).width, depth
        super().__init__({**_ends(shape), "empty": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        ram = place(m, "ram", Ram, depth=self._depth, width=self._width)
        head, tail, level = _ring(m, self._depth, fires(self.input), ram.read_enable)
        vacant = ~self.output.valid | self.output.ready
        m.d.comb += [
            self.input.ready.eq(level != self._depth),
            self.empty.eq((level == 0) & ~self.output.valid),
            ram.write_enable.eq(fires(self.input)),
            ram.write_address.eq(tail),
            ram.write_data.eq(self.input.payload),
            ram.read_enable.eq((level != 0) & vacant),
            ram.read_address.eq(head),
            self.output.payload.eq(ram.read_data),
        ]
        with m.If(vacant):
            m.d.sync += self.output.valid.eq(level != 0)
        return m
