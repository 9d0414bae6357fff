"""The whole chip as its host sees it, and the scoreboard that compares it with `fsim` in rtl mode."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tepin_fsim import Simulator
from tepin_refmodel.core import Wait
from tepin_spec.config import ChipConfig
from tepin_spec.host import Control, Register, SliceRegister, Status, slice_address
from tepin_spec.machine import Activity, Cause, RunResult, State, Trap

from ..stimulus.assembly import Program
from ..stimulus.seats import Seat
from . import base
from .control import BUSY_ACTIVITIES
from .hbm import Hbm
from .host import HostAgent, HostPort
from .memory import SparseMemory, first_difference, touched_pages
from .mirror import SETTLE_CYCLES, HostMirror
from .other_chips import OtherChips
from .prediction import Executed, TracedCore
from .registers import HostRegisters
from .shrink import run_or_shrink
from .wires import Hang

ACTIVITY_COUNTERS = {activity: SliceRegister[f"{activity.name}_CYCLES"] for activity in BUSY_ACTIVITIES}
# The slices run for all of the time that BUSY is set, but for a few cycles at each end.
_COUNTER_SLACK = 16
_PROGRAM_CYCLES, _QUIET_CYCLES = 150_000, 6000
# A compiled model runs longer, and works longer between transfers.
_MODEL_CYCLES, _MODEL_QUIET_CYCLES = 1_000_000, 100_000


class RtlChip:
    """The chip's HBM, which a host reaches in no simulated time (MEM-1), and its registers."""

    def __init__(self, context: base.Context) -> None:
        self.config, self.wires = config, wires = context.config, context.wires
        self.hbms = [
            Hbm(wires, config, SparseMemory(), f"slice{index}_hbm") for index in range(config.slices)
        ]
        self.pins = wires.level("chip")
        self.port, self.registers = HostPort(wires), HostRegisters(config)

    async def get(self, address: int) -> int:
        _, value = await self.registers[address].read()
        return value

    async def get_slice(self, index: int, register: SliceRegister) -> int:
        return await self.get(slice_address(index, register))

    async def get_slices(self, register: SliceRegister) -> list[int]:
        return [await self.get_slice(index, register) for index in range(self.config.slices)]

    async def set(self, address: int, value: int) -> None:
        await self.registers[address].write(int(value))

    async def start(self, entry: int, argument: int = 0) -> None:
        await self.set(Register.ENTRY, entry)
        await self.set(Register.ARGUMENT, argument)
        await self.set(Register.CONTROL, Control.START)

    async def finish(self, cycle_limit: int = _PROGRAM_CYCLES, quiet: int = _QUIET_CYCLES) -> RunResult:
        """Waits for `chip_done` or `chip_trap`, and reads the result.

        `quiet` cycles with no transfer are a hang.
        """
        wires = self.wires

        def ended() -> bool:
            return any(self.pins.read().values())

        deadline = wires.cycle + cycle_limit
        await wires.until(
            lambda: ended() or wires.cycle >= min(deadline, wires.last_transfer + quiet), cycle_limit + 1, ""
        )
        if not ended():
            last, now = wires.last_transfer, wires.cycle
            places = [await self._describe(index) for index in range(self.config.slices)]
            raise Hang(
                f"no chip_done or chip_trap by cycle {now}; the last transfer was in {last}. "
                + "; ".join(places)
            )
        await wires.wait(SETTLE_CYCLES)
        traps, activity = [], []
        for index in range(self.config.slices):
            if await self.get_slice(index, SliceRegister.STATE) == State.TRAPPED:
                cause = Cause(await self.get_slice(index, SliceRegister.CAUSE))
                traps.append(Trap(index, cause, await self.get_slice(index, SliceRegister.PC)))
            activity.append(await self.activities(index))
        cycles = await self.get(Register.CYCLES_LOW) | await self.get(Register.CYCLES_HIGH) << 32
        return RunResult(cycles, tuple(traps), tuple(activity))

    async def first_trap(self) -> tuple[int, ...]:
        """The slice, the cause and the PC in the `TRAP_` registers."""
        registers = (Register.TRAP_SLICE, Register.TRAP_CAUSE, Register.TRAP_PC)
        return tuple([await self.get(at) for at in registers])

    async def activities(self, index: int) -> dict[Activity, int]:
        return {activity: await self.get_slice(index, at) for activity, at in ACTIVITY_COUNTERS.items()}

    async def _describe(self, index: int) -> str:
        pc, activity = [await self.get_slice(index, at) for at in (SliceRegister.PC, SliceRegister.ACTIVITY)]
        return f"slice {index} is at pc {pc:#x} with activity {activity}"


