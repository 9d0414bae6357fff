"""An AXI4-Lite master on the host port, and the register model's way to it (HOST-1)."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyuvm
from cocotbext.axi import AxiResp
from cocotbext.axi import axil_channels as axil

from .ports import Fields
from .wires import Wires

ALL_STROBES = 0xF
_RESPONSE_CYCLES = 1000


@dataclass(frozen=True)
class Request:
    """A write, or with no `data` a read."""

    address: int
    data: int | None = None
    strobes: int = ALL_STROBES


@dataclass(eq=False)
class HostAccess:
    """A request as the pins showed it. Times are cycles, and `skew` is how long after AW came W."""

    request: Request
    offered: int
    taken: int
    skew: int = 0
    answered: int | None = None
    """When the response was first offered."""
    response: int = AxiResp.OKAY
    value: int = 0


class HostPort:
    """Drives the five channels with cocotbext-axi, each with stalls of its own, and watches them.

    The library's own master cannot give every pattern of strobes, so this one is made of its channel drivers.
    `listeners` hear of each access twice: when the chip has taken it, and when it has answered.
    """

    def __init__(self, wires: Wires) -> None:
        self.wires = wires
        logging.getLogger(f"cocotb.{wires.dut._name}.host").setLevel(logging.WARNING)

        def attach(driver: Any, bus: Any) -> Any:
            return driver(bus.from_prefix(wires.dut, "host"), wires.clock, wires.dut.rst)

        self._aw, self._w = (
            attach(axil.AxiLiteAWSource, axil.AxiLiteAWBus),
            attach(axil.AxiLiteWSource, axil.AxiLiteWBus),
        )
        self._ar = attach(axil.AxiLiteARSource, axil.AxiLiteARBus)
        self._b, self._r = (
            attach(axil.AxiLiteBSink, axil.AxiLiteBBus),
            attach(axil.AxiLiteRSink, axil.AxiLiteRBus),
        )
        self._drivers = (self._aw, self._w, self._ar, self._b, self._r)
        self.listeners: list[Callable[[HostAccess], None]] = []
        # A response must follow its request (PORT-3), so in each cycle the responses are heard first.
        for name in ("b", "r"):
            wires.monitor(f"host_{name}", partial(self._answered, name))
        for name in ("aw", "w"):
            wires.monitor(f"host_{name}", partial(self._half_taken, name))
        wires.monitor("host_ar", self._read_taken)
        self._reset()
        wires.hooks.append(self._stall)
        wires.reset_hooks.append(self._reset)

    def post(self, requests: Sequence[Request], *, stalls: bool = True) -> None:
        """Queues requests without waiting. Reads keep their order, and so do writes."""
        self._answers: list[HostAccess] = []
        self._expected = len(requests)
        self._stalling = [(driver, self.wires.stall_odds()) for driver in self._drivers if stalls]
        for request in requests:
            if request.data is None:
                self._ar.send_nowait(axil.AxiLiteARTransaction(araddr=int(request.address)))
            else:
                self._aw.send_nowait(axil.AxiLiteAWTransaction(awaddr=int(request.address)))
                self._w.send_nowait(axil.AxiLiteWTransaction(wdata=int(request.data), wstrb=request.strobes))

    async def perform(self, requests: Sequence[Request], *, stalls: bool = True) -> list[HostAccess]:
        """Makes the accesses all at once, and gives them in the order of their responses."""
        self.post(requests, stalls=stalls)
        await self.wires.until(
            lambda: len(self._answers) == self._expected,
            _RESPONSE_CYCLES * len(requests),
            f"the host port's response for {requests[0].address:#x}",
        )
        self._calm()
        return self._answers

    def _calm(self) -> None:
        self._stalling = []
        for driver in self._drivers:
            driver.pause = False
            driver.clear()

    def _reset(self) -> None:
        self._calm()
        self._halves: dict[str, deque[tuple[Fields, int]]] = {"aw": deque(), "w": deque()}
        self.unanswered: dict[str, deque[HostAccess]] = {"b": deque(), "r": deque()}

    def _stall(self) -> None:
        for driver, odds in self._stalling:
            if odds:
                driver.pause = self.wires.random.random() < odds

    def _offered(self, name: str) -> int:
        return getattr(self.wires.ports[f"host_{name}"], "offered", 0)

    def _half_taken(self, name: str, fields: Fields) -> None:
        self._halves[name].append((fields, self._offered(name)))
        if all(self._halves.values()):
            (address, first), (data, second) = (half.popleft() for half in self._halves.values())
            request = Request(address["addr"], data["data"], data["strb"])
            self._taken("b", HostAccess(request, max(first, second), self.wires.cycle, second - first))

    def _read_taken(self, fields: Fields) -> None:
        self._taken("r", HostAccess(Request(fields["addr"]), self._offered("ar"), self.wires.cycle))

    def _taken(self, name: str, access: HostAccess) -> None:
        self.unanswered[name].append(access)
        for listener in self.listeners:
            listener(access)

    def _answered(self, name: str, fields: Fields) -> None:
        waiting, offered = self.unanswered[name], self._offered(name)
        if not waiting or offered <= waiting[0].taken:
            self.wires.refuse(f"host_{name} came before its request (PORT-3)")
        access = waiting.popleft()
        access.answered, access.response, access.value = offered, fields["resp"], fields.get("data", 0)
        self._answers.append(access)
        for listener in self.listeners:
            listener(access)


class HostItem(pyuvm.uvm_sequence_item):
    """The driver leaves in `outcome` the access, or what went wrong while it waited."""

    outcome: HostAccess | Exception

    def __init__(self, request: Request) -> None:
        super().__init__("host_item")
        self.request = request


class HostAdapter(pyuvm.uvm_reg_adapter):
    def __init__(self) -> None:
        super().__init__("host_adapter")
        self.supports_byte_enable = True

    def reg2bus(self, rw: pyuvm.uvm_reg_bus_op) -> HostItem:
        data = rw.data if rw.kind == pyuvm.uvm_access_e.UVM_WRITE else None
        return HostItem(Request(rw.addr, data, rw.byte_en))

    def bus2reg(self, bus_item: HostItem, rw: pyuvm.uvm_reg_bus_op) -> None:
        if isinstance(access := bus_item.outcome, Exception):
            raise access
        okay = access.response == AxiResp.OKAY
        rw.status = pyuvm.uvm_status_e.UVM_IS_OK if okay else pyuvm.uvm_status_e.UVM_NOT_OK
        if access.request.data is None:
            rw.data = access.value


class HostDriver(pyuvm.uvm_driver):
    port: HostPort

    async def run_phase(self) -> None:
        while True:
            item = await self.seq_item_port.get_next_item()
            try:
                (item.outcome,) = await self.port.perform([item.request])
            except Exception as error:
                item.outcome = error
            self.seq_item_port.item_done()


class HostAgent(pyuvm.uvm_agent):
    """Makes `port` the front door of a register map."""

    def __init__(
        self, name: str, parent: pyuvm.uvm_component, port: HostPort, registers: pyuvm.uvm_reg_map
    ) -> None:
        super().__init__(name, parent)
        self._port, self._map = port, registers

    def build_phase(self) -> None:
        self.sequencer = pyuvm.uvm_sequencer("sequencer", self)
        self.driver = HostDriver("driver", self)
        self.driver.port = self._port

    def connect_phase(self) -> None:
        self.driver.seq_item_port.connect(self.sequencer.seq_item_export)
        self._map.set_sequencer(self.sequencer, HostAdapter())
