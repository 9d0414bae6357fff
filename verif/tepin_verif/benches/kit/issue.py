"""The core's surroundings, and the scoreboard of everything it issues (TILE-8, TRAP-2, PORT-7 to PORT-11)."""

from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from tepin_refmodel import checks, endpoint, tensor, vector
from tepin_refmodel.command import Command
from tepin_refmodel.core import Halt, Issue, Load, Store
from tepin_spec.config import LINE_BYTES
from tepin_spec.isa import Unit
from tepin_spec.machine import Activity, State

from . import base
from .control import ControlRig, Ending, EndingScoreboard, StatusMonitor
from .memory import Access, L1Model
from .prediction import Step
from .wires import Fields, Wires, show

# No rule fixes how soon the core acts on what it is told, or how late `status_activity` is.
_REACTION_CYCLES = 12


class UnitModel:
    """Takes up to a few commands, and finishes them in order after a random time."""

    def __init__(self, wires: Wires, prefix: str, unit: Unit) -> None:
        self.wires, self.name, self.unit = wires, prefix, unit
        self.cmd, self.done = wires.sink(f"{prefix}_cmd"), wires.source(f"{prefix}_done")
        self.level = wires.level(f"{prefix}_unit")
        self.steps: deque[Step] = deque()
        self.starved = False
        wires.reset_hooks.append(self._reset)

    def begin(self, step: Step) -> None:
        self.steps.append(step)
        self.done.send({"cause": step.cause}, self.wires.random.choice((0, 0, 3, 10, 30, 30, 90, 200)))
        self._changed()

    def finish(self) -> Step:
        step = self.steps.popleft()
        self._changed()
        return step

    def _reset(self) -> None:
        self.steps.clear()
        self._changed()

    def _changed(self) -> None:
        random = self.wires.random
        self.cmd.open = len(self.steps) < random.randint(1, 3)
        self.starved = bool(self.steps) and random.random() < 0.3
        self.level.set(starved=self.starved)


class CoreRig(ControlRig):
    def __init__(self, context: base.Context) -> None:
        super().__init__(context)
        wires, config = context.wires, context.config
        self.l1 = L1Model(wires, config, self.memory)
        self.tensors = [
            UnitModel(wires, f"tensor{unit}", Unit.TENSOR) for unit in range(config.built_tensor_units)
        ]
        self.units = [
            *self.tensors,
            UnitModel(wires, "vector", Unit.VECTOR),
            UnitModel(wires, "endpoint", Unit.COLLECTIVE),
        ]
        self.prefetch = wires.sink("prefetch")
        self.flush, self.flushed = wires.sink("flush_req"), wires.source("flush_resp")
        self.writeback = wires.level("writeback")
        wires.reset_hooks.append(lambda: self.writeback.set(error=0))

    def prepare(self) -> None:
        self.l1.bad_lines = set(self.prediction.program.bad_reads)


@dataclass(frozen=True)
class Transfer:
    """Something that moved on a channel. `offered` is the cycle in which the core first offered it."""

    channel: str
    fields: Fields
    offered: int = 0
    unit: UnitModel | None = None


class CoreMonitor(StatusMonitor):
    rig: CoreRig

    def connect_phase(self) -> None:
        super().connect_phase()
        rig = self.rig
        rig.l1.listeners.append(self.ap.write)
        ports = [
            (rig.prefetch, "prefetch", None),
            (rig.flush, "flush_req", None),
            (rig.flushed, "flush_resp", None),
        ]
        for port, channel, unit in (
            *ports,
            *((unit.cmd, "cmd", unit) for unit in rig.units),
            *((unit.done, "done", unit) for unit in rig.units),
        ):
            port.listeners.append(partial(self._moved, port, channel, unit))

    def _moved(self, port: object, channel: str, unit: UnitModel | None, fields: Fields) -> None:
        self.ap.write(Transfer(channel, fields, getattr(port, "offered", 0), unit))