@dataclass(frozen=True)
class Run:
    """Starts the chip and `fsim`, and compares how they end.

    Besides every page that the chip touched, `extents[s]` gives runs of (address, size) to compare on slice
    `s`. `programs`, if there are any, are loaded first, one on each slice. `meanwhile` runs just after the
    start.
    """

    name: str
    entry: int
    argument: int = 0
    extents: Sequence[Sequence[tuple[int, int]]] = ()
    programs: Sequence[Program] = ()
    meanwhile: Callable[[], Awaitable[None]] | None = None

    @property
    def bus_traps(self) -> list[tuple[int, Cause, int | None]]:
        """`fsim` models no bus errors, so a program that meets one states the traps that may be reported."""
        return [
            (index, program.trap, pc)
            for index, program in enumerate(self.programs)
            if program.trap is Cause.BUS_ERROR or program.trap is Cause.WRITEBACK_ERROR
            for pc in (program.trap_pc, program.late_pc or program.trap_pc)
        ]

    def trace(self, config: ChipConfig, index: int) -> list[Executed]:
        """What a slice executes. No program of the benches branches on a tile instruction's result."""
        memory = SparseMemory()
        memory.load(self.programs[index].image)
        core = TracedCore(config, memory, memory, Seat(index))
        for event in core.run(self.entry, self.argument):
            if isinstance(event, Wait):
                memory.write(event.address, event.least.to_bytes(4, "little"))
        return core.trace


@dataclass(frozen=True)
class Outcome:
    """A finished run, with the registers that `RunResult` leaves out, and `traces` if it halted."""

    run: Run
    result: RunResult
    status: int
    first_trap: tuple[int, ...]
    slices: dict[SliceRegister, list[int]]
    traces: list[list[Executed]]


class ChipRig:
    """`write` reaches both the chip and `fsim`, so `Program.load_into(rig)` loads both."""

    chips = 1

    def __init__(self, context: base.Context) -> None:
        self.config = context.config
        self.chip = RtlChip(context)
        self.others = OtherChips(context.wires, context.config)
        self.fsim = Simulator(context.config, mode="rtl", threads=1)
        self.listeners: list[Callable[[Outcome], None]] = []
        self.last: RunResult | None = None

    def write(self, slice_index: int, address: int, data: bytes | memoryview) -> None:
        self.chip.hbms[slice_index].memory.write(address, data)
        self.fsim.write(slice_index, address, data)

    def read(self, slice_index: int, address: int, size: int) -> bytes:
        """From the chip's HBM."""
        return self.chip.hbms[slice_index].memory.read(address, size)

    def load(self, programs: Sequence[Program]) -> None:
        for index, (program, hbm) in enumerate(zip(programs, self.chip.hbms, strict=True)):
            hbm.bad_reads, hbm.bad_writes = set(program.bad_reads), set(program.bad_writes)
            for address, data in program.image:
                self.write(index, address, data)

    async def reset(self) -> None:
        """A chip fresh from reset, with zeroed HBM."""
        await self.chip.wires.reset()
        for hbm in self.chip.hbms:
            hbm.memory.pages.clear()
            hbm.bad_reads, hbm.bad_writes, hbm.hold = set(), set(), False
        self.fsim.close()
        self.fsim = Simulator(self.config, mode="rtl", threads=1)


class ChipDriver(base.Driver):
    rig: ChipRig

    async def drive(self, transaction: Run) -> None:
        chip = self.rig.chip
        addresses = (slice_address(index, SliceRegister.FUSE) for index in range(chip.config.slices))
        fuses = {address: chip.registers[address].get_mirrored_value() for address in addresses}

        async def reset() -> None:
            await self.rig.reset()
            for address, mask in fuses.items():
                await chip.set(address, mask)

        await run_or_shrink(self.context, transaction.programs, partial(self._attempt, transaction), reset)

    async def _attempt(self, run: Run, programs: Sequence[Program]) -> None:
        run, rig, chip = replace(run, programs=programs), self.rig, self.rig.chip
        if programs:
            rig.load(programs)
        await chip.start(run.entry, run.argument)
        if run.meanwhile:
            await run.meanwhile()
        result = rig.last = await (
            chip.finish() if programs else chip.finish(_MODEL_CYCLES, _MODEL_QUIET_CYCLES)
        )
        first = await chip.first_trap()
        status = await chip.get(Register.STATUS)
        kinds = (SliceRegister[name] for name in ("STATE", "CAUSE", "PC", "ACTIVITY", "RETIRED"))
        slices = {kind: await chip.get_slices(kind) for kind in kinds}
        traces = [run.trace(chip.config, index) for index in range(len(programs)) if not result.traps]
        for listener in rig.listeners:
            listener(Outcome(run, result, status, first, slices, traces))


class ChipMonitor(base.Monitor):
    def connect_phase(self) -> None:
        self.rig.listeners.append(self.ap.write)


