"""Carries out the slice's own `put`, `put.flag` and `get` (spec: GEN-10)."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import Out

from tepin_spec.config import ChipConfig
from tepin_spec.isa import PEER_CHIP_SHIFT, RemoteOp
from tepin_spec.machine import Cause
from tepin_spec.packets import Kind
from tepin_spec.ports import channels

from ..hierarchy import place
from ..interfaces import members
from ..lib.assertion import require
from ..lib.queues import RamFifo, fires
from .access import DEPTH, access_signature
from .outbox import outgoing
from .runs import RunCounter, RunWalker

_FLAG_BYTES = 4


class Requester(wiring.Component):
    """Has one command at a time, and follows its pieces at three points.

    | | `source`, over `a` | `destination`, over `d` | `answers` |
    |---|---|---|---|
    | put | reads the L1 | sends `PUT` | takes `ACK` |
    | get | sends `GET` | takes `DATA`, and writes the L1 | the L1 answers |

    The peer answers in order, so nothing is kept for a request and any number may be on their way.
    """

    def __init__(self, config: ChipConfig) -> None:
        self._width = width = config.link_bytes_per_cycle
        table = channels("remote", config)
        own = {"memory": Out(access_signature(width)), "request": Out(stream.Signature(outgoing(config)))}
        super().__init__(members(table["cmd"], table["done"], table["response_rx"]) | own)
        self._gets = Signal(name="gets")

    def elaborate(self, platform: object) -> Module:
        m = Module()
        source = place(m, "source", RunWalker, self._width)
        destination = place(m, "destination", RunWalker, self._width)
        answers = place(m, "answers", RunCounter, self._width)
        command = self.cmd.p
        for counter in (source, destination, answers):
            m.d.comb += [
                counter.start.eq(fires(self.cmd)),
                counter.runs.eq(command.m),
                counter.length.eq(command.n),
            ]
        for walker, slot in ((source, "a"), (destination, "d")):
            m.d.comb += [
                walker.first.eq(command[f"{slot}_address"]),
                walker.stride.eq(command[f"{slot}_stride"]),
            ]

        payloads = self._read(m, source)
        self._send(m, source, destination, payloads)
        self._receive(m, destination, answers)
        m.d.comb += [
            source.step.eq(Mux(self._gets, fires(self.request), self.memory.read.ready)),
            destination.step.eq(fires(payloads) | self.memory.write.ready),
        ]
        return m

    def _read(self, m: Module, source: RunWalker) -> Any:
        """A put's bytes. Room is kept for each read, so a stalled request never holds up the port."""
        memory = self.memory
        m.submodules.payloads = payloads = RamFifo(8 * self._width, DEPTH)
        reserved = Signal(range(DEPTH + 1))
        m.d.comb += [
            memory.read.valid.eq(source.busy & ~self._gets & (reserved != DEPTH)),
            memory.read.p.address.eq(source.address),
            memory.read.p.size.eq(source.size),
            payloads.input.valid.eq(memory.was_read),
            payloads.input.payload.eq(memory.read_data),
        ]
        m.d.sync += reserved.eq(reserved + memory.read.ready - fires(payloads.output))
        return payloads.output

    def _send(self, m: Module, source: RunWalker, destination: RunWalker, payloads: Any) -> None:
        request, command = self.request, self.cmd.p
        peer = Signal(16, reset_less=True)
        flag_address = Signal(32, reset_less=True)
        flag_value = Signal(32, reset_less=True)
        flag_unsent = Signal()
        m.d.comb += payloads.ready.eq(request.ready)

        def offer(valid: Any, **fields: Any) -> None:
            fields |= {"chip": peer[PEER_CHIP_SHIFT:], "slice": peer[:PEER_CHIP_SHIFT]}
            m.d.comb += request.valid.eq(valid)
            m.d.comb += [request.p[name].eq(fields.get(name, 0)) for name in request.p.shape().members]

        with m.If(self._gets):
            offer(source.busy, kind=Kind.GET, address=source.address, size=source.size)
        with m.Elif(destination.busy):
            piece = {"address": destination.address, "size": destination.size}
            offer(payloads.valid, kind=Kind.PUT, data=payloads.payload, **piece)
        with m.Else():
            offer(flag_unsent, kind=Kind.FLAG, address=flag_address, size=_FLAG_BYTES, data=flag_value)
            with m.If(request.ready):
                m.d.sync += flag_unsent.eq(0)

        with m.If(fires(self.cmd)):
            m.d.sync += [
                self._gets.eq(command.op == RemoteOp.GET),
                peer.eq(command.k),
                flag_address.eq(command.c_address),
                flag_value.eq(command.c_stride),
                flag_unsent.eq(command.op == RemoteOp.PUT_FLAG),
            ]

    def _receive(self, m: Module, destination: RunWalker, answers: RunCounter) -> None:
        """Takes responses, and ends the command (PORT-7)."""
        response, memory = self.response_rx, self.memory
        busy = Signal()
        failed = Signal(reset_less=True)
        flag_unanswered = Signal(reset_less=True)
        m.d.comb += [
            memory.write.valid.eq(response.valid & self._gets),
            memory.write.p.address.eq(destination.address),
            memory.write.p.size.eq(destination.size),
            memory.write.p.data.eq(response.p.data),
            response.ready.eq(~self._gets | memory.write.ready),
            answers.step.eq(Mux(self._gets, memory.was_written, response.valid & answers.busy)),
            self.cmd.ready.eq(~busy),
            self.done.valid.eq(busy & ~answers.busy & ~flag_unanswered),
            self.done.p.cause.eq(Mux(failed, Cause.BUS_ERROR, Cause.NONE)),
        ]
        with m.If(response.valid):
            require(m, busy, "GEN-9: a response came with no request unanswered")
            with m.If(~answers.busy):
                m.d.sync += flag_unanswered.eq(0)
        errors = (
            response.valid & response.p.error,
            memory.was_read & memory.read_error,
            memory.was_written & memory.write_error,
        )
        with m.If(Cat(errors).any()):  # GEN-2
            m.d.sync += failed.eq(1)
        with m.If(fires(self.cmd)):
            m.d.sync += [busy.eq(1), failed.eq(0), flag_unanswered.eq(self.cmd.p.op == RemoteOp.PUT_FLAG)]
        with m.If(self.done.valid):
            m.d.sync += busy.eq(0)
