"""Cuts M runs of N bytes into the pieces that packets carry (spec: GEN-10)."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..hierarchy import place

_COUNTING = {"start": In(1), "runs": In(16), "length": In(16), "step": In(1), "busy": Out(1), "size": Out(7)}


class RunCounter(wiring.Component):
    """From `start` it is `busy` until a `step` has passed each piece of `runs` runs of `length` bytes.

    The piece on show has `size` bytes, which is `width` unless it `ends_run`.
    """

    inline = True

    def __init__(self, width: int) -> None:
        self._width = width
        super().__init__(_COUNTING | {"ends_run": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        runs_left = Signal.like(self.runs)
        length = Signal.like(self.length, reset_less=True)
        bytes_left = Signal.like(self.length, reset_less=True)
        m.d.comb += [
            self.busy.eq(runs_left.any()),
            self.ends_run.eq(bytes_left <= self._width),
            self.size.eq(Mux(self.ends_run, bytes_left, self._width)),
        ]
        with m.If(self.start):
            m.d.sync += [
                runs_left.eq(Mux(self.length.any(), self.runs, 0)),
                length.eq(self.length),
                bytes_left.eq(self.length),
            ]
        with m.Elif(self.step):
            with m.If(self.ends_run):
                m.d.sync += [runs_left.eq(runs_left - 1), bytes_left.eq(length)]
            with m.Else():
                m.d.sync += bytes_left.eq(bytes_left - self._width)
        return m


class RunWalker(wiring.Component):
    """A `RunCounter` that also gives each piece's `address`, for runs `stride` apart from `first`."""

    inline = True

    def __init__(self, width: int) -> None:
        self._width = width
        super().__init__(_COUNTING | {"first": In(32), "stride": In(32), "address": Out(32)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        counter = place(m, "counter", RunCounter, self._width)
        address = Signal(32, name="piece_start", reset_less=True)
        run_start = Signal(32, reset_less=True)
        stride = Signal(32, name="held_stride", reset_less=True)
        m.d.comb += [
            counter.start.eq(self.start),
            counter.runs.eq(self.runs),
            counter.length.eq(self.length),
            counter.step.eq(self.step),
            self.busy.eq(counter.busy),
            self.size.eq(counter.size),
            self.address.eq(address),
        ]
        with m.If(self.start):
            m.d.sync += [address.eq(self.first), run_start.eq(self.first), stride.eq(self.stride)]
        with m.Elif(self.step):
            with m.If(counter.ends_run):
                next_run = Signal(32)
                m.d.comb += next_run.eq(run_start + stride)
                m.d.sync += [address.eq(next_run), run_start.eq(next_run)]
            with m.Else():
                m.d.sync += address.eq(address + self._width)
        return m
