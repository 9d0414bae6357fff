"""A slice's end of its collective link."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import enum, stream

from tepin_spec.config import ChipConfig
from tepin_spec.isa import SCOPE_SHIFT, Collective, Scope
from tepin_spec.machine import Cause

from ..interfaces import IP
from ..lib.gating import drive_gate
from ..lib.queues import fires
from .link import HEADER, WORD_BYTES, LinkBuffer, has_payload, join
from .walker import PayloadWalker


class _Phase(enum.Enum):
    IDLE = 0
    STATUS = 1
    RESULTS = 2
    DEAD = 3


class Endpoint(IP):
    """Sends a collective's header and operand up the link, and stores what comes down (spec: NET-8, NET-9).

    It runs one collective at a time. The header leaves and the reads start in the cycle after the command,
    without waiting for the status. Reads and writes never wait for each other (NET-10).
    """

    def __init__(self, config: ChipConfig) -> None:
        super().__init__("endpoint", config)
        self._words = config.link_bytes_per_cycle // WORD_BYTES

    def elaborate(self, platform: object) -> Module:
        m = Module()
        phase = Signal(_Phase)
        header = Signal(HEADER, reset_less=True)
        offered = self._offered_header(m)
        m.d.comb += self.cmd.ready.eq(phase == _Phase.IDLE)

        m.submodules.reader = reader = PayloadWalker(self._words)
        m.submodules.writer = writer = PayloadWalker(self._words)
        for walker in (reader, writer):
            m.d.comb += [walker.rows.eq(header.m), walker.columns.eq(header.n), walker.pitch.eq(header.k)]
        self._send(m, reader, offered)
        status = self._receive(m, writer, offered, phase)

        failed = Signal(reset_less=True)
        read_fails = fires(self.read_resp) & self.read_resp.p.error
        with m.If(read_fails | self.write_resp.valid & self.write_resp.p.error):
            m.d.sync += failed.eq(1)

        with m.Switch(phase):
            with m.Case(_Phase.IDLE), m.If(self.cmd.valid):
                m.d.sync += [header.eq(offered), failed.eq(0), phase.eq(_Phase.STATUS)]
            with m.Case(_Phase.STATUS), m.If(status.valid):
                m.d.sync += phase.eq(Mux(status.payload[0], _Phase.DEAD, _Phase.RESULTS))
                m.d.comb += [
                    self.done.valid.eq(status.payload[0]),
                    self.done.p.cause.eq(Cause.COLLECTIVE_MISMATCH),
                ]
            with m.Case(_Phase.RESULTS), m.If(~reader.busy & ~writer.busy & ~self.up.valid):
                m.d.sync += phase.eq(_Phase.IDLE)
                m.d.comb += [
                    self.done.valid.eq(1),
                    self.done.p.cause.eq(Mux(failed, Cause.BUS_ERROR, Cause.NONE)),
                ]

        waits_to_read = reader.busy & ~self.up.valid
        waits_to_write = self.write_req.valid & ~self.write_req.ready
        m.d.comb += self.unit.starved.eq((waits_to_read | waits_to_write) & (phase != _Phase.DEAD))
        # After a mismatch, the operand may still be on its way up (PORT-7).
        drive_gate(m, self, busy=reader.busy | self.up.valid)
        return m

    def _offered_header(self, m: Module) -> Signal:
        """The header of the command on `cmd`, with zero for what its operation does not use (NET-4)."""
        command = self.cmd.p
        operation = command.op[:SCOPE_SHIFT]
        has_shape = ~operation.matches(Collective.BARRIER, Collective.HALT)
        has_k = operation.matches(Collective.ALLGATHER, Collective.BROADCAST)
        offered = Signal(HEADER)
        m.d.comb += [
            offered.operation.eq(operation),
            offered.scope.eq(command.op[SCOPE_SHIFT:]),
            offered.m.eq(Mux(has_shape, command.m, 0)),
            offered.n.eq(Mux(has_shape, command.n, 0)),
            offered.k.eq(Mux(has_k, command.k, 0)),
        ]
        return offered

    def _has_rank(self, scope: Value, rank: Value) -> Value:
        """Whether this slice has `rank`, which is below the number of members (NET-1)."""
        first_member = (self.slice.index - rank)[: len(self.slice.index) + 1]
        group_starts = range(0, self.config.slices, self.config.slices_per_group)
        return Mux(scope == Scope.GROUP, first_member.matches(*group_starts), first_member == 0)

    def _send(self, m: Module, reader: PayloadWalker, offered: Signal) -> None:
        """The header, then what the L1 reads: it has already zeroed the spare words (PORT-4)."""
        m.submodules.uplink = uplink = LinkBuffer(self._words)
        m.d.comb += join(uplink.output, self.up)
        contributes = (offered.operation != Collective.BROADCAST) | self._has_rank(offered.scope, offered.k)
        operand = Mux(self.read_resp.p.error, 0, self.read_resp.p.data)
        m.d.comb += [
            reader.start.valid.eq(fires(self.cmd) & has_payload(offered) & contributes),
            reader.start.p.address.eq(self.cmd.p.a_address),
            reader.start.p.stride.eq(self.cmd.p.a_stride),
            reader.request.ready.eq(self.read_req.ready),
            reader.answered.eq(fires(self.read_resp)),
            self.read_req.valid.eq(reader.request.valid),
            self.read_req.p.address.eq(reader.request.p.address),
            self.read_req.p.size.eq(reader.request.p.size),
            self.read_resp.ready.eq(uplink.input.ready),
            # The buffer is empty whenever a command can be taken, so it always has room for the header.
            uplink.input.valid.eq(fires(self.cmd) | self.read_resp.valid),
            uplink.input.payload.eq(Mux(self.cmd.ready, offered.as_value(), operand)),
        ]

    def _receive(self, m: Module, writer: PayloadWalker, offered: Signal, phase: Signal) -> stream.Interface:
        """Writes the results. Returns the flits that come down, of which the first is the status."""
        m.submodules.downlink = downlink = LinkBuffer(self._words)
        m.d.comb += join(self.down, downlink.input)
        flit = downlink.output
        last_rank = Mux(
            offered.scope == Scope.GROUP, self.config.slices_per_group - 1, self.config.slices - 1
        )
        m.d.comb += [
            writer.start.valid.eq(fires(self.cmd) & has_payload(offered)),
            writer.start.p.address.eq(self.cmd.p.d_address),
            writer.start.p.stride.eq(self.cmd.p.d_stride),
            writer.start.p.last_payload.eq(Mux(offered.operation == Collective.ALLGATHER, last_rank, 0)),
            writer.request.ready.eq(fires(self.write_req)),
            writer.answered.eq(self.write_resp.valid),
            self.write_req.valid.eq((phase == _Phase.RESULTS) & flit.valid & writer.request.valid),
            self.write_req.p.address.eq(writer.request.p.address),
            self.write_req.p.size.eq(writer.request.p.size),
            self.write_req.p.data.eq(flit.payload),
            flit.ready.eq((phase == _Phase.STATUS) | fires(self.write_req)),
        ]
        return flit
