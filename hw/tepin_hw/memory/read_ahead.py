"""The stream prefetcher of a unit's read port (MEM-11)."""

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from .geometry import LINE_NUMBER_BITS

_SHORTEST_RUN = 8
_LONGEST_RUN = 127
# The lead is the run's length over 2 to this power. So is the most that the run's end can waste.
_LEAD_SHIFT = 2


class ReadAhead(wiring.Component):
    """Names the lines after a run of consecutive ones, if the port has missed during the run.

    A port's lookahead already covers the requests that it holds. This carries a stream on to those that
    the unit has not made yet, such as the next instruction's.

    Members
    -------
    asked : the line of each request.
    missed : the port waits for a line.
    forget : ends the run.
    ahead : a line to fetch, below `hbm_lines`. It may be withdrawn.
    """

    def __init__(self, hbm_lines: int) -> None:
        self._hbm_lines = hbm_lines
        super().__init__(
            {
                "asked": In(stream.Signature(LINE_NUMBER_BITS, always_ready=True)),
                "missed": In(1),
                "forget": In(1),
                "ahead": Out(stream.Signature(LINE_NUMBER_BITS)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        expected = Signal(LINE_NUMBER_BITS + 1)
        run = Signal(range(_LONGEST_RUN + 1))
        lead = Signal(range((_LONGEST_RUN >> _LEAD_SHIFT) + 1))  # Lines named, from `expected` on.
        is_cold = Signal()
        line = Signal(LINE_NUMBER_BITS + 1)
        named = Signal()
        wants_more = is_cold & (run >= _SHORTEST_RUN) & (lead < run[_LEAD_SHIFT:])
        m.d.comb += [
            line.eq(expected + lead),
            self.ahead.valid.eq(wants_more & (line < self._hbm_lines) & ~self.forget),
            self.ahead.payload.eq(line),
            named.eq(self.ahead.valid & self.ahead.ready),
        ]

        with m.If(named):
            m.d.sync += lead.eq(lead + 1)
        with m.If(self.missed):
            m.d.sync += is_cold.eq(1)
        with m.If(self.asked.valid):
            m.d.sync += expected.eq(self.asked.payload + 1)
            with m.If(self.asked.payload == expected):
                m.d.sync += [run.eq(run + (run != _LONGEST_RUN)), lead.eq(lead - (lead.any() & ~named))]
            with m.Elif(self.asked.payload + 1 != expected):
                m.d.sync += [run.eq(0), lead.eq(0), is_cold.eq(0)]
        with m.If(self.forget):
            m.d.sync += [run.eq(0), lead.eq(0), is_cold.eq(0)]
        return m
