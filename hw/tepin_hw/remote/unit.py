"""The remote unit (spec: GEN-9 to GEN-11)."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring

from tepin_spec.config import ChipConfig

from ..hierarchy import place
from ..interfaces import IP
from .access import PIECE, SharedPort, written
from .outbox import RemoteOutbox
from .requester import Requester
from .server import Server


class Remote(IP):
    """A requester and a server, which have only the L1's ports in common.

    Each keeps room for the L1's answers before it asks, so a port never waits for a network (GEN-11).
    """

    def __init__(self, config: ChipConfig) -> None:
        super().__init__("remote", config)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.requester = requester = Requester(self.config)
        m.submodules.server = server = Server(self.config)
        for name in ("cmd", "done", "response_rx"):
            wiring.connect(m, wiring.flipped(self.port(name)), getattr(requester, name))
        wiring.connect(m, wiring.flipped(self.request_rx), server.request_rx)
        for network, packets in (("request", requester.request), ("response", server.response)):
            outbox = place(m, f"{network}_outbox", RemoteOutbox, self.config)
            m.d.comb += [outbox.chip.eq(self.system.chip), outbox.slice.eq(self.slice.index)]
            wiring.connect(m, packets, outbox.input)
            wiring.connect(m, outbox.output, wiring.flipped(self.port(f"{network}_tx")))
        self._share_memory(m, [requester.memory, server.memory])
        return m

    def _share_memory(self, m: Module, users: list[Any]) -> None:
        m.submodules.reads = reads = SharedPort(PIECE)
        m.submodules.writes = writes = SharedPort(written(self.config.link_bytes_per_cycle))
        for port, request, response in (
            (reads, self.read_req, self.read_resp),
            (writes, self.write_req, self.write_resp),
        ):
            m.d.comb += [
                request.valid.eq(port.request.valid),
                *(request.p[name].eq(port.request.p[name]) for name in port.request.p.shape().members),
                port.request.ready.eq(request.ready),
                port.answered.eq(response.valid),
            ]
        read_data = Signal.like(self.read_resp.p.data)
        m.d.comb += [
            self.read_resp.ready.eq(1),
            read_data.eq(Mux(self.read_resp.p.error, 0, self.read_resp.p.data)),
        ]
        for index, user in enumerate(users):
            wiring.connect(m, user.read, reads.users[index])
            wiring.connect(m, user.write, writes.users[index])
            m.d.comb += [
                user.was_read.eq(reads.owners[index]),
                user.read_data.eq(read_data),
                user.read_error.eq(self.read_resp.p.error),
                user.was_written.eq(writes.owners[index]),
                user.write_error.eq(self.write_resp.p.error),
            ]
