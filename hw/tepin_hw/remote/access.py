"""Shares the unit's two L1 ports between its own command and its serving (spec: GEN-11)."""

from amaranth import Cat, Module, Mux
from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..hierarchy import place
from ..lib.queues import Fifo, Stage, fires
from ..lib.select import RoundRobin, mux_tree

DEPTH = 16
"""The accesses that a port, or either of its users, has under way: twice what a stream of hits needs."""

PIECE = data.StructLayout({"address": 32, "size": 7})


def written(width: int) -> data.StructLayout:
    return data.StructLayout({"data": 8 * width, **PIECE.members})


def access_signature(width: int) -> wiring.Signature:
    """The L1, as one of the two users sees it.

    Nothing can refuse an answer, so a user keeps room for it from before it asks. A request may be
    withdrawn, and is `ready` only while `valid`. The bytes of a read that failed are zero (GEN-9).
    """
    return wiring.Signature(
        {
            "read": Out(stream.Signature(PIECE)),
            "was_read": In(1),
            "read_data": In(8 * width),
            "read_error": In(1),
            "write": Out(stream.Signature(written(width))),
            "was_written": In(1),
            "write_error": In(1),
        }
    )


class SharedPort(wiring.Component):
    """Two `users` take turns on one port's `request`. When it is `answered`, `owners` has that user's bit."""

    def __init__(self, shape: ShapeLike) -> None:
        self._shape = shape
        requests = stream.Signature(shape)
        super().__init__(
            {"users": In(requests).array(2), "request": Out(requests), "answered": In(1), "owners": Out(2)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        arbiter = place(m, "arbiter", RoundRobin, len(self.users))
        m.submodules.stage = stage = Stage(self._shape)
        m.submodules.order = order = Fifo(1, DEPTH)
        wiring.connect(m, stage.output, wiring.flipped(self.request))
        m.d.comb += [
            arbiter.requests.eq(Cat(user.valid for user in self.users)),
            arbiter.advance.eq(stage.input.ready & order.input.ready),
            Cat(user.ready for user in self.users).eq(Mux(arbiter.advance, arbiter.grant, 0)),
            stage.input.valid.eq(arbiter.valid & order.input.ready),
            stage.input.payload.eq(mux_tree(arbiter.index, [user.payload for user in self.users])),
            order.input.valid.eq(fires(stage.input)),
            order.input.payload.eq(arbiter.index),
            order.output.ready.eq(self.answered),
            self.owners.eq(Mux(self.answered, 1 << order.output.payload, 0)),
        ]
        return m
