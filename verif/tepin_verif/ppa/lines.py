"""Finds the lines of the generator that lie between the two ends of a leg.

ABC keeps no names. So this takes the heaviest route between the same two bits in the logic as it was written.
"""

import json
import linecache
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..build.cache import cached, digest
from ..build.sources import run_tool
from ..packages import package_folder
from ..progress import Progress
from ..tools import Tool
from .blocks import Block
from .graph import NEVER, Edges, Graph
from .logic import read_module
from .timing import Leg, Point

_FORMAT = 3
_SCRIPT = """\
read_rtlil block.il
hierarchy -top {top}
proc -norom -noopt
flatten
memory_collect
memory_map
write_json block.json
"""
_BITWISE = {"$not": 0, "$pos": 0, "$and": 1, "$or": 1, "$xor": 1, "$xnor": 1, "$mux": 2, "$pmux": 2}
# Levels for each doubling of an operator's inputs, roughly. They only choose between routes.
_WEIGHTS = {"$mul": 6, **dict.fromkeys(("$add", "$sub", "$neg", "$lt", "$le", "$gt", "$ge"), 2)}
_HELPERS = "hw/tepin_hw/lib/"
# A signal that is made by way of these is a port, whose declaration says nothing of a path.
_MACHINERY = re.compile(r"hw/tepin_hw/(verilog/|hierarchy\.py|interfaces\.py)")


@dataclass(frozen=True)
class Line:
    """`place` is `file:line`. `callers` are the places that led there, innermost first."""

    place: str
    text: str
    callers: tuple[str, ...]


def lines_of(
    block: Block, legs: Sequence[Leg], rtlil: Mapping[str, str], yosys: Tool, progress: Progress
) -> list[tuple[Line, ...]]:
    """For each of a block's legs, its lines in the order of the signal."""
    text = "".join(rtlil.get(member, "") for member in block.members)

    def make(scratch: Path) -> Path:
        progress(f"finding the source lines of the paths in {block.name}")
        (scratch / "block.il").write_text(text)
        (scratch / "run.ys").write_text(_SCRIPT.format(top=text.split(maxsplit=2)[1]))
        run_tool([yosys.path, "-qq", "-s", "run.ys"], scratch, yosys.env)
        written = _Written(read_module(scratch / "block.json"))
        (scratch / "routes").write_text(json.dumps([written.route(leg.start, leg.end) for leg in legs]))
        return scratch / "routes"

    key = digest(_FORMAT, _SCRIPT, text, [(leg.start, leg.end) for leg in legs])
    return [_lines(route) for route in json.loads(cached("routes", key, make, progress).read_text())]


def _lines(route: list[str]) -> tuple[Line, ...]:
    """A helper such as `reduce_tree` counts as its caller's line."""
    lines: dict[str, Line] = {}
    for source in route:
        calls = source.split(";")
        place, *callers = [call for call in calls if not call.startswith(_HELPERS)] or calls
        lines.setdefault(place, Line(place, _text_at(place), tuple(callers)))
    return tuple(lines.values())


def _text_at(place: str) -> str:
    file, _, number = place.rpartition(":")
    path = package_folder("tepin_hw").parent / file.removeprefix("hw/")
    return linecache.getline(str(path), int(number)).strip()


def _source_of(item: Mapping[str, Any]) -> str:
    """Yosys joins the locations of what it merges with `|`, and adds its own."""
    sources = item["attributes"].get("src", "").split("|")
    return next((one for one in sources if ".py:" in one and not _MACHINERY.search(one)), "")


class _Written:
    """A block's operators as a graph. A node is a bit, or stands for all the inputs of one operator."""

    def __init__(self, module: Mapping[str, Any]) -> None:
        self._module = module
        wires = [(wire["bits"], _source_of(wire)) for wire in module["netnames"].values()]
        self._declared = {bit: source for bits, source in wires if source for bit in bits}
        self._source: dict[int, str] = {}
        self._next_state: dict[int, Any] = {}
        bits = (bit for wire in module["netnames"].values() for bit in wire["bits"] if isinstance(bit, int))
        self._size = max(bits) + 1
        edges = [edge for cell in module["cells"].values() for edge in self._add(cell)]
        tail, head, delay = np.array(edges, int).reshape(-1, 3).T
        self._graph = Graph(self._size, Edges.between(tail, head, delay))

    def _add(self, cell: Mapping[str, Any]) -> list[tuple[int, int, int]]:
        kind, ports = cell["type"], cell["connections"]
        if kind == "$dff":
            self._next_state.update(zip(ports["Q"], ports["D"], strict=True))
        if not kind.startswith("$") or "Y" not in ports:
            return []
        outputs, hub = ports["Y"], self._size
        self._size += 1
        # A conditional assignment keeps no line, so the declaration of its signal stands for it.
        source = _source_of(cell)
        self._source.update({bit: source or self._declared.get(bit, "") for bit in outputs})
        whole, edges = list(ports.get("S", ())), []
        for operand in (ports.get("A", ()), ports.get("B", ())):
            if kind in _BITWISE:
                edges += [(bit, outputs[n % len(outputs)], _BITWISE[kind]) for n, bit in enumerate(operand)]
            else:
                whole += operand
        weight = _BITWISE.get(kind, _WEIGHTS.get(kind, 1) * len(whole).bit_length())
        edges += [(bit, hub, weight) for bit in whole] + [(hub, bit, 0) for bit in outputs]
        return [edge for edge in edges if isinstance(edge[0], int) and isinstance(edge[1], int)]

    def route(self, start: Point, end: Point) -> list[str]:
        """If synthesis merged the start with another register, the route may begin anywhere."""
        first, node = self._bit(start), self._bit(end)
        route = []
        if end.terminal.kind == "register" and node is not None:
            route.append(self._declared.get(node, ""))
            node = self._next_state.get(node)
        if not isinstance(node, int):
            return []
        launch = np.full(self._size, NEVER)
        launch[[] if first is None else first] = 0
        if (times := self._graph.arrivals(launch))[node] == NEVER:
            times = self._graph.arrivals(np.zeros_like(launch))
        while node is not None:
            route.append(self._source.get(node, ""))
            node = self._graph.cause(node, times)
        return [source for source in reversed(route) if source]

    def _bit(self, point: Point) -> int | None:
        terminal = point.terminal
        if terminal.kind == "pin":
            instance = self._module["cells"].get(terminal.instance, {})
            bits = instance.get("connections", {}).get(terminal.name, [])
        else:
            bits = self._module["netnames"].get(terminal.name, {}).get("bits", [])
        return bits[point.bit] if point.bit < len(bits) and isinstance(bits[point.bit], int) else None
