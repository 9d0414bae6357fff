"""The scale-up port: its window, its buffers and its faults (spec: ETH-4 to ETH-8)."""

from amaranth import Module, Signal, Value
from amaranth.lib import wiring

from tepin_spec.config import ChipConfig
from tepin_spec.machine import Cause
from tepin_spec.packets import Kind

from ..interfaces import IP
from ..lib.queues import RamFifo, fires
from .receiver import FrameReceiver, incoming
from .sender import FrameSender


class ScaleUp(IP):
    """Carries the packets between the mesh and the MAC, and reports the link's first fault.

    mesh -> sender -> MAC
    MAC -> receiver -> a queue for each network -> mesh
    """

    module_name = "scaleup"

    def __init__(self, config: ChipConfig) -> None:
        super().__init__("scaleup", config)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.sender = sender = FrameSender(self.config)
        m.submodules.receiver = receiver = FrameReceiver(self.config)
        for block, names in ((sender, "request_rx response_rx mac_tx_t"), (receiver, "system mac_rx_t")):
            for name in names.split():
                wiring.connect(m, wiring.flipped(self.port(name)), getattr(block, name))
        m.d.comb += sender.has_place.eq(self._window(m))

        requests = self._queue(m, "request", self.config.scale_up_packets, receiver)
        responses = self._queue(m, "response", self.config.scale_up_packets // 2, receiver)
        is_response = Signal()
        m.d.comb += [
            is_response.eq(receiver.packet.kind >= Kind.ACK),
            requests.input.valid.eq(receiver.take & ~is_response),
            responses.input.valid.eq(receiver.take & is_response),
        ]
        is_owed, timed_out = self._watch(m, answered=responses.input.valid)
        is_expected = is_response & is_owed | ~is_response & requests.input.ready
        self._judge(m, receiver, is_expected, timed_out)
        return m

    def _window(self, m: Module) -> Value:
        """ETH-4. Returns whether a request may be taken."""
        packets = self.config.scale_up_packets
        window = Signal(range(packets + 1))
        held = Signal.like(window)
        m.d.comb += window.eq(packets)
        for position, bit in enumerate(self.system.last):
            with m.If(bit):
                m.d.comb += window.eq(packets >> position + 1)
        m.d.sync += held.eq(held + self.request_rx.ready - fires(self.response_tx))
        return held != window

    def _queue(self, m: Module, network: str, packets: int, receiver: FrameReceiver) -> RamFifo:
        """ETH-5. The last of its `packets` waits at the memory's output."""
        shape, link = incoming(self.config), self.port(f"{network}_tx")
        m.submodules[f"{network}s"] = queue = RamFifo(shape, packets - 1)
        m.d.comb += [
            queue.input.payload.eq(receiver.packet),
            link.valid.eq(queue.output.valid),
            link.p.chip.eq(self.system.chip),
            *(link.p[name].eq(queue.output.p[name]) for name in shape.members),
            queue.output.ready.eq(link.ready),
        ]
        return queue

    def _watch(self, m: Module, *, answered: Value) -> tuple[Value, Value]:
        """ETH-7. Returns whether a request is unanswered, and whether that has lasted too long."""
        asked = Signal()  # A cycle late, as a response is.
        unanswered = Signal(range(self.config.scale_up_packets + 1))
        silent_cycles = Signal.like(self.link.timeout, name="silent_cycles", reset_less=True)
        is_silent = Signal()
        m.d.comb += is_silent.eq(unanswered.any() & ~answered)
        m.d.sync += [asked.eq(self.request_rx.ready), unanswered.eq(unanswered + asked - answered)]
        with m.If(is_silent):
            m.d.sync += silent_cycles.eq(silent_cycles + 1)
        with m.Else():
            m.d.sync += silent_cycles.eq(1)
        return unanswered.any(), is_silent & (silent_cycles >= self.link.timeout)

    def _judge(self, m: Module, receiver: FrameReceiver, is_expected: Value, timed_out: Value) -> None:
        """ETH-6, ETH-8."""
        cause = self.fault.cause
        with m.If(cause == Cause.NONE):
            with m.If(timed_out):
                m.d.sync += cause.eq(Cause.LINK_LOST)
            with m.If(receiver.arrived):
                with m.If(~receiver.intact):
                    m.d.sync += cause.eq(Cause.LINK_CORRUPT)
                with m.Elif(~receiver.in_sequence):
                    m.d.sync += cause.eq(Cause.LINK_LOST)
                with m.Elif(~is_expected):
                    m.d.sync += cause.eq(Cause.LINK_CORRUPT)
                with m.Else():
                    m.d.comb += receiver.take.eq(1)
