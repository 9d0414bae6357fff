"""One slice's HBM behind its AXI4 ports, built on cocotbext-axi's channel drivers (MEM-9)."""

import heapq
import logging
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from cocotbext.axi import AxiBurstType, AxiResp
from cocotbext.axi import axi_channels as axi

from tepin_spec.config import LINE_BYTES, ChipConfig

from .memory import SparseMemory
from .ports import Fields, show
from .wires import Wires

_ALL_BYTES = (1 << LINE_BYTES) - 1
_ONE_LINE = (0, LINE_BYTES, AxiBurstType.INCR)
_WEATHER_CYCLES = 300


class Hbm:
    """Answers with random latency, and so out of order between IDs, and checks every rule of MEM-9.

    Data moves at the last moment, with the response. Reads of `bad_reads` and writes of `bad_writes`, both
    sets of line numbers, end in an error. While `hold` is set, no read is answered, and each
    write takes `write_delay` more cycles.
    """

    def __init__(self, wires: Wires, config: ChipConfig, memory: SparseMemory, prefix: str = "hbm") -> None:
        self.wires, self.config, self.memory = wires, config, memory
        self.bad_reads: set[int] = set()
        self.bad_writes: set[int] = set()
        self.hold = False
        self.write_delay = self.write_backs = 0
        self.fetches: Counter[int] = Counter()
        """How often each line has been asked for."""
        self.open_reads = 0
        self.open_writes: set[int] = set()
        """The lines whose writes are not yet acknowledged."""
        self.latency = (0, 0)
        """The least and the most. It changes at random, unless the test is calm."""
        self._due: list[tuple[int, int, bool, Callable[[], None]]] = []
        self._order = count()
        self.ports = [_Port(self, f"{prefix}{index}") for index in range(config.hbm_ports)]
        wires.hooks.append(self._tick)
        wires.reset_hooks.append(self._reset)

    def schedule(self, respond: Callable[[], None], *, read: bool, not_before: int) -> int:
        due = max(
            not_before,
            self.wires.cycle + self.wires.random.randint(*self.latency) + (0 if read else self.write_delay),
        )
        heapq.heappush(self._due, (due, next(self._order), read, respond))
        return due

    def jam(self, channel: str, cycles: int) -> None:
        """For so many cycles, no port takes anything on `ar`, `aw` or `w`."""
        for port in self.ports:
            port.jammed[getattr(port, channel)] = self.wires.cycle + cycles

    def _reset(self) -> None:
        self._due.clear()
        self.open_reads = 0
        self.open_writes.clear()
        for port in self.ports:
            port.reset()

    def _tick(self) -> None:
        wires, due = self.wires, self._due
        if wires.cycle % _WEATHER_CYCLES == 1 and not wires.calm:
            usual = min(self.config.hbm_latency, 100)
            self.latency = wires.random.choice(
                ((0, 0), (0, 6), (0, 6), (0, 30), (usual, usual), (0, 2 * usual))
            )
            for port in self.ports:
                port.change_weather()
        for port in self.ports:
            port.tick()
        while due and due[0][0] <= wires.cycle and not (self.hold and due[0][2]):
            heapq.heappop(due)[3]()


