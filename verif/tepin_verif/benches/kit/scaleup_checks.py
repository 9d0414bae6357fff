"""The scale-up port's monitor and scoreboard (ETH-2 to ETH-8)."""

from dataclasses import dataclass
from functools import partial

from tepin_refmodel import mesh, scaleup
from tepin_refmodel.packet import Packet
from tepin_spec.machine import Cause
from tepin_spec.packets import MAC_BEAT_BYTES

from ..stimulus.packets import NETWORKS
from . import base
from .packets import describe
from .ports import Fields
from .scaleup import ScaleUpRig

LATE_CYCLES = 16
"""How long a fault may take to show (ETH-7, ETH-8)."""
_WHOLE_BEAT = (1 << MAC_BEAT_BYTES) - 1
_MOST_IN_A_ROW = 2


@dataclass(frozen=True)
class Sent:
    frame: bytes


@dataclass(frozen=True)
class Arrived:
    """A frame from the MAC, with the reference's verdict, and the cycles since the wait of ETH-7 began."""

    frame: bytes
    bad: bool
    verdict: Packet | Cause | None
    silence: int


@dataclass(frozen=True)
class Passed:
    """A packet that left for the mesh."""

    network: str
    packet: Packet


@dataclass(frozen=True)
class Raised:
    """`fault_cause` has changed."""

    cause: int
    timed_out: bool


class ScaleUpMonitor(base.Monitor):
    """Keeps the rig's counts, gives each frame to the reference, and checks the rules that concern time."""

    rig: ScaleUpRig

    def connect_phase(self) -> None:
        rig, wires = self.rig, self.context.wires
        for network in NETWORKS:
            rig.from_mesh[network].listeners.append(partial(self._taken, network))
            rig.to_mesh[network].listeners.append(partial(self._passed, network))
        rig.mac_tx.listeners.append(self._beat_out)
        rig.mac_rx.listeners.append(self._beat_in)
        wires.hooks += (self._check_cycle, self._check_fault)
        wires.reset_hooks.append(self._forget)
        self._forget()

    def _forget(self) -> None:
        self._outgoing = self._incoming = b""
        self._overtaken = dict.fromkeys(NETWORKS, 0)
        self._silent_since = self._shown = 0
        self._fault_at: int | None = None
        self._timed_out = False

    def _taken(self, network: str, fields: Fields) -> None:
        rig, (other,) = self.rig, set(NETWORKS) - {network}
        rig.unsent[network].append(Packet(**fields))
        self._overtaken[network] = 0
        if rig.from_mesh[other].valid.value and (other == "response" or rig.held < rig.window):
            self._overtaken[other] += 1
            if self._overtaken[other] > _MOST_IN_A_ROW:
                self.refuse(
                    f"a {other} has waited while the port took {self._overtaken[other]} {network}s (ETH-4)"
                )
        if network == "request":
            if not rig.unanswered:
                self._silent_since = self.context.wires.cycle
            rig.held += 1
            rig.unanswered += 1

    def _passed(self, network: str, fields: Fields) -> None:
        self.ap.write(Passed(network, Packet(**fields)))
        self.rig.stored[network].popleft()
        self.rig.held -= network == "response"

    def _beat_out(self, beat: Fields) -> None:
        if beat["keep"] != _WHOLE_BEAT:
            self.refuse(f"mac_tx_tkeep is {beat['keep']:#x}, and must be all ones (ETH-2)")
        self._outgoing += beat["data"].to_bytes(MAC_BEAT_BYTES, "little")
        if beat["last"] or len(self._outgoing) > scaleup.frame_bytes(self.context.config):
            frame, self._outgoing = self._outgoing, b""
            self.ap.write(Sent(frame))
            self.rig.transmitted(frame)

    def _beat_in(self, beat: Fields) -> None:
        self._incoming += beat["data"].to_bytes(MAC_BEAT_BYTES, "little")[: beat["keep"].bit_length()]
        if not beat["last"]:
            return
        rig, cycle, bad = self.rig, self.context.wires.cycle, bool(beat["user"])
        frame, self._incoming = self._incoming, b""
        verdict = rig.receiver.receive(
            frame, bad=bad, unanswered=rig.unanswered, waiting=len(rig.stored["request"])
        )
        rig.arriving -= 1
        silence = cycle - self._silent_since
        if isinstance(verdict, Packet):
            rig.stored[mesh.network(verdict)].append(verdict)
            if not verdict.is_request:
                rig.unanswered -= 1
                self._silent_since = cycle
        elif verdict:
            self._fault_at = cycle
        self.ap.write(Arrived(frame, bad, verdict, silence))

    def _check_cycle(self) -> None:
        rig = self.rig
        if rig.held > rig.window:
            self.refuse(f"{rig.held} requests hold a place in a window of {rig.window} (ETH-4)")
        if self._outgoing and rig.mac_tx.seen.last_offer != self.context.wires.cycle:
            self.refuse("mac_tx_tvalid fell in the midst of a frame (ETH-2)")

    def _check_fault(self) -> None:
        """ETH-7, ETH-8."""
        rig, cycle = self.rig, self.context.wires.cycle
        if not rig.receiver.fault and rig.unanswered and cycle >= self._silent_since + rig.timeout:
            rig.receiver.fault, self._fault_at, self._timed_out = Cause.LINK_LOST, cycle, True
        if (cause := rig.fault.get("cause")) != self._shown:
            self._shown = cause
            self.ap.write(Raised(cause, self._timed_out))
        elif not cause and self._fault_at is not None and cycle > self._fault_at + LATE_CYCLES:
            rule = "ETH-7" if self._timed_out else "ETH-6"
            self.refuse(
                f"fault_cause is still 0 after {rig.receiver.fault.name} in cycle {self._fault_at} ({rule})"
            )


class ScaleUpScoreboard(base.Scoreboard):
    rig: ScaleUpRig

    def connect_phase(self) -> None:
        self._sender = scaleup.Sender(self.context.config)
        self.context.wires.reset_hooks.append(self._sender.sent.clear)

    def write(self, seen: Sent | Arrived | Passed | Raised) -> None:
        if isinstance(seen, Arrived):
            return
        if isinstance(seen, Sent):
            self._check_frame(seen.frame)
        elif isinstance(seen, Passed):
            self._check_packet(seen)
        else:
            self.expect("fault_cause (ETH-6 to ETH-8)", seen.cause, self.rig.receiver.fault)
        self.compared += 1

    def _check_frame(self, frame: bytes) -> None:
        """Each kind keeps its order, and the frame says which kind it is."""
        config = self.context.config
        self.expect("a frame's length (ETH-3)", len(frame), scaleup.frame_bytes(config))
        network = mesh.network(scaleup.packet_of(config, frame))
        if not self.rig.unsent[network]:
            self.fail(f"the port has taken no {network} for the frame {frame.hex()} (ETH-3)")
        packet = self.rig.unsent[network].popleft()
        if frame != (expected := self._sender.send(packet)):
            at = next(at for at in range(len(frame)) if frame[at] != expected[at])
            self.fail(
                f"byte {at} of the frame of the {describe(packet)} is {frame[at]:#04x}, "
                f"and the reference has {expected[at]:#04x} (ETH-3)"
            )

    def _check_packet(self, seen: Passed) -> None:
        stored, gave = self.rig.stored[seen.network], f"{seen.network}_tx gave a {describe(seen.packet)}"
        if not stored:
            self.fail(f"{gave}, but no frame is to be passed on (ETH-5, ETH-6, ETH-8)")
        if seen.packet != stored[0]:
            self.fail(f"{gave}, but next is the {describe(stored[0])} (ETH-5)")
