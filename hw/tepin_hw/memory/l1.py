"""The L1: a banked, set-associative, write-back cache that never blocks (MEM-6).

Each port serves its requests in order. It sends an access to the line's bank, and learns a cycle later
whether it succeeded. When a read misses, the bank claims a way and fetches the line. The port sleeps until a
fill lands in that set and then tries again. The bank holds the way until an access to it succeeds, so every
such fill serves someone and no pattern of misses can livelock. A write never waits for a fill.

A miss at the head of a port would cost a whole HBM latency, so a unit's read port also queues the requests
behind it and sends hints for their lines. It also hints past the end of a long run of lines. Hints, and the
core's prefetches, start fills in the cycles that accesses leave free. Results never depend on them.
"""

import operator

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import stream, wiring

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.ports import axi_master

from ..hierarchy import place
from ..interfaces import IP
from ..lib.assertion import require
from ..lib.queues import Stage, fires
from ..lib.select import reduce_tree
from .bank import Bank
from .crossbar import route_accesses, route_hints
from .geometry import OFFSET_BITS, Geometry
from .hbm import HbmPort
from .ports import ReadPort, WritePort

_CORE_LOOKAHEAD = {"fetch": 4, "load": 0}
# A generous bound on the cycles that the L1 itself adds to a fill. MEM-6's limit on writes has it too.
_OWN_LATENCY = 16


class L1(IP):
    """The cache of one slice, with its HBM ports."""

    def __init__(self, config: ChipConfig) -> None:
        super().__init__("l1", config)
        self._geometry = Geometry.of(config)
        # Hints stop at this many fills, so that a miss does not queue behind an unbounded number of them.
        self._fill_limit = config.lines_in_flight + _OWN_LATENCY * config.hbm_ports

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry = self._geometry
        # MEM-6: a bank's share of the writes that keep the HBM busy, and a little for an uneven spread.
        write_limit = -(-self._fill_limit // geometry.banks) + 2
        banks = [place(m, f"bank{number}", Bank, geometry, write_limit) for number in range(geometry.banks)]
        writers, readers = self._add_ports(m)
        hbm_ports = self._add_hbm_ports(m, banks)
        route_accesses(m, writers, readers, banks)
        hinting = [port for port in readers if "hint" in port.signature.members]
        route_hints(m, [port.hint for port in hinting], self._prefetches(m), banks)
        self._limit_fills(m, hbm_ports, banks)
        flushing = self._flush(m, banks)
        m.d.comb += [port.forget.eq(flushing) for port in hinting]
        m.d.comb += self.writeback.error.eq(Cat(port.write_failed for port in hbm_ports).any())
        return m

    def _add_ports(self, m: Module) -> tuple[list[WritePort], list[ReadPort]]:
        writers, readers = [], []
        for name in (name.removesuffix("_req") for name in self.channels if name.endswith("_req")):
            request, response = self.port(f"{name}_req"), self.port(f"{name}_resp")
            # A collective reads and writes at the link's full rate at once, and cannot make up a lost cycle.
            gathers = name.startswith("endpoint_") and self.config.link_bytes_per_cycle < LINE_BYTES
            port: WritePort | ReadPort
            if "data" in request.payload.shape().members:
                width = len(request.p.data) // 8
                streams = name.startswith("tensor")
                port = place(
                    m, name, WritePort, self._geometry, width=width, gathers=gathers, streams=streams
                )
                writers.append(port)
            elif "data" in response.payload.shape().members:
                width = len(response.p.data) // 8
                lookahead = _CORE_LOOKAHEAD.get(name, self._unit_lookahead())
                reads_ahead = self.config.prefetch and name not in _CORE_LOOKAHEAD
                hbm_lines = self.config.hbm_bytes // LINE_BYTES if reads_ahead else 0
                reach = {"lookahead": lookahead, "hbm_lines": hbm_lines}
                port = place(m, name, ReadPort, self._geometry, width=width, gathers=gathers, **reach)
                readers.append(port)
            else:
                continue
            wiring.connect(m, wiring.flipped(request), port.client_req)
            wiring.connect(m, port.client_resp, wiring.flipped(response))
            with m.If(request.valid):
                require(m, (request.p.size != 0) & (request.p.size <= width), f"{name}: size is out of range")
        return writers, readers

    def _unit_lookahead(self) -> int:
        """Half as many again as the fills, since a request often shares its line with the last.

        Where the cache has room for their lines, twice as many carry a unit through a burst of write-backs.
        """
        return max(self._fill_limit * 3 // 2, min(self._fill_limit * 2, self._geometry.lines // 8))

    def _add_hbm_ports(self, m: Module, banks: list[Bank]) -> list[HbmPort]:
        hbm_ports = []
        for index in range(self.config.hbm_ports):
            numbers = range(index, len(banks), self.config.hbm_ports)
            m.submodules[f"hbm{index}"] = port = HbmPort(self._geometry, numbers)
            hbm_ports.append(port)
            for outer, inner in zip(axi_master(f"hbm{index}"), axi_master("axi"), strict=True):
                wiring.connect(m, getattr(port, inner.name), wiring.flipped(self.port(outer.name)))
            for number, fetches, evictions in zip(numbers, port.fetches, port.evictions, strict=True):
                bank = banks[number]
                wiring.connect(m, bank.fetches, fetches)
                wiring.connect(m, bank.evictions, evictions)
                m.d.comb += [
                    bank.arriving.valid.eq(port.arriving.valid & (port.arriving.p.bank == number)),
                    bank.arriving.payload.eq(port.arriving.payload),
                    bank.fill.valid.eq(port.fill.valid & (port.fill.p.frame.bank == number)),
                    bank.fill.payload.eq(port.fill.payload),
                    bank.acknowledge.eq(port.acknowledged.valid & (port.acknowledged.payload == number)),
                ]
        return hbm_ports

    def _prefetches(self, m: Module) -> list[stream.Interface]:
        """The core's prefetches as a source of hints (PORT-10), or no source if they are configured off.

        A line is pinned until it is read, and counts as streamed only if that read says so.
        """
        if not self.config.prefetch:
            m.d.comb += self.prefetch.ready.eq(1)
            return []
        m.submodules.prefetches = stage = Stage(self._geometry.lookup)
        m.d.comb += [
            stage.input.valid.eq(self.prefetch.valid),
            stage.input.p.pin.eq(1),
            self.prefetch.ready.eq(stage.input.ready),
            *self._geometry.locate(self.prefetch.p.address[OFFSET_BITS:], stage.input.p),
        ]
        return [stage.output]

    def _limit_fills(self, m: Module, hbm_ports: list[HbmPort], banks: list[Bank]) -> None:
        may_hint = Signal()
        outstanding = reduce_tree(operator.add, [port.outstanding for port in hbm_ports])
        m.d.sync += may_hint.eq(outstanding < self._fill_limit)
        m.d.comb += [bank.may_hint.eq(may_hint) for bank in banks]

    def _flush(self, m: Module, banks: list[Bank]) -> Value:
        """PORT-11. Returns whether a flush is under way."""
        flushing = Signal()
        settled = ~Cat(bank.busy for bank in banks).any()
        m.d.comb += [
            self.flush_req.ready.eq(settled & ~flushing),
            self.flush_resp.valid.eq(settled & flushing),
        ]
        m.d.comb += [bank.flush.eq(fires(self.flush_req)) for bank in banks]
        with m.If(settled):
            m.d.sync += flushing.eq(fires(self.flush_req))
        return flushing
