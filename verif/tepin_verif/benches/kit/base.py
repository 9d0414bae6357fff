"""The UVM structure that all benches share.

A test's `stimulus` yields transactions. A sequence feeds them through the sequencer to the bench's driver,
the monitor publishes what the IP did, and the scoreboard compares that with the reference.
"""

import json
import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import takewhile
from random import Random
from typing import Any, ClassVar, NoReturn

import cocotb
import pyuvm

from tepin_spec.config import ChipConfig
from tepin_spec.ports import channels

from .. import coverage
from ..settings import Settings
from .wires import Hang, Wires

# cocotbext-axi still uses calls that cocotb 2 deprecates.
warnings.filterwarnings("ignore", category=DeprecationWarning, module="cocotbext|cocotb_bus")

_INTERRUPT_LIMIT = 100_000


class Mismatch(AssertionError):
    """The IP and the reference disagree."""


@dataclass(frozen=True)
class Context:
    """What a test's components share. `random` is for stimulus alone, which so never depends on timing."""

    config: ChipConfig
    random: Random
    wires: Wires
    options: dict[str, Any]
    ip: str
    test: str


class Item(pyuvm.uvm_sequence_item):
    def __init__(self, transaction: Any) -> None:
        super().__init__(type(transaction).__name__)
        self.transaction = transaction


class Sequence(pyuvm.uvm_sequence):
    """Sends transactions in turn. Each is made only once the driver has finished with the one before."""

    def __init__(self, transactions: Iterable[Any]) -> None:
        super().__init__("sequence")
        self.transactions = transactions

    async def body(self) -> None:
        for item in map(Item, self.transactions):
            await self.start_item(item)
            await self.finish_item(item)


class _Shared:
    """Gives a component the test's context and its rig: the ports and models that surround the IP."""

    context: Context
    rig: Any

    def build_phase(self) -> None:
        self.context = pyuvm.ConfigDB().get(self, "", "context")
        self.rig = pyuvm.ConfigDB().get(self, "", "rig")


class Driver(_Shared, pyuvm.uvm_driver):
    _driving = False

    async def run_phase(self) -> None:
        await self.context.wires.reset_done()
        self._task = cocotb.start_soon(self._serve())

    async def _serve(self) -> None:
        while True:
            item = await self.seq_item_port.get_next_item()
            if not self.context.wires.resetting:
                self._driving = True
                await self.drive(item.transaction)
                self._driving = False
            self.seq_item_port.item_done()

    def abandon(self) -> None:
        """Drops the transaction in hand, for a reset."""
        if self._driving:
            self._driving = False
            self._task.cancel()
            self.seq_item_port.item_done()
            self._task = cocotb.start_soon(self._serve())

    async def drive(self, transaction: Any) -> None:
        raise NotImplementedError

    async def drain(self) -> None:
        """Waits for whatever is still in flight after the last transaction."""

    async def until(
        self, condition: Callable[[], object], limit: int, what: Callable[[], str], *, silence: int
    ) -> None:
        """Waits as `Wires.until` does, but gives up as soon as no channel has moved for `silence` cycles."""
        wires = self.context.wires
        start = wires.cycle
        await wires.until(
            lambda: condition() or wires.cycle > max(start, wires.last_transfer) + silence, limit, what
        )
        if wires.cycle > max(start, wires.last_transfer) + silence and not condition():
            raise Hang(
                f"waited {wires.cycle - start} cycles for {what()}; "
                f"this is cycle {wires.cycle}, and the last transfer was in cycle {wires.last_transfer}"
            )


class Monitor(_Shared, pyuvm.uvm_monitor):
    """Subclasses listen to the rig from `connect_phase`, and write what they see to `ap`."""

    def build_phase(self) -> None:
        super().build_phase()
        self.ap = pyuvm.uvm_analysis_port("ap", self)

    def refuse(self, message: str) -> NoReturn:
        self.context.wires.refuse(message)


