"""The whole chip as its host sees it, and the scoreboard that compares it with `fsim` in rtl mode."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import cocotb
from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiResp

from tepin_fsim import Simulator
from tepin_spec.host import Control, Register, SliceRegister, Status, slice_address
from tepin_spec.machine import Activity, Cause, RunResult, State, Trap

from . import base
from .hbm import Hbm
from .memory import SparseMemory, first_difference, touched_pages
from .wires import Hang, ProtocolError

_ACTIVITY_COUNTERS: dict[Activity, SliceRegister] = {
    activity: SliceRegister[f"{activity.name}_CYCLES"] for activity in Activity if activity != Activity.IDLE
}
_STOP_CYCLES = 10
# The slices run for all of the time that BUSY is set, but for a few cycles at each end.
_COUNTER_SLACK = 50


class RtlChip:
    """A `tepin_spec.machine.Machine` on the Verilog, except that `run` must be awaited.

    `write` and `read` reach HBM by the back door, and take no simulated time (MEM-1).
    """

    def __init__(self, context: base.Context) -> None:
        self.config, self.wires = config, wires = context.config, context.wires
        self.hbms = [
            Hbm(wires, config, SparseMemory(), f"slice{index}_hbm") for index in range(config.slices)
        ]
        self.pins = wires.level("chip")
        logging.getLogger(f"cocotb.{wires.dut._name}.host").setLevel(logging.WARNING)
        self.host = AxiLiteMaster(AxiLiteBus.from_prefix(wires.dut, "host"), wires.clock, wires.dut.rst)
        wires.monitor("host_b")
        wires.monitor("host_r")

    def write(self, slice_index: int, address: int, data: bytes | memoryview) -> None:
        self.hbms[slice_index].memory.write(address, data)

    def read(self, slice_index: int, address: int, size: int) -> bytes:
        return self.hbms[slice_index].memory.read(address, size)

    async def run(self, entry: int, argument: int = 0, *, cycle_limit: int = 1_000_000) -> RunResult:
        await self.start(entry, argument)
        return await self.finish(cycle_limit)

    async def start(self, entry: int, argument: int = 0) -> None:
        await self.set(Register.ENTRY, entry)
        await self.set(Register.ARGUMENT, argument)
        await self.set(Register.CONTROL, Control.START)

    async def finish(self, cycle_limit: int) -> RunResult:
        """Waits for `chip_done` or `chip_trap`, and reads the result from the host registers."""
        try:
            await self.wires.until(
                lambda: any(self.pins.read().values()), cycle_limit, "chip_done or chip_trap"
            )
        except Hang as hang:
            raise Hang(
                f"{hang}. {'; '.join([await self._describe(index) for index in range(self.config.slices)])}"
            ) from None
        await self.wires.wait(_STOP_CYCLES)
        traps, activity = [], []
        for index in range(self.config.slices):
            if await self.get_slice(index, SliceRegister.STATE) == State.TRAPPED:
                cause = Cause(await self.get_slice(index, SliceRegister.CAUSE))
                traps.append(Trap(index, cause, await self.get_slice(index, SliceRegister.PC)))
            activity.append(
                {kind: await self.get_slice(index, at) for kind, at in _ACTIVITY_COUNTERS.items()}
            )
        cycles = await self.get(Register.CYCLES_LOW) | await self.get(Register.CYCLES_HIGH) << 32
        return RunResult(cycles, tuple(traps), tuple(activity))

    async def access(self, address: int, data: bytes | None = None) -> tuple[int, AxiResp]:
        """Reads a word, or writes `data`. It gives the value read, and the response."""
        if data is None:
            task = cocotb.start_soon(self.host.read(address, 4 - address % 4))
        else:
            task = cocotb.start_soon(self.host.write(address, data))
        await self.wires.until(task.done, 1000, f"the host port's response for {address:#x}")
        response = task.result()
        return int.from_bytes(response.data, "little") if data is None else 0, response.resp

    async def get(self, address: int) -> int:
        return self._okay(address, *await self.access(address))

    async def get_slice(self, index: int, register: SliceRegister) -> int:
        return await self.get(slice_address(index, register))

    async def set(self, address: int, value: int) -> None:
        self._okay(address, *await self.access(address, value.to_bytes(4, "little")))

    def _okay(self, address: int, value: int, response: AxiResp) -> int:
        if response != AxiResp.OKAY:
            raise ProtocolError(f"the register at {address:#x} answered {response.name} (HOST-1)")
        return value

    async def _describe(self, index: int) -> str:
        pc, activity = [await self.get_slice(index, at) for at in (SliceRegister.PC, SliceRegister.ACTIVITY)]
        return f"slice {index} is at pc {pc:#x} with activity {activity}"


@dataclass(frozen=True)
class Run:
    """Starts the chip and `fsim`, and compares how they end.

    Besides every page that the chip touched, `extents[s]` gives runs of (address, size) to compare on slice
    `s`. `fsim` models no bus errors, so a run that meets one states the `traps` that may be reported.
    """

    name: str
    entry: int
    argument: int = 0
    extents: Sequence[Sequence[tuple[int, int]]] = ()
    cycle_limit: int = 1_000_000
    traps: Sequence[tuple[int, Cause, int | None]] | None = None


@dataclass(frozen=True)
class Outcome:
    """A finished run, with the registers that `RunResult` leaves out."""

    run: Run
    result: RunResult
    status: int
    pins: dict[str, int]
    states: list[int]
    first_trap: tuple[int, ...]
    elapsed: int


class ChipRig:
    """`write` reaches both the chip and `fsim`, so `Program.load_into(rig)` loads both."""

    def __init__(self, context: base.Context) -> None:
        self.config = context.config
        self.chip = RtlChip(context)
        self.fsim = Simulator(context.config, mode="rtl", threads=1)
        self.listeners: list[Callable[[Outcome], None]] = []
        self.last: RunResult | None = None

    def write(self, slice_index: int, address: int, data: bytes | memoryview) -> None:
        self.chip.write(slice_index, address, data)
        self.fsim.write(slice_index, address, data)

    def read(self, slice_index: int, address: int, size: int) -> bytes:
        """From the chip's HBM."""
        return self.chip.read(slice_index, address, size)

    async def reset(self) -> None:
        """A chip fresh from reset, with zeroed HBM."""
        await self.chip.wires.reset()
        for hbm in self.chip.hbms:
            hbm.memory.pages.clear()
            hbm.bad_reads, hbm.bad_writes = set(), set()
        self.fsim.close()
        self.fsim = Simulator(self.config, mode="rtl", threads=1)