class _Port:
    def __init__(self, hbm: Hbm, name: str) -> None:
        self.hbm, self.name, wires = hbm, name, hbm.wires
        logging.getLogger(f"cocotb.{wires.dut._name}.{name}").setLevel(logging.WARNING)

        def attach(driver: Any, bus: Any) -> Any:
            return driver(bus.from_prefix(wires.dut, name), wires.clock, wires.dut.rst)

        self.ar, self.r = attach(axi.AxiARSink, axi.AxiARBus), attach(axi.AxiRSource, axi.AxiRBus)
        self.aw, self.w = attach(axi.AxiAWSink, axi.AxiAWBus), attach(axi.AxiWSink, axi.AxiWBus)
        self.b = attach(axi.AxiBSource, axi.AxiBBus)
        self._channels = (self.ar, self.r, self.aw, self.w, self.b)
        self._stalling: list[tuple[Any, float]] = []
        self.jammed: dict[Any, int] = {}
        self._last_due: dict[tuple[bool, int], int] = {}
        self._acknowledging: deque[int] = deque()
        self._misread = int(wires.corrupt == f"{name}_wdata")
        self.reads = wires.monitor(f"{name}_ar", partial(self._check_address, "read"))
        self.writes = wires.monitor(f"{name}_aw", partial(self._check_address, "write"))
        wires.monitor(f"{name}_w")
        wires.monitor(f"{name}_b", lambda _: hbm.open_writes.remove(self._acknowledging.popleft()))

    def reset(self) -> None:
        for channel in self._channels:
            channel.clear()
        self._acknowledging.clear()
        self._last_due.clear()

    def change_weather(self) -> None:
        draws = [(channel, self.hbm.wires.stall_odds()) for channel in self._channels]
        self._stalling = [(channel, odds) for channel, odds in draws if odds]
        for channel in self._channels:
            channel.pause = False

    def tick(self) -> None:
        wires = self.hbm.wires
        # Each change of `pause` wakes a coroutine, so stalls come in runs of a few cycles.
        if wires.cycle % 3 == 0:
            for channel, odds in self._stalling:
                channel.pause = wires.random.random() < odds
        for channel, end in list(self.jammed.items()):
            channel.pause = wires.cycle < end
            if not channel.pause:
                del self.jammed[channel]
        if not self.ar.empty():
            request = self.ar.recv_nowait()
            self._respond_later(True, int(request.arid), partial(self._read, request))
        if not self.aw.empty() and not self.w.empty():
            request = self.aw.recv_nowait()
            self._respond_later(False, int(request.awid), partial(self._write, request, self.w.recv_nowait()))

    def _respond_later(self, read: bool, identifier: int, respond: Callable[[], None]) -> None:
        """Responses to one ID stay in order."""
        earliest = self._last_due.get((read, identifier), 0)
        self._last_due[read, identifier] = self.hbm.schedule(respond, read=read, not_before=earliest)

    def _outcome(self, line: int, bad_lines: set[int]) -> AxiResp:
        if line in bad_lines:
            return self.hbm.wires.random.choice((AxiResp.SLVERR, AxiResp.DECERR))
        return AxiResp.OKAY

    def _read(self, request: Any) -> None:
        hbm, address = self.hbm, int(request.araddr)
        hbm.open_reads -= 1
        outcome = self._outcome(address // LINE_BYTES, hbm.bad_reads)
        data = hbm.wires.random.randbytes(LINE_BYTES) if outcome else hbm.memory.read(address, LINE_BYTES)
        beat = {"rdata": int.from_bytes(data, "little"), "rresp": int(outcome), "rlast": 1}
        self.r.send_nowait(axi.AxiRTransaction(rid=int(request.arid), **beat))

    def _write(self, request: Any, beat: Any) -> None:
        hbm, address, strobes = self.hbm, int(request.awaddr), int(beat.wstrb)
        if not int(beat.wlast):
            hbm.wires.refuse(f"{self.name} wrote {address:#x} without wlast (MEM-9)")
        data = (int(beat.wdata) ^ self._misread).to_bytes(LINE_BYTES, "little")
        if strobes != _ALL_BYTES:
            if int(beat.wdata) & sum(0xFF << 8 * at for at in range(LINE_BYTES) if not strobes >> at & 1):
                hbm.wires.refuse(f"{self.name} wrote {address:#x} with data under a low strobe (MEM-9)")
            old = hbm.memory.read(address, LINE_BYTES)
            data = bytes((data if strobes >> byte & 1 else old)[byte] for byte in range(LINE_BYTES))
        if not (outcome := self._outcome(address // LINE_BYTES, hbm.bad_writes)):
            hbm.memory.write(address, data)
        self._acknowledging.append(address // LINE_BYTES)
        self.b.send_nowait(axi.AxiBTransaction(bid=int(request.awid), bresp=int(outcome)))

    def _check_address(self, verb: str, fields: Fields) -> None:
        hbm, (line, offset) = self.hbm, divmod(fields["addr"], LINE_BYTES)
        problem = None
        if offset or (fields["len"], 1 << fields["size"], fields["burst"]) != _ONE_LINE:
            problem = "is not one aligned line"
        elif fields["addr"] >= hbm.config.hbm_bytes:
            problem = "is past the HBM"
        elif line in hbm.open_writes:
            problem = "came while a write of that line is unacknowledged"
        if problem:
            hbm.wires.refuse(f"the {verb} {show(fields)} on {self.name} {problem} (MEM-9)")
        if verb == "write":
            hbm.open_writes.add(line)
            hbm.write_backs += 1
        else:
            hbm.fetches[line] += 1
            hbm.open_reads += 1