class Scoreboard(_Shared, pyuvm.uvm_subscriber):
    """Subclasses check each observation in `write`, and count it in `compared`."""

    compared = 0

    def expect(self, what: str, seen: object, expected: object) -> None:
        if seen != expected:
            self.fail(f"{what}: the IP gave {seen!r}, the reference {expected!r}")

    def fail(self, message: str) -> NoReturn:
        raise Mismatch(f"cycle {self.context.wires.cycle}: {message}")


@dataclass(frozen=True)
class Parts:
    """The classes that make one bench. The rig is built from a `Context`."""

    rig: type
    driver: type[Driver]
    monitor: type[Monitor]
    scoreboard: type[Scoreboard]


class Env(pyuvm.uvm_env):
    def build_phase(self) -> None:
        parts: Parts = self.get_parent().parts
        self.sequencer = pyuvm.uvm_sequencer("sequencer", self)
        self.driver = parts.driver.create("driver", self)
        self.monitor = parts.monitor.create("monitor", self)
        self.scoreboard = parts.scoreboard.create("scoreboard", self)
        self.coverage = coverage.module_of(self.get_parent().context.ip).Collector("coverage", self)

    def connect_phase(self) -> None:
        self.driver.seq_item_port.connect(self.sequencer.seq_item_export)
        self.monitor.ap.connect(self.scoreboard.analysis_export)
        self.monitor.ap.connect(self.coverage.analysis_export)


class BenchTest(pyuvm.uvm_test):
    """Resets the IP and runs `stimulus`. A test that sets `calm` gets no stalls."""

    parts: ClassVar[Parts]
    calm: ClassVar[bool] = False

    def stimulus(self) -> Iterable[Any]:
        raise NotImplementedError

    async def main(self) -> None:
        await self.play(self.stimulus())

    async def play(self, transactions: Iterable[Any], *, drain: bool = True) -> None:
        """Runs one sequence. A directed test overrides `main`, and calls this between its own steps."""
        await Sequence(transactions).start(self.env.sequencer)
        if drain:
            await self.env.driver.drain()

    def expect_within(self, what: str, start: int, limit: float) -> None:
        """Checks a rate that the spec states, for work that began in the cycle `start` and has just ended."""
        took = (
            f"{what} took {self.context.wires.cycle - start} cycles, and its stated rate allows {limit:.0f}"
        )
        self.logger.info(took)
        if self.context.wires.cycle - start > limit:
            self.env.scoreboard.fail(took)

    async def interrupt(self, transactions: Iterable[Any], when: int | Callable[[], object]) -> None:
        """Resets the IP in the midst of a sequence: after so many cycles, or once a condition holds.

        The rest of the sequence is dropped. Models forget what was in flight through `wires.reset_hooks`.
        """
        wires, running = self.context.wires, True
        player = cocotb.start_soon(self.play(takewhile(lambda _: running, transactions), drain=False))
        if isinstance(when, int):
            await wires.wait(when)
        else:
            await wires.until(when, _INTERRUPT_LIMIT, "the moment to reset")
        running = False
        self.env.driver.abandon()
        await wires.reset()
        await player

    def build_phase(self) -> None:
        self._settings = settings = Settings.from_environment()
        seed = f"{settings.seed} {type(self).__name__}"
        ports = channels(settings.ip, settings.config)
        wires = Wires(cocotb.top, ports, Random(f"{seed} timing"), corrupt=settings.corrupt, calm=self.calm)
        self.config, self.random = settings.config, Random(seed)
        self.context = Context(
            self.config, self.random, wires, settings.options, settings.ip, type(self).__name__
        )
        self.rig = self.parts.rig(self.context)
        pyuvm.ConfigDB().set(None, "*", "context", self.context)
        pyuvm.ConfigDB().set(None, "*", "rig", self.rig)
        self.env = Env("env", self)

    async def run_phase(self) -> None:
        self.raise_objection()
        self.context.wires.start()
        try:
            await self.context.wires.reset_done()
            await self.main()
        finally:
            counts = {
                "compared": self.env.scoreboard.compared,
                "cycles": self.context.wires.cycle,
                "coverage": self.env.coverage.hits(),
            }
            with open(self._settings.tally, "a") as tally:
                tally.write(json.dumps({"test": type(self).__name__, **counts}) + os.linesep)
        self.drop_objection()
