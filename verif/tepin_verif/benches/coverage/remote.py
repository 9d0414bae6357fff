"""The remote unit's coverage (GEN-1, GEN-2, GEN-9 to GEN-11)."""

from functools import partial

from tepin_refmodel import remote
from tepin_refmodel.memory import Region
from tepin_refmodel.packet import Packet
from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.isa import RemoteOp
from tepin_spec.machine import Cause
from tepin_spec.packets import Kind

from ..kit.memory import Access
from ..kit.ports import Fields, Monitor
from ..kit.remote import Service, Work, requester
from ..stimulus.packets import KINDS
from . import packets
from .group import Cross, Model, Point
from .unit import SIZES, STRIDES, size_bin, stride_bin

_MANY = 16
_BLOCKED_CYCLES = 40
_ERRORS = {"local read": "PUT", "local write": "GET", "peer": "", "flag": "PUT_FLAG"}
"""Where an access can fail, and how the names of the commands that make it start."""


def model(config: ChipConfig) -> Model:
    several = config.slices > 1
    return (
        *packets.model("sent"),
        Point("op", (op.name for op in RemoteOp)),
        Point("m", ("0", "1", "several")),
        Point("n", ("0", *SIZES)),
        Point("high_bit", (f"{size}[{bit}]" for size in "mn" for bit in range(8, 16))),
        Point("peer", ("another chip", *["this chip"] * several)),
        Point("slot", "da"),
        Point("place", ("on a line", "inside a line", "lower half", "upper half")),
        Point("stride", STRIDES),
        Point("hbm_end", ("d", "a", "c")),
        Point("command", ("to an idle unit", "behind another", "after a bus error")),
        Point("error", _ERRORS),
        Point("error_in", ("first only", "last only", "between")),
        Point("served", (kind.name for kind in KINDS["request"])),
        Point("requester", ("another chip", *["this chip"] * several)),
        Point("requesters", ("1", "2", "4 or more")),
        Point("flag", ("alone", "behind a write of its requester")),
        Point("blocked", ("serves", "takes a response", "ends a command")),
        Point("full", ("reads", "writes", "served requests", "own requests")),
        Point("reset_while", ("reading", "writing", "serving", "requests are unanswered", "a command waits")),
        *(Cross(f"op_x_{point}", ("op", point)) for point in ("m", "n", "peer", "served")),
        Cross("op_x_slot_x_place", ("op", "slot", "place")),
        Cross("slot_x_stride", ("slot", "stride"), lambda slot, stride: slot == "a" or stride in STRIDES[:3]),
        Cross("op_x_error", ("op", "error"), lambda op, error: op.startswith(_ERRORS[error])),
        Cross("served_x_requester", ("served", "requester")),
    )


