"""From a configuration to its size, its depth and its longest paths."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from tepin_spec.config import ChipConfig
from tepin_spec.ports import IPS

from .. import tools
from ..build import emitted_verilog
from ..build.hierarchy import block_module, modules_of
from ..build.located import located_rtlil
from ..progress import Progress, silent
from .blocks import PREFIX, blocks_of, find_module
from .delays import in_levels, in_time
from .liberty import Library
from .lines import Line, lines_of
from .size import Size, contents, size_of, total
from .synthesis import synthesise
from .timing import Endpoint, Leg, Timing

_HOST = "host_registers"
_DELAY_DIGITS = 4


@dataclass(frozen=True)
class Step:
    """A path's way through one module's own gates, and its length by the end of that."""

    module: str
    start: str
    end: str
    length: float
    lines: tuple[Line, ...]


@dataclass(frozen=True)
class TimedPath:
    """The longest path to the registers `endpoint` of `module`, in levels or in a library's unit of time."""

    module: str
    endpoint: str
    length: float
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Part:
    """An IP: how many the design holds, and all that is in one."""

    instances: int
    size: Size


@dataclass(frozen=True)
class Module:
    """`size` is of one instance, without the modules that it places.

    `endpoints` has the depth at each of its registers, deepest first, from wherever in the design the path
    begins. `logic_depth` and `delay` are those of its worst, or None if no path ends in it.
    """

    instances: int
    size: Size
    logic_depth: int | None
    delay: float | None
    endpoints: dict[str, int]


@dataclass(frozen=True)
class Synthesis:
    """A design's size, and its longest path in levels and, with a library, in that library's unit of time."""

    top: str
    size: Size
    logic_depth: int
    delay: float | None
    ips: dict[str, Part]
    modules: dict[str, Module]


def measure(config: ChipConfig, *, library: Library | None = None, progress: Progress = silent) -> Synthesis:
    """The whole chip. Modules that another configuration shares come from the cache."""
    return Analysis(config, library=library, progress=progress).synthesis()


class Analysis:
    """One IP, or one module inside it, synthesised."""

    def __init__(
        self,
        config: ChipConfig,
        ip: str = "top",
        module: str | None = None,
        *,
        library: Library | None = None,
        progress: Progress = silent,
    ) -> None:
        self._config, self._ip, self._library, self._progress = config, ip, library, progress
        self.verilog = modules_of(emitted_verilog(config, ip, progress=progress))
        self.top = PREFIX + ip if module is None else find_module(self.verilog, module)
        self._blocks = blocks_of(self.verilog, self.top)
        self.gates = synthesise(self._blocks, None, progress)
        self._cells = synthesise(self._blocks, library, progress) if library else {}

    @cached_property
    def levels(self) -> Timing:
        self._progress("finding the deepest paths")
        return Timing(self.gates, in_levels)

    @cached_property
    def times(self) -> Timing | None:
        if not self._library:
            return None
        self._progress(f"finding the slowest paths in {self._library.name}")
        return Timing(self._cells, partial(in_time, library=self._library))

    def synthesis(self) -> Synthesis:
        sizes = {
            name: size_of(gates, self._cells.get(name), self._library) for name, gates in self.gates.items()
        }
        inside = contents(self.gates)
        counts = inside[self.top]
        depths: dict[str, dict[str, int]] = defaultdict(dict)
        for endpoint in self.levels.endpoints:
            depths[endpoint.module][endpoint.name] = int(endpoint.time)
        slowest = worst_by_module(self.times.endpoints if self.times else ())
        delays = {endpoint.module: round(endpoint.time, _DELAY_DIGITS) for endpoint in slowest}
        modules = {
            name: Module(
                count, sizes[name], max(depths[name].values(), default=None), delays.get(name), depths[name]
            )
            for name, count in sorted(counts.items())
        }
        found = {ip: block_module(counts, _HOST if ip == "host" else ip) for ip in (*IPS, "host")}
        return Synthesis(
            self.top,
            total(counts, sizes),
            max((module.logic_depth or 0 for module in modules.values()), default=0),
            max(delays.values(), default=0) if self._library else None,
            {ip: Part(counts[name], total(inside[name], sizes)) for ip, name in found.items() if name},
            modules,
        )

    def paths(self, timing: Timing, endpoints: Sequence[Endpoint]) -> tuple[TimedPath, ...]:
        """The longest path to each endpoint, with its source lines."""
        routes = [_with_gates(timing.path_to(endpoint)) for endpoint in endpoints]
        lines = self._lines({leg for route in routes for leg in route})
        return tuple(
            TimedPath(
                endpoint.module,
                endpoint.name,
                _length(endpoint.time),
                tuple(
                    Step(leg.module, str(leg.start), str(leg.end), _length(leg.time), lines[leg])
                    for leg in route
                ),
            )
            for endpoint, route in zip(endpoints, routes, strict=True)
        )

    def _lines(self, legs: set[Leg]) -> Mapping[Leg, tuple[Line, ...]]:
        rtlil, yosys = located_rtlil(self._config, self._ip, self._progress), tools.require("yosys")
        lines: dict[Leg, tuple[Line, ...]] = {}
        for name, block in self._blocks.items():
            if own := sorted(leg for leg in legs if leg.module == name):
                lines.update(zip(own, lines_of(block, own, rtlil, yosys, self._progress), strict=True))
        return lines


def worst_by_module(endpoints: Sequence[Endpoint]) -> list[Endpoint]:
    """Of endpoints that come longest first, each module's first."""
    worst: dict[str, Endpoint] = {}
    for endpoint in endpoints:
        worst.setdefault(endpoint.module, endpoint)
    return list(worst.values())


def _with_gates(legs: list[Leg]) -> list[Leg]:
    """Leaves out the bare wires, but for the path's two ends."""
    return [leg for n, leg in enumerate(legs) if n in (0, len(legs) - 1) or leg.time > legs[n - 1].time]


def _length(time: float) -> float:
    return int(time) if time.is_integer() else round(time, _DELAY_DIGITS)
