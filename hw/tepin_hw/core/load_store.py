"""Scalar loads and stores, and `wait` (ISA-6, GEN-3, PORT-9)."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.hdl import ValueLike
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import ChipConfig
from tepin_spec.machine import Cause
from tepin_spec.ports import read_port, write_port

from ..interfaces import members
from .decode import funct3, funct3_of
from .execution import EXECUTION
from .footprint import FOOTPRINT, Region


class LoadStore(wiring.Component):
    """Makes one access at a time and waits for its answer, so a bus error traps at the right instruction.

    It first `probe`s the window with its `footprint`, and waits while that leaves it `blocked` (TILE-8).
    A load or a store is `waiting` from its request to the response. A `wait` is a load that is not done until
    its word is high enough, so the pipeline offers it again. With no hazard, the request is offered in the
    instruction's fourth cycle, and the instruction is done in the cycle of the response.
    """

    def __init__(self, config: ChipConfig) -> None:
        self._config = config
        super().__init__(
            {
                **members(*read_port("load", 4), *write_port("store", 4)),
                "load": In(EXECUTION),
                "store": In(EXECUTION),
                "wait": In(EXECUTION),
                "footprint": Out(FOOTPRINT),
                "probe": Out(1),
                "blocked": In(1),
                "waiting": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op = self.load  # All three members carry the same word and operands.
        valid = self.load.valid | self.store.valid | self.wait.valid
        address = Signal(32, reset_less=True)
        size = Signal(3, reset_less=True)
        is_store = Signal()
        is_wait = Signal(reset_less=True)
        self._requests(m, address, size, is_store)

        with m.FSM():
            with m.State("ADDRESS"), m.If(valid):
                m.d.sync += [
                    address.eq(op.rs1 + Mux(self.wait.valid, 0, op.immediate)),
                    size.eq(Mux(self.wait.valid, 4, 1 << funct3(op.word)[:2])),
                    is_store.eq(self.store.valid),
                    is_wait.eq(self.wait.valid),
                ]
                m.next = "CHECK"
            with m.State("CHECK"):
                m.d.comb += self.probe.eq(1)
                with m.If((address[:2] & size - 1).any()):
                    self._fail(m, Cause.MISALIGNED)
                with m.Elif(address >= self._config.hbm_bytes):
                    self._fail(m, Cause.BAD_ADDRESS)
                with m.Else():
                    m.next = "ORDER"
            with m.State("ORDER"), m.If(valid & ~self.blocked):
                m.d.sync += [self.load_req.valid.eq(~is_store), self.store_req.valid.eq(is_store)]
                m.next = "ANSWER"
            with m.State("ANSWER"):
                m.d.comb += self.waiting.eq(~is_wait)
                for request in (self.load_req, self.store_req):
                    with m.If(request.ready):
                        m.d.sync += request.valid.eq(0)
                with m.If(self.load_resp.valid | self.store_resp.valid):
                    m.next = "ADDRESS"
                self._answer(m, self.load, self.load_resp)
                self._answer(m, self.store, self.store_resp)
                self._answer(m, self.wait, self.load_resp, done=self.load_resp.p.data >= op.rs2)
        self._extend(m)
        return m

    def _requests(self, m: Module, address: Signal, size: Signal, is_store: Signal) -> None:
        for request in (self.load_req, self.store_req):
            m.d.comb += [request.p.address.eq(address), request.p.size.eq(size)]
        m.d.comb += [self.store_req.p.data.eq(self.store.rs2), self.load_resp.ready.eq(1)]
        for region, applies in ((Region.D, is_store), (Region.A, ~is_store)):
            m.d.comb += [
                self.footprint.starts[region].eq(address),
                self.footprint.ends[region].eq(Mux(applies, address + size, 0)),
                self.footprint.first_run_ends[region].eq(address + size),
            ]

    def _fail(self, m: Module, cause: Cause) -> None:
        m.d.comb += [op.cause.eq(cause) for op in (self.load, self.store, self.wait)]

    def _answer(self, m: Module, op: Any, response: Any, *, done: ValueLike = 1) -> None:
        with m.If(response.valid & response.p.error):  # MEM-7
            m.d.comb += op.cause.eq(Cause.BUS_ERROR)
        with m.Elif(response.valid):
            m.d.comb += op.done.eq(done)

    def _extend(self, m: Module) -> None:
        """The L1 has already zeroed the bytes past the size (PORT-4)."""
        data = self.load_resp.p.data
        with m.Switch(funct3(self.load.word)):
            for name, bits in (("lb", 8), ("lh", 16)):
                with m.Case(funct3_of(name)):
                    m.d.comb += self.load.result.eq(data[:bits].as_signed())
            with m.Default():
                m.d.comb += self.load.result.eq(data)