class ChipScoreboard(base.Scoreboard):
    rig: ChipRig

    def connect_phase(self) -> None:
        self.mirror = HostMirror(self, self.rig.chip.port, self.rig.chip.registers)

    def write(self, outcome: Outcome) -> None:
        run, rig = outcome.run, self.rig
        allowed = run.bus_traps or [
            (trap.slice, trap.cause, trap.pc) for trap in rig.fsim.run(run.entry, run.argument).traps
        ]
        for trap in outcome.result.traps:
            if not {(trap.slice, trap.cause, trap.pc), (trap.slice, trap.cause, None)} & set(allowed):
                others = "; ".join(str(Trap(index, cause, pc or 0)) for index, cause, pc in allowed)
                self.fail(f"{run.name}: the chip reports {trap}, and TRAP-4 allows {others or 'no trap'}")
        self.expect(
            f"{run.name}: STATUS (HOST-3, HOST-4)", outcome.status, Status.TRAP if allowed else Status.DONE
        )
        self.expect(f"{run.name}: the activities (HOST-6)", set(outcome.slices[SliceRegister.ACTIVITY]), {0})
        if allowed:
            self._check_trap(outcome)
        else:
            self._check_done(outcome)
        self._check_counters(outcome)
        self.compared += 1

    def _check_trap(self, outcome: Outcome) -> None:
        name, traps = outcome.run.name, outcome.result.traps
        if outcome.first_trap not in [(trap.slice, trap.cause, trap.pc) for trap in traps]:
            self.fail(
                f"{name}: the TRAP_ registers hold {outcome.first_trap}, which no slice reports (HOST-4)"
            )
        for index, state in enumerate(outcome.slices[SliceRegister.STATE]):
            if state not in (State.TRAPPED, State.STOPPED, State.HALTED):
                self.fail(f"{name}: slice {index} is in state {state} after a trap (TRAP-3)")

    def _check_done(self, outcome: Outcome) -> None:
        run, rig, slices = outcome.run, self.rig, outcome.slices
        self.expect(
            f"{run.name}: the slices' states (HOST-3)", set(slices[SliceRegister.STATE]), {State.HALTED}
        )
        for index, hbm in enumerate(rig.chip.hbms):
            runs = [*touched_pages(hbm.memory), *(run.extents[index] if run.extents else ())]
            if difference := first_difference(hbm.memory.read, partial(rig.fsim.read, index), runs):
                self.fail(f"{run.name}: on slice {index}, {difference}")
            self.compared += 1
        for index, trace in enumerate(outcome.traces):
            seen = slices[SliceRegister.RETIRED][index], hex(slices[SliceRegister.PC][index])
            self.expect(
                f"{run.name}: RETIRED and PC of slice {index} (HOST-1)", seen, (len(trace), hex(trace[-1].pc))
            )

    def _check_counters(self, outcome: Outcome) -> None:
        """A slice that is told to stop runs a few cycles longer than BUSY."""
        name, cycles, slices = outcome.run.name, outcome.result.cycles or 0, outcome.slices
        totals = [sum(counts.values()) for counts in outcome.result.activity]
        latest = cycles + (SETTLE_CYCLES if outcome.result.traps else 0)
        if not cycles - _COUNTER_SLACK <= max(totals) <= latest:
            self.fail(f"{name}: the activities add up to {totals} cycles, and CYCLES is {cycles} (HOST-6)")
        for index, total in enumerate(totals):
            if (retired := slices[SliceRegister.RETIRED][index]) > total:
                self.fail(f"{name}: slice {index} retired {retired} instructions in {total} cycles (PORT-8)")
            if slices[SliceRegister.STATE][index] != State.TRAPPED:
                self.expect(f"{name}: CAUSE of slice {index} (HOST-1)", slices[SliceRegister.CAUSE][index], 0)


class ChipTest(base.BenchTest):
    """Load with `rig.write`, compare with `await self.run(Run(...))`, and read results with `rig.read`."""

    parts = base.Parts(ChipRig, ChipDriver, ChipMonitor, ChipScoreboard)
    rig: ChipRig

    def build_phase(self) -> None:
        super().build_phase()
        self.host = HostAgent("host", self, self.rig.chip.port, self.rig.chip.registers.map)

    @property
    def slices(self) -> range:
        return range(self.config.slices)

    async def run(self, run: Run) -> RunResult:
        await self.play([run])
        assert self.rig.last
        return self.rig.last

    async def scenario(self, programs: Sequence[Program], name: str = "") -> RunResult:
        """Runs a program on each slice. The first gives the entry and the argument."""
        first, extents = programs[0], [program.extent for program in programs]
        return await self.run(Run(name or first.name, first.entry, first.argument, extents, programs))

    def check(self, what: str, seen: object, expected: object) -> None:
        self.env.scoreboard.expect(what, seen, expected)
        self.env.scoreboard.compared += 1

    def final_phase(self) -> None:
        self.rig.fsim.close()
