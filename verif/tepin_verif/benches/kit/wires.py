"""An IP's clock and reset, and all its channels, as the spec's port tables describe them.

One coroutine serves every channel at each rising edge, since switching coroutines is what costs time. It
samples all outputs, runs the models' hooks, and then drives the inputs for the next cycle.
"""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from random import Random
from typing import Any, NoReturn

import cocotb
from cocotb.clock import Clock
from cocotb.handle import Immediate
from cocotb.triggers import Event, RisingEdge, Timer

from tepin_spec.ports import Channel

from .ports import Handshakes, Listener, Monitor, Port, Sink, Source
from .unknowns import Unknown, UnknownCheck

_RESET_CYCLES = 4
_WEATHER_CYCLES = 150
_STALL_ODDS = (0, 0, 0, 0, 0.1, 0.1, 0.3, 0.5, 0.8)


class ProtocolError(AssertionError):
    """The IP broke a rule of its ports."""


class Hang(AssertionError):
    """The IP did not do in time what the bench waited for."""


class Wires:
    """The clock, the reset and every channel of an IP.

    Each channel's odds of a stall are drawn again every so often, so that one run has stretches at full
    speed and stretches that fill every queue. `calm` turns stalls off. The bench misreads the lowest
    bit of the pin that `corrupt` names.
    """

    def __init__(
        self, dut: Any, channels: Mapping[str, Channel], random: Random, *, corrupt: str | None, calm: bool
    ) -> None:
        self.dut, self.channels, self.random, self.corrupt, self.calm = dut, channels, random, corrupt, calm
        self.clock = dut.clk
        self.cycle = 0
        self.last_transfer = 0
        self.clock_enable: Any = None
        """An output pin. If it is set before `start`, the IP gets no edge in a cycle where the pin is low."""
        self.stopped_cycles = 0
        self.hooks: list[Callable[[], None]] = []
        """Called at every edge, after outputs are sampled and before inputs are driven."""
        self.reset_hooks: list[Callable[[], None]] = []
        """Called at each reset, for models to forget what was in flight."""
        self.recoverable = False
        """If set, an error in a cycle is kept in `failure` until the next reset, and every wait raises it."""
        self.failure: Exception | None = None
        self.ports: dict[str, Source | Monitor] = {}
        self.handshakes: dict[str, Handshakes] = {}
        self._monitors: list[Source | Monitor] = []
        self._drivers: list[Source | Sink] = []
        self._waiters: list[tuple[Callable[[], object], Event]] = []
        self._out_of_reset = Event()
        self._unknowns = None if cocotb.SIM_NAME == "Verilator" else UnknownCheck(dut, channels)
        # Every signal starts random, and a clock that starts high looks like an edge before the reset.
        dut.clk.value = Immediate(0)
        dut.rst.value = 0
        for channel in channels.values():
            for pin in channel.pins():
                if not pin.output:
                    dut[pin.name].value = 0

    def level(self, name: str) -> Port:
        return Port(self, self.channels[name])

    def source(self, name: str, *listeners: Listener) -> Source:
        self._drivers.append(source := Source(self, self.channels[name]))
        # Listeners hear what went into the IP in a cycle before what came out of it.
        self._monitors.insert(0, source)
        source.listeners += listeners
        self.ports[name] = source
        return source

    def monitor(self, name: str, *listeners: Listener) -> Monitor:
        """Watches a pulse, or a stream whose `ready` something else drives."""
        self._monitors.append(monitor := Monitor(self, self.channels[name]))
        monitor.listeners += listeners
        self.ports[name] = monitor
        return monitor

    def sink(self, name: str, *listeners: Listener) -> Sink:
        self._monitors.append(sink := Sink(self, self.channels[name]))
        self._drivers.append(sink)
        sink.listeners += listeners
        self.ports[name] = sink
        return sink

    def watch_handshakes(self) -> None:
        """Fills `handshakes` for every stream, and watches those that only a library's model serves."""
        for name, channel in self.channels.items():
            if channel.kind == "stream":
                port = self.ports.get(name) or Port(self, channel)
                self.handshakes[name] = port.seen
                if name not in self.ports:
                    self.hooks.append(partial(self._glance, port))

    def _glance(self, port: Port) -> None:
        if port.valid.value:
            port.seen.offer(self.cycle, bool(port.ready.value))

    @property
    def resetting(self) -> bool:
        return not self._out_of_reset.is_set()

    def refuse(self, message: str) -> NoReturn:
        raise ProtocolError(f"cycle {self.cycle}: {message}")

    def stall_odds(self) -> float:
        return 0 if self.calm else self.random.choice(_STALL_ODDS)

    def start(self) -> None:
        cocotb.start_soon(self._serve())

    async def reset(self) -> None:
        """Resets the IP again, as every test does at its start."""
        self._out_of_reset.clear()
        await self.reset_done()

    async def reset_done(self) -> None:
        await self._out_of_reset.wait()

    async def until(self, condition: Callable[[], object], limit: int, what: str | Callable[[], str]) -> None:
        """Waits for a condition, which is tested at every edge. `what` names it if `limit` cycles pass."""
        deadline = self.cycle + limit
        if not self.failure and not condition():
            self._waiters.append((lambda: condition() or self.cycle >= deadline, event := Event()))
            await event.wait()
            if not self.failure and self.cycle >= deadline and not condition():
                raise Hang(
                    f"waited {limit} cycles for {what if isinstance(what, str) else what()}; "
                    f"this is cycle {self.cycle}, and the last transfer was in cycle {self.last_transfer}"
                )
        if self.failure:
            raise self.failure

    async def wait(self, cycles: int) -> None:
        end = self.cycle + cycles
        await self.until(lambda: self.cycle >= end, cycles + 1, "the clock")

    async def _gated_edge(self) -> None:
        """One cycle of a clock that passes through a gate. It costs three times what a free one does."""
        await Timer(1, "ns")
        self.clock.value = 0
        await Timer(1, "ns")
        if self.clock_enable.value:
            self.clock.value = 1
            await RisingEdge(self.clock)
        else:
            self.stopped_cycles += 1

    async def _hold_reset(self, edge: Callable[[], Awaitable[object]]) -> None:
        self.dut.rst.value = 1
        self.failure = None
        for port in self._monitors:
            port.clear()
        sent = [each for each in self.channels.values() if each.output and each.kind != "level"]
        for cycle in range(_RESET_CYCLES):
            await edge()
            for channel in sent if cycle else ():
                pin, when = channel.prefix + "valid", f"cycle {cycle + 1} of a reset"
                if (bit := str(self.dut[pin].value)) == "1":
                    raise ProtocolError(f"{channel.name} is valid in {when} (PORT-1)")
                if bit != "0":
                    raise Unknown(f"{when}: {pin} is {bit}, and must be known (PORT-1)")
        for hook in self.reset_hooks:
            hook()
        self.dut.rst.value = 0
        self._out_of_reset.set()

    async def _serve(self) -> None:
        # cocotbext-axi waits for an edge of the reset, and must see it before any edge of the clock.
        await Timer(2, "ns")
        edge: Callable[[], Awaitable[object]] = self._gated_edge
        if self.clock_enable is None:
            Clock(self.clock, 2, "ns").start(start_high=False)
            edge = partial(RisingEdge, self.clock)
        while True:
            if not self._out_of_reset.is_set():
                await self._hold_reset(edge)
            if self.cycle % _WEATHER_CYCLES == 0:
                for driver in self._drivers:
                    driver.odds = self.stall_odds()
            await edge()
            self.cycle += 1
            try:
                if not self.failure:
                    self._serve_cycle()
            except Exception as error:
                if not self.recoverable:
                    raise
                self.failure = error
            for waiter in [waiter for waiter in self._waiters if self.failure or waiter[0]()]:
                self._waiters.remove(waiter)
                waiter[1].set()

    def _serve_cycle(self) -> None:
        if self._unknowns:
            self._unknowns.check(self.cycle)
        for monitor in self._monitors:
            monitor.sample()
        for hook in self.hooks:
            hook()
        for driver in self._drivers:
            driver.drive()