class CoreScoreboard(EndingScoreboard):
    """Matches each request with a step of the reference, and checks that no hazard forbids it yet."""

    rig: CoreRig

    def connect_phase(self) -> None:
        self.rig.start.listeners.append(self._started)
        self.context.wires.hooks.append(self._check_activity)
        self._changed_at = 0

    def _started(self, _: Fields) -> None:
        self._open = list(self.rig.prediction.steps)
        self._accesses: list[tuple[Access, Step]] = []
        self._prefetched: set[tuple[int, int]] = set()
        self._flush: str | None = None
        self._known: list[tuple[Step, int]] = []
        """Each step that has been reported as faulting, with the cycle of the report."""

    def write(self, seen: Access | Transfer | Ending) -> None:
        if not self.rig.start.transfers:
            self.fail(f"{seen} came before any start (PORT-1)")
        self._note_answers()
        if isinstance(seen, Ending):
            self._ended(seen)
        elif isinstance(seen, Access):
            self._accessed(seen)
        elif seen.unit and seen.channel == "cmd":
            self._commanded(seen.unit, seen)
        elif seen.unit:
            self._done(seen.unit)
        elif seen.channel == "prefetch":
            self._prefetch(seen.fields)
        elif seen.channel == "flush_req":
            self._flush_requested()
        else:
            self._flush = "done"

    def _note_answers(self) -> None:
        for pair in [pair for pair in self._accesses if pair[0].answered]:
            self._accesses.remove(pair)
            self._finish(pair[1])

    def _finish(self, step: Step) -> None:
        self._open.remove(step)
        if step.cause:
            self._known.append((step, self.context.wires.cycle))

    def _start(self, step: Step, what: str, offered: int) -> None:
        for older in self._open[: self._open.index(step)]:
            # One port keeps its stores in order.
            same_port = isinstance(older.event, Store) and isinstance(step.event, Store)
            if not same_port and older.conflicts_with(step):
                self._refuse(
                    f"{what} at pc {step.event.pc:#x} overtook a hazard with pc {older.event.pc:#x} (TILE-8)"
                )
        steps = self.rig.prediction.steps
        for fault, cycle in self._known:
            if offered > cycle + _REACTION_CYCLES and steps.index(step) > steps.index(fault):
                self._refuse(f"{what} at pc {step.event.pc:#x} started after a known fault (TRAP-2)")
        if self.rig.stopped_at is not None and offered > self.rig.stopped_at + _REACTION_CYCLES:
            self._refuse(f"{what} at pc {step.event.pc:#x} started after control_stop (TRAP-3)")
        step.started = True
        self.compared += 1

    def _accessed(self, access: Access) -> None:
        self._not_while_flushing(str(access))
        if access.port == "fetch":
            return
        step = next((s for s in self._open if isinstance(s.event, Load | Store) and not s.started), None)
        event = step.event if step else None
        if not (step and isinstance(event, Load | Store)):
            self._refuse(f"the reference has no more loads or stores, but there came a {access}")
        data = event.data.to_bytes(event.size, "little") if isinstance(event, Store) else None
        self.expect(
            f"{self.rig.prediction.program.name}: address, size and data at pc {event.pc:#x} (PORT-9)",
            (hex(access.address), access.size, access.data[::-1].hex() if access.write else None),
            (hex(event.address), event.size, data and data[::-1].hex()),
        )
        self._start(step, f"the {access}", access.offered)
        self._accesses.append((access, step))

    def _commanded(self, unit: UnitModel, seen: Transfer) -> None:
        rig, config = self.rig, self.context.config
        waiting = [(step, command) for step in self._open if not step.started and (command := _command(step))]
        waiting = [(step, command) for step, command in waiting if command.unit == unit.unit]
        if unit.unit == Unit.COLLECTIVE:
            del waiting[1:]  # TILE-8: collectives start in program order
        used = [(step, checks.used_fields(config, command)) for step, command in waiting]
        step = next((step for step, fields in used if fields.items() <= seen.fields.items()), None)
        if step is None:
            oldest = (
                f"the oldest, at pc {used[0][0].event.pc:#x}, is {show(used[0][1])}"
                if used
                else "there is none"
            )
            self._refuse(f"{unit.name} got {show(seen.fields)}, which is no waiting instruction: {oldest}")
        if unit in rig.tensors and rig.fuse >> rig.tensors.index(unit) & 1:
            self._refuse(f"{unit.name} got a command although it is fused off (HOST-7)")
        if sum(len(each.steps) for each in rig.units) >= config.issue_window:
            self._refuse("more tile instructions are in flight than the window holds (TILE-8)")
        if isinstance(step.event, Halt) and self._flush != "done":
            self._refuse("HALT came before flush_resp (PORT-11)")
        self._start(step, f"the command to {unit.name}", seen.offered)
        unit.begin(step)
        self._changed_at = self.context.wires.cycle

    def _done(self, unit: UnitModel) -> None:
        """The unit's work takes effect at the last moment."""
        step, memory = unit.finish(), self.rig.memory
        self._finish(step)
        self._changed_at = self.context.wires.cycle
        command = _command(step)
        assert command
        if step.exchange:
            endpoint.receive(self.context.config, memory, command, step.exchange.down)
        else:
            (tensor if unit.unit == Unit.TENSOR else vector).execute(memory, command)

    def _prefetch(self, fields: Fields) -> None:
        self._not_while_flushing("a prefetch")
        line = (fields["address"] - fields["address"] % LINE_BYTES, fields["stream"])
        if line not in self.rig.prediction.prefetches:
            self._refuse(f"no instruction asks for the prefetch {show(fields)} (TILE-7, PORT-10)")
        self._prefetched.add(line)

    def _flush_requested(self) -> None:
        rig, random = self.rig, self.context.wires.random
        if self._flush or not rig.l1.idle or not self._open or not isinstance(self._open[0].event, Halt):
            self._refuse("flush_req came before everything was finished and answered (PORT-11)")
        self._flush = "requested"
        rig.writeback.set(error=bool(rig.prediction.program.bad_writes))
        rig.flushed.send({}, random.choice((0, 5, 40)))

    def _not_while_flushing(self, what: str) -> None:
        if self._flush:
            self._refuse(f"{what} came after flush_req (PORT-11)")

    def _ended(self, ending: Ending) -> None:
        self.check_ending(ending)
        prediction = self.rig.prediction
        if ending.status["state"] == State.HALTED:
            self.expect("the prefetched lines (TILE-7)", self._prefetched, prediction.prefetches)
            self.expect("unfinished steps at the halt (ISA-3)", len(self._open), 0)
        elif ending.status["state"] == State.TRAPPED:
            for step in prediction.steps[: prediction.steps.index(prediction.last)]:
                if step in self._open:
                    self._refuse(f"the trap came before pc {step.event.pc:#x} had finished (TRAP-2)")

    def _check_activity(self) -> None:
        """HOST-6, whenever the units have been as they are for a while."""
        rig, cycle = self.rig, self.context.wires.cycle
        if cycle % 4 or not rig.running or cycle < self._changed_at + _REACTION_CYCLES or rig.stopped_at:
            return
        *computing, network = rig.units
        if any(unit.steps and not unit.starved for unit in computing):
            allowed = {Activity.COMPUTE}
        elif any(unit.steps for unit in computing):
            allowed = {Activity.MEMORY}
        elif network.steps:
            allowed = {Activity.MEMORY, Activity.COLLECTIVE}
        else:
            allowed = set(Activity) - {Activity.COMPUTE}
        if (activity := rig.status.get("activity")) not in allowed:
            self._refuse(f"the activity is {activity}, and HOST-6 allows {sorted(map(int, allowed))}")

    def _refuse(self, message: str) -> NoReturn:
        self.fail(f"{self.rig.prediction.program.name}: {message}")


def _command(step: Step) -> Command | None:
    if isinstance(step.event, Halt):
        return endpoint.halt_command()
    return step.event.command if isinstance(step.event, Issue) else None