class Collector(packets.Collector):
    def forget(self) -> None:
        self._failed, self._stalls = False, self.rig.cmd.seen.stalls
        self._looked_at = self._asked_at = -1
        self._open = dict.fromkeys(("read", "write", "served", "own"), 0)

    def watch(self) -> None:
        rig, ports = self.rig, self.wires.ports
        rig.cmd.listeners.append(self._commanded)
        rig.l1.listeners.append(self._accessed)
        rig.request_rx.listeners.append(self._asked)
        rig.response_rx.listeners.append(self._answered)
        for name in ("read", "write"):
            ports[f"{name}_resp"].listeners.append(partial(self._access_ended, name))
        self.wires.hooks.append(self._watch_flags)

    def interrupted(self) -> None:
        names = ("reading", "writing", "serving", "requests are unanswered")
        busy = [name for name, count in zip(names, self._open.values(), strict=True) if count]
        self.sample(
            reset_while=busy + ["a command waits"] * (self.rig.cmd.seen.last_stall == self.wires.cycle)
        )

    def write(self, seen: Packet | Service | Work) -> None:
        if isinstance(seen, Packet):
            self.note_packet("sent", seen)
            if self._count("own", 1) >= 4 * _MANY:
                self.note(full="own requests")
        elif isinstance(seen, Service):
            self._served(seen)
        else:
            self._finished(seen)

    def _count(self, name: str, step: int) -> int:
        self._open[name] += step
        return self._open[name]

    def _blocked(self, port: Monitor) -> bool:
        return port.waiting is not None and self.wires.cycle > port.offered + _BLOCKED_CYCLES

    def _commanded(self, fields: Fields) -> None:
        stalls = self.rig.cmd.seen.stalls
        self.note(command="behind another" if stalls > self._stalls else "to an idle unit")
        self._stalls = stalls
        if fields["m"] and fields["n"]:
            self.sample(
                high_bit=[f"{n}[{bit}]" for n in "mn" for bit in range(8, 16) if fields[n] >> bit & 1]
            )

    def _accessed(self, access: Access) -> None:
        name = "write" if access.write else "read"
        if self._count(name, 1) >= _MANY:
            self.note(full=f"{name}s")

    def _access_ended(self, name: str, _: Fields) -> None:
        self._count(name, -1)

    def _watch_flags(self) -> None:
        """Looks at a flag when it is first offered, since the unit may leave it waiting on the pins."""
        source = self.rig.request_rx
        offer = source.transfers - (self._asked_at == self.wires.cycle)
        if source.seen.last_offer != self.wires.cycle or self._looked_at == offer:
            return
        self._looked_at = offer
        if source.get("kind") == Kind.FLAG:
            place = source.get("source_chip"), source.get("source_slice")
            open_puts = (
                each for each in self.rig.serving if each.request.kind == Kind.PUT and not each.written
            )
            behind = any(requester(each.request) == place for each in open_puts)
            self.note(flag="behind a write of its requester" if behind else "alone")

    def _answered(self, _: Fields) -> None:
        self._count("own", -1)
        if self._blocked(self.rig.request_tx) and self._blocked(self.rig.response_tx):
            self.note(blocked="takes a response")

    def _asked(self, _: Fields) -> None:
        serving, self._asked_at = self.rig.serving, self.wires.cycle
        if self._count("served", 1) >= _MANY:
            self.note(full="served requests")
        if (count := len({requester(service.request) for service in serving})) != 3:
            self.note(requesters=count if count < 4 else "4 or more")

    def _served(self, service: Service) -> None:
        request, rig = service.request, self.rig
        assert service.response
        self._count("served", -1)
        self.note_packet("sent", service.response)
        kind = Kind(request.kind).name
        self.note(
            served=kind, requester="this chip" if request.source_chip == request.chip else "another chip"
        )
        if rig.work and rig.work[0].sent:
            self.note(op=RemoteOp(rig.work[0].copy.command.op).name, served=kind)
        if self._blocked(rig.request_tx):
            self.note(blocked="serves")

    def _finished(self, work: Work) -> None:
        command, config = work.copy.command, self.config
        op, near = RemoteOp(command.op).name, remote.peer(command)[0] == self.rig.system.chip
        n = size_bin(command.n, config.link_bytes_per_cycle)
        self.note(op=op, m=command.m if command.m < 2 else "several", n=n)
        if work.requests:
            self.note(op=op, peer="this chip" if near else "another chip")
        for slot, operand in (("d", command.d), ("a", command.a)):
            self._note_region(op, slot, Region(operand.address, operand.stride, command.m, command.n))
        if command.op == RemoteOp.PUT_FLAG and remote.flag_region(command).end == config.hbm_bytes:
            self.note(hbm_end="c")
        if self._blocked(self.rig.response_tx):
            self.note(blocked="ends a command")
        if self._failed and work.cause == Cause.NONE:
            self.note(command="after a bus error")
        self._failed = work.cause == Cause.BUS_ERROR
        self._note_errors(op, work)

    def _note_region(self, op: str, slot: str, region: Region) -> None:
        if region.empty:
            return
        self.note(op=op, slot=slot, place="inside a line" if region.address % LINE_BYTES else "on a line")
        self.note(
            op=op,
            slot=slot,
            place="upper half" if 2 * region.address >= self.config.hbm_bytes else "lower half",
        )
        if region.end == self.config.hbm_bytes:
            self.note(hbm_end=slot)
        if region.rows > 1:
            self.note(slot=slot, stride=stride_bin(region))

    def _note_errors(self, op: str, work: Work) -> None:
        """Only an error that is alone in its command shows that it is reported."""
        data = [bool(response.error) for response in work.responses]
        failures = {
            "flag": [data.pop()] if op == RemoteOp.PUT_FLAG.name else [],
            "peer": data,
            "local write" if op == RemoteOp.GET.name else "local read": [
                each.error for each in work.accesses
            ],
        }
        places = [place for place, errors in failures.items() if any(errors)]
        if len(places) != 1:
            return
        self.note(op=op, error=places[0])
        if len(errors := failures[places[0]]) > 2 and sum(errors) == 1:
            self.note(error_in="first only" if errors[0] else "last only" if errors[-1] else "between")
