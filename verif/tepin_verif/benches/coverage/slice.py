"""The slice's coverage: what a program does through the real L1, units, endpoint and remote unit."""

from tepin_refmodel.collective import split_op
from tepin_refmodel.packet import Packet
from tepin_spec.config import ChipConfig
from tepin_spec.isa import Collective, Scope
from tepin_spec.machine import State
from tepin_spec.packets import Kind

from ..kit.link import Flit
from ..stimulus.operations import COLLECTIVES
from . import Cross, Model, Point
from .programs import HBM_RESPONSES, ControlCollector, HbmWatch, control_model


def model(config: ChipConfig) -> Model:
    headers = [_header(op, scope) for op in COLLECTIVES for scope in Scope]
    return (
        *control_model(config),
        *HBM_RESPONSES,
        Point("header", (*headers, _header(Collective.HALT, Scope.CHIP))),
        Point("request", (kind.name for kind in (Kind.PUT, Kind.FLAG, Kind.GET))),
        Point("peer", ("another chip", *(["this chip"] if config.slices > 1 else []))),
        Cross("sent", ("request", "peer")),
        Point("response", (kind.name for kind in (Kind.ACK, Kind.DATA))),
        Point("state", ("IDLE", "RUNNING", "at a wait", "HALTED")),
        Cross("served", ("response", "state")),
        Point("served_error", (0, 1)),
    )


def _header(op: int, scope: int) -> str:
    return f"{Collective(op).name}/{Scope(scope).name}"


class Collector(ControlCollector):
    def watch(self) -> None:
        super().watch()
        HbmWatch(self.wires, self.note)

    def write(self, seen: object) -> None:
        super().write(seen)
        if isinstance(seen, Flit) and seen.place == 0:
            scope, op = split_op(seen.seen & 0x7F)
            self.sample(header=_header(op, scope))
        elif isinstance(seen, Packet) and seen.is_request:
            peer = "this chip" if seen.chip == seen.source_chip else "another chip"
            self.sample(request=Kind(seen.kind).name, peer=peer)
        elif isinstance(seen, Packet) and (state := self._state()):
            self.sample(response=Kind(seen.kind).name, served_error=seen.error, state=state)

    def _state(self) -> str | None:
        rig, state = self.rig, State(self.rig.status.get("state"))
        if state == State.RUNNING and rig.peers.visits and rig.peers.visits[0].awaited == len(rig.retired_at):
            return "at a wait"
        return None if state in (State.TRAPPED, State.STOPPED) else state.name