class ChipDriver(base.Driver):
    rig: ChipRig

    async def drive(self, transaction: Run) -> None:
        run, chip, wires = transaction, self.rig.chip, self.context.wires
        began = wires.cycle
        result = self.rig.last = await chip.run(run.entry, run.argument, cycle_limit=run.cycle_limit)
        states = [await chip.get_slice(index, SliceRegister.STATE) for index in range(chip.config.slices)]
        first = [await chip.get(at) for at in (Register.TRAP_SLICE, Register.TRAP_CAUSE, Register.TRAP_PC)]
        status = await chip.get(Register.STATUS)
        outcome = Outcome(run, result, status, chip.pins.read(), states, tuple(first), wires.cycle - began)
        for listener in self.rig.listeners:
            listener(outcome)


class ChipMonitor(base.Monitor):
    def connect_phase(self) -> None:
        self.rig.listeners.append(self.ap.write)


class ChipScoreboard(base.Scoreboard):
    rig: ChipRig

    def write(self, outcome: Outcome) -> None:
        run, rig = outcome.run, self.rig
        if (allowed := run.traps) is None:
            allowed = [
                (trap.slice, trap.cause, trap.pc) for trap in rig.fsim.run(run.entry, run.argument).traps
            ]
        for trap in outcome.result.traps:
            if not {(trap.slice, trap.cause, trap.pc), (trap.slice, trap.cause, None)} & set(allowed):
                others = "; ".join(str(Trap(index, cause, pc or 0)) for index, cause, pc in allowed)
                self.fail(f"{run.name}: the chip reports {trap}, and TRAP-4 allows {others or 'no trap'}")
        self.expect(
            f"{run.name}: STATUS (HOST-3, HOST-4)", outcome.status, Status.TRAP if allowed else Status.DONE
        )
        self.expect(f"{run.name}: the pins", outcome.pins, {"done": not allowed, "trap": bool(allowed)})
        if allowed:
            self._check_trap(outcome)
        else:
            self._check_done(outcome)
        self.compared += 1

    def _check_trap(self, outcome: Outcome) -> None:
        name, traps = outcome.run.name, outcome.result.traps
        if outcome.first_trap not in [(trap.slice, trap.cause, trap.pc) for trap in traps]:
            self.fail(
                f"{name}: the TRAP_ registers hold {outcome.first_trap}, which no slice reports (HOST-4)"
            )
        for index, state in enumerate(outcome.states):
            if state not in (State.TRAPPED, State.STOPPED, State.HALTED):
                self.fail(f"{name}: slice {index} is in state {state} after a trap (TRAP-3)")

    def _check_done(self, outcome: Outcome) -> None:
        run, rig, cycles = outcome.run, self.rig, outcome.result.cycles or 0
        self.expect(f"{run.name}: the slices' states (HOST-3)", set(outcome.states), {State.HALTED})
        if not 0 < cycles < outcome.elapsed:
            self.fail(f"{run.name}: CYCLES is {cycles}, though the run took under {outcome.elapsed} (HOST-2)")
        longest = max(sum(counts.values()) for counts in outcome.result.activity)
        if not cycles - _COUNTER_SLACK <= longest <= cycles:
            self.fail(
                f"{run.name}: the activities add up to {longest} cycles, and CYCLES is {cycles} (HOST-6)"
            )
        for index, hbm in enumerate(rig.chip.hbms):
            runs = [*touched_pages(hbm.memory), *(run.extents[index] if run.extents else ())]
            if difference := first_difference(hbm.memory.read, partial(rig.fsim.read, index), runs):
                self.fail(f"{run.name}: on slice {index}, {difference}")
            self.compared += 1


class ChipTest(base.BenchTest):
    """Load with `rig.write`, compare with `await self.run(Run(...))`, and read results with `rig.read`."""

    parts = base.Parts(ChipRig, ChipDriver, ChipMonitor, ChipScoreboard)
    rig: ChipRig

    async def run(self, run: Run) -> RunResult:
        await self.play([run])
        assert self.rig.last
        return self.rig.last

    def final_phase(self) -> None:
        self.rig.fsim.close()
