"""The L1's coverage (MEM-5 to MEM-9, MEM-11, PORT-4 to PORT-6, PORT-10, PORT-11)."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from functools import partial

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.ports import channels

from ..kit.memory import lines_of
from ..kit.ports import Fields
from . import collector
from .group import Cross, Model, Point

_RESPONSES = {0: "OKAY", 2: "SLVERR", 3: "DECERR"}
_SHAPES = ("full width", "one byte", "crosses a line", "ends a line", "ends the HBM", "stream", "error")
_LINES = ("cold", "being filled", "filled", "written", "being written back", "written back")
_RACES = ("read meets write", "write meets read", "read meets read")
_ALL_BYTES = (1 << LINE_BYTES) - 1


def _clients(config: ChipConfig) -> dict[str, bool]:
    """Each port, and whether it writes."""
    requests = (
        each for each in channels("l1", config).values() if "size" in dict(each.fields) and not each.output
    )
    return {each.name.removesuffix("_req"): "data" in dict(each.fields) for each in requests}


def model(config: ChipConfig) -> Model:
    clients = _clients(config)

    def has_shape(port: str, shape: str) -> bool:
        # A write has no `stream`, and never fails (PORT-5).
        return not (clients[port] and shape in ("stream", "error"))

    return (
        Point("port", clients),
        Point("shape", _SHAPES),
        Cross("port_x_shape", ("port", "shape"), has_shape),
        Point("line", _LINES),
        Cross("port_x_line", ("port", "line")),
        Point("race", _RACES),
        Point("offset", range(LINE_BYTES)),
        Point("size", range(1, LINE_BYTES + 1)),
        Point("prefetch", (f"{line}{stream}" for line in _LINES[:4] for stream in ("", ", stream"))),
        Point("hbm_port", range(config.hbm_ports)),
        Point("fill", (*_RESPONSES.values(), "in order", "overtakes", "of a written line", "again")),
        Point(
            "write_back",
            (*_RESPONSES.values(), "in order", "overtakes", "whole", "part", "eviction", "flush"),
        ),
        Cross("hbm_port_x_fill", ("hbm_port", "fill")),
        Cross("hbm_port_x_write_back", ("hbm_port", "write_back")),
        Point(
            "fills",
            ("lines_in_flight at once", "among write-backs", *["ahead of any request"] * config.prefetch),
        ),
        Point("flush", ("nothing written", "lines written", "fills in flight", "writeback_error")),
        Point("reset_while", ("requests wait", "fills in flight", "write-backs in flight", "flushing")),
    )


@dataclass(frozen=True)
class _Transaction:
    identifier: int
    line: int


class Collector(collector.Collector):
    """Follows each line's history from the pins alone."""

    def forget(self) -> None:
        self._lines: dict[int, str] = {}
        self._named: set[int] = set()
        self._fetches: Counter[int] = Counter()
        self._waiting: dict[str, deque[range]] = defaultdict(deque)
        self._users: dict[bool, Counter[int]] = {False: Counter(), True: Counter()}
        self._open: dict[tuple[int, bool], list[_Transaction]] = defaultdict(list)
        self._flushing = False

    def watch(self) -> None:
        ports = self.wires.ports
        for name, writes in _clients(self.config).items():
            request, response = ports[f"{name}_req"], ports[f"{name}_resp"]
            width = (request.widths | response.widths)["data"] // 8
            request.listeners.append(partial(self._asked, name, writes, width))
            response.listeners.append(partial(self._answered, name, writes))
        ports["prefetch"].listeners.append(self._prefetched)
        ports["flush_req"].listeners.append(self._flush_began)
        ports["flush_resp"].listeners.append(self._flush_ended)
        for port in range(self.config.hbm_ports):
            for writes, address, answer in ((False, "ar", "r"), (True, "aw", "b")):
                ports[f"hbm{port}_{address}"].listeners.append(partial(self._began, port, writes))
                ports[f"hbm{port}_{answer}"].listeners.append(partial(self._ended, port, writes))
            ports[f"hbm{port}_w"].listeners.append(partial(self._wrote, port))

    def interrupted(self) -> None:
        busy = (any(self._waiting.values()), self._in_flight(False), self._in_flight(True), self._flushing)
        names = ("requests wait", "fills in flight", "write-backs in flight", "flushing")
        self.sample(reset_while={name for name, holds in zip(names, busy, strict=True) if holds})

    def _in_flight(self, writes: bool) -> int:
        return sum(len(each) for (_, kind), each in self._open.items() if kind == writes)

    def _asked(self, port: str, writes: bool, width: int, fields: Fields) -> None:
        address, size = fields["address"], fields["size"]
        lines, end = lines_of(address, size), address + size
        shapes = (
            size == width,
            size == 1,
            len(lines) > 1,
            end % LINE_BYTES == 0,
            end == self.config.hbm_bytes,
            fields.get("stream"),
        )
        for shape, holds in zip(_SHAPES, shapes, strict=False):
            if holds:
                self.note(port=port, shape=shape)
        self.note(offset=address % LINE_BYTES)
        self.note(size=size)
        for line in lines:
            self.note(port=port, line=self._lines.get(line, "cold"))
            if self._users[not writes][line]:
                self.note(race=_RACES[writes])
            if not writes and self._users[False][line]:
                self.note(race="read meets read")
            self._users[writes][line] += 1
        self._named.update(lines)
        self._waiting[port].append(lines)

    def _answered(self, port: str, writes: bool, fields: Fields) -> None:
        if fields["error"]:
            self.note(port=port, shape="error")
        for line in self._waiting[port].popleft() if self._waiting[port] else ():
            self._users[writes][line] -= 1
            if writes:
                self._lines[line] = "written"

    def _prefetched(self, fields: Fields) -> None:
        self._named.add(line := fields["address"] // LINE_BYTES)
        if (state := self._lines.get(line, "cold")) in _LINES[:4]:
            self.note(prefetch=state + ", stream" * fields["stream"])

    def _began(self, port: int, writes: bool, fields: Fields) -> None:
        line = fields["addr"] // LINE_BYTES
        self._open[port, writes].append(_Transaction(fields["id"], line))
        if writes:
            self.note(hbm_port=port, write_back="flush" if self._flushing else "eviction")
            self._lines[line] = "being written back"
            return
        self._fetches[line] += 1
        if self._fetches[line] > 1:
            self.note(hbm_port=port, fill="again")
        if self._lines.get(line) == "written":
            self.note(hbm_port=port, fill="of a written line")
        else:
            self._lines[line] = "being filled"
        if self.config.prefetch and line not in self._named:
            self.note(fills="ahead of any request")
        if self._in_flight(False) >= self.config.lines_in_flight:
            self.note(fills="lines_in_flight at once")
        if self._in_flight(True) >= self.config.lines_in_flight // self.config.l1_banks:
            self.note(fills="among write-backs")

    def _wrote(self, port: int, fields: Fields) -> None:
        self.note(hbm_port=port, write_back="whole" if fields["strb"] == _ALL_BYTES else "part")

    def _ended(self, port: int, writes: bool, fields: Fields) -> None:
        waiting, point = self._open[port, writes], "write_back" if writes else "fill"
        place = next(at for at, each in enumerate(waiting) if each.identifier == fields["id"])
        line = waiting.pop(place).line
        self.note(hbm_port=port, **{point: _RESPONSES[fields["resp"]]})
        self.note(hbm_port=port, **{point: "overtakes" if place else "in order"})
        if self._lines.get(line) != "written":
            self._lines[line] = "written back" if writes else "filled"

    def _flush_began(self, _: Fields) -> None:
        self._flushing = True
        self.sample(flush="lines written" if "written" in self._lines.values() else "nothing written")
        if self._in_flight(False):
            self.sample(flush="fills in flight")

    def _flush_ended(self, _: Fields) -> None:
        if self.rig.writeback.get("error"):
            self.sample(flush="writeback_error")
        self.forget()
