"""What the tensor unit, the vector unit and the endpoint share: commands, operands and L1 ports (PORT-7)."""

from collections import deque
from functools import partial
from typing import ClassVar

from tepin_refmodel.command import Command
from tepin_refmodel.memory import Region
from tepin_spec.config import LINE_BYTES
from tepin_spec.isa import Unit
from tepin_spec.machine import Cause

from ..kit.memory import SparseMemory
from ..kit.ports import Fields
from . import collector
from .group import Cross, Model, Point

_MANY = 16
_FAR = 1 << 16
_PLACES = ("on a line", "inside a line", "lower half", "upper half", "ends the HBM")
STRIDES = ("dense", "padded", "far", "zero", "overlapping")
SIZES = ("1", "part of a step", "one step", "ragged", "whole steps", "over 1024")
_REQUESTS = ("full width", "short", "crosses a line", "error", f"{_MANY} unanswered")


def model(regions: tuple[str, ...], causes: tuple[Cause, ...] = (Cause.NONE, Cause.BUS_ERROR)) -> Model:
    """`regions` names the slots and scale planes. Those of `d` are written, so their rows never overlap."""
    return (
        Point("region", regions),
        Point("place", _PLACES),
        Point("stride", STRIDES),
        Cross("region_x_place", ("region", "place"), lambda region, place: place != "ends the HBM"),
        Cross(
            "region_x_stride",
            ("region", "stride"),
            lambda region, stride: region[0] != "d" or stride in STRIDES[:3],
        ),
        Point("read", _REQUESTS),
        Point("write", _REQUESTS),
        Point("cause", (cause.name for cause in causes)),
        Point("command", ("to an idle unit", "behind another", "after a bus error")),
        Point("level", ("starved", "gate low")),
        Point("reset_while", ("reading", "writing", "a command waits")),
    )


def size_bin(size: int, step: int) -> str:
    """Where a size ends, among steps of a tile, a beat, a block or a flit."""
    if size <= 1 or size > 1024:
        return str(size) if size <= 1 else "over 1024"
    if size <= step:
        return "one step" if size == step else "part of a step"
    return "ragged" if size % step else "whole steps"


def stride_bin(region: Region) -> str:
    gap = region.stride - region.size
    if gap < 0:
        return "overlapping" if region.stride else "zero"
    return "dense" if gap == 0 else "padded" if gap < _FAR else "far"


class Collector(collector.Collector):
    """Rebuilds operands from the pins: `read` holds what came in, and `written` what went out."""

    unit: ClassVar[Unit]
    _stalls = 0

    def finished(self, command: Command) -> None:
        """Samples a command that ended with no error."""
        raise NotImplementedError

    def forget(self) -> None:
        self.read, self.written = SparseMemory(), SparseMemory()
        self._commands: deque[Command] = deque()
        self._open: dict[str, deque[Fields]] = {}
        self._seen: dict[str, set[str]] = {"read": set(), "write": set()}
        self._failed = False

    def watch(self) -> None:
        ports = self.wires.ports
        ports["cmd"].listeners.append(self._taken)
        ports["done"].listeners.append(self._done)
        for name in (name.removesuffix("_req") for name in ports if name.endswith("_req")):
            request, response = ports[f"{name}_req"], ports[f"{name}_resp"]
            width = (request.widths | response.widths)["data"] // 8
            request.listeners.append(partial(self._asked, name, width))
            response.listeners.append(partial(self._answered, name, width))
        self._levels = {"starved": (self.rig.unit, "starved", 1), "gate low": (self.rig.gate, "enable", 0)}
        self.wires.hooks.append(self._watch_levels)

    def interrupted(self) -> None:
        busy = {
            "reading" if name.startswith("read") else "writing" for name, open in self._open.items() if open
        }
        if self.wires.handshakes["cmd"].last_stall == self.wires.cycle:
            busy.add("a command waits")
        self.sample(reset_while=busy)

    def sample_region(self, name: str, region: Region) -> None:
        if region.empty:
            return
        address = region.address
        places = {_PLACES[address % LINE_BYTES > 0], _PLACES[2 + (2 * address >= self.config.hbm_bytes)]}
        if region.end == self.config.hbm_bytes:
            places.add("ends the HBM")
        self.sample(region=name, place=places, stride=[stride_bin(region)] * (region.rows > 1))

    def _watch_levels(self) -> None:
        for name, (port, field, value) in list(self._levels.items()):
            if port.get(field) == value:
                self.sample(level=name)
                del self._levels[name]

    def _taken(self, fields: Fields) -> None:
        waited = self._commands or self.wires.handshakes["cmd"].stalls > self._stalls
        self._stalls = self.wires.handshakes["cmd"].stalls
        self.sample(command="behind another" if waited else "to an idle unit")
        self._commands.append(Command.from_fields(self.unit, fields))

    def _asked(self, name: str, width: int, fields: Fields) -> None:
        seen, waiting = (
            self._seen["write" if "data" in fields else "read"],
            self._open.setdefault(name, deque()),
        )
        waiting.append(fields)
        seen.add("full width" if fields["size"] == width else "short")
        if fields["address"] % LINE_BYTES + fields["size"] > LINE_BYTES:
            seen.add("crosses a line")
        if len(waiting) >= _MANY:
            seen.add(_REQUESTS[-1])

    def _answered(self, name: str, width: int, fields: Fields) -> None:
        request = self._open[name].popleft()
        writes = "data" in request
        if fields["error"]:
            self._seen["write" if writes else "read"].add("error")
        else:
            data = (request if writes else fields)["data"].to_bytes(width, "little")
            (self.written if writes else self.read).write(request["address"], data[: request["size"]])

    def _done(self, fields: Fields) -> None:
        command, cause = self._commands.popleft(), Cause(fields["cause"])
        self.sample(cause=cause.name, **self._seen)
        self._seen = {"read": set(), "write": set()}
        if cause == Cause.NONE:
            if self._failed:
                self.sample(command="after a bus error")
            self.finished(command)
        self._failed = cause == Cause.BUS_ERROR
