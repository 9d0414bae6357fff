"""The whole chip's coverage: the host port's accesses, and how runs end."""

from tepin_refmodel.packet import Packet
from tepin_spec.config import ChipConfig
from tepin_spec.host import SLICE_BASE, Control, Register, SliceRegister, Status, slice_address
from tepin_spec.machine import Cause, State
from tepin_spec.packets import Kind

from ..kit.chip import ChipRig, Outcome
from ..kit.host import HostAccess
from ..kit.registers import WORD_BYTES
from . import Cross, Model, Point, collector
from .programs import CAUSE, HBM_RESPONSES, LINK_CAUSES, HbmWatch, kind_of, names_of

_GAPS = ("gap in the chip's", "gap in a slice's", "past the slices")
_KINDS = ("tensor", "vector", "collective", "prefetch", "load", "store", "csr", "branch")
_EXCHANGES = ("put", "put.flag", "get", "wait", "barrier")


def model(config: ChipConfig) -> Model:
    several_slices, several_units = config.slices > 1, config.built_tensor_units > 1
    return (
        Point("register", (*(kind.name for kind in (*Register, *SliceRegister)), *_GAPS)),
        Point("direction", ("read", "write")),
        Cross("host_access", ("register", "direction")),
        Point("byte_offset", range(WORD_BYTES)),
        Cross("host_offset", ("byte_offset", "direction")),
        Point("strobes", range(1 << WORD_BYTES)),
        Point("write_order", ("AW first", "W first", "together")),
        Point("overlap", ("a read in a write", "a write in a read")),
        Point("start", ("after reset", "BUSY", "DONE", "TRAP")),
        Point("fuse_write", ("BUSY", "every bit", "no bit", *(["some bits"] if several_units else []))),
        Point("run_with_fuses", ("none", "some") if several_units else ("none",)),
        Point("state", (state.name for state in State)),
        Point("executed", _KINDS),
        Point(
            "cause", (name for name in CAUSE.bins if several_slices or name != Cause.COLLECTIVE_MISMATCH.name)
        ),
        Point("trapped", ("first slice", *(("last slice", "several slices") if several_slices else ()))),
        Point("reset_in", ("BUSY", "DONE", "TRAP", "an access")),
        Point("exchange", _EXCHANGES if several_slices else ("barrier",)),
        Point("system_write", ("BUSY", "above the last", "the last", "below the last")),
        Point("frame", (kind.name for kind in Kind)),
        Point("served", ("after reset", "BUSY", "DONE")),
        Point("link_fault", (cause.name for cause in LINK_CAUSES)),
        Point("fault_in", ("after reset", "BUSY", "DONE")),
        *HBM_RESPONSES,
    )


class Collector(collector.Collector):
    rig: ChipRig

    def watch(self) -> None:
        self.rig.chip.port.listeners.append(self._accessed)
        self.wires.hooks.append(self._watch_pins)
        HbmWatch(self.wires, self.note)
        for peers in self.rig.others.peers:
            peers.listeners.append(self._sent)

    def forget(self) -> None:
        self._status = self._before_trap = "after reset"
        self._unanswered = 0

    def interrupted(self) -> None:
        states = [self._status] if self._status != "after reset" else []
        self.sample(reset_in=states + ["an access"] * (self._unanswered > 0))

    def write(self, seen: Outcome) -> None:
        registers, slices = self.rig.chip.registers, range(self.config.slices)
        fuses = (registers[slice_address(index, SliceRegister.FUSE)].get_mirrored_value() for index in slices)
        kinds = {kind_of(word) for word in {executed.word for trace in seen.traces for executed in trace}}
        self.sample(
            executed=kinds.intersection(_KINDS), run_with_fuses=["some" if mask else "none" for mask in fuses]
        )
        self.sample(exchange=set().union(*map(names_of, seen.traces)).intersection(_EXCHANGES))
        trapped = [trap.slice for trap in seen.result.traps]
        places = {
            "first slice": trapped == [0],
            "last slice": trapped == [slices[-1]] != [0],
            "several slices": len(trapped) > 1,
        }
        self.sample(
            cause=[trap.cause.name for trap in seen.result.traps],
            trapped=[place for place in places if places[place]],
        )

    def _sent(self, packet: Packet) -> None:
        self.sample(
            frame=Kind(packet.kind).name,
            served=[] if packet.is_request or self._status == "TRAP" else self._status,
        )

    def _watch_pins(self) -> None:
        pins = self.rig.chip.pins
        if self._status != "TRAP":
            self._before_trap = self._status
        if pins.get("trap") or pins.get("done"):
            self._status = (Status.TRAP if pins.get("trap") else Status.DONE).name or ""
        elif self._status == "DONE":
            self._status = "BUSY"

    def _accessed(self, access: HostAccess) -> None:
        request, register = access.request, self.rig.chip.registers.at(access.request.address)
        self._unanswered += 1 if access.answered is None else -1
        if access.answered is None:
            if request.data is not None and register and register.writable:
                self._written(register.kind, access, request.data)
            other = self.rig.chip.port.unanswered["b" if request.data is None else "r"]
            if other:
                self.sample(overlap="a read in a write" if request.data is None else "a write in a read")
            return
        past = request.address >= slice_address(self.config.slices, SliceRegister.STATE)
        self.sample(
            register=register.kind.name if register else _GAPS[(request.address >= SLICE_BASE) + past],
            direction="read" if request.data is None else "write",
            byte_offset=request.address % WORD_BYTES,
        )
        if request.data is None and register and register.kind is SliceRegister.STATE:
            self.sample(state=State(access.value).name)
        elif (
            register
            and register.kind is Register.TRAP_CAUSE
            and request.data is None
            and access.value in LINK_CAUSES
        ):
            self.sample(link_fault=Cause(access.value).name, fault_in=self._before_trap)

    def _written(self, kind: Register | SliceRegister, access: HostAccess, data: int) -> None:
        strobes = access.request.strobes
        self.sample(
            strobes=strobes,
            write_order="together" if not access.skew else "AW first" if access.skew > 0 else "W first",
        )
        if kind is Register.CONTROL and data & Control.START and strobes & 1:
            self.sample(start=self._status)
            if self._status == "after reset":
                self._status = "BUSY"
        elif kind is Register.SYSTEM and strobes & 3 == 3:
            chip, last = data & 0xFF, data >> 8 & 0xFF
            place = "the last" if chip == last else "above the last" if chip > last else "below the last"
            self.sample(system_write="BUSY" if self._status == "BUSY" else place)
        elif kind is SliceRegister.FUSE and strobes & 1:
            every = (1 << self.config.built_tensor_units) - 1
            bits = {0: "no bit", every: "every bit"}.get(data & every, "some bits")
            self.sample(fuse_write="BUSY" if self._status == "BUSY" else bits)
