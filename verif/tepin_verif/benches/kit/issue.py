"""The scoreboard of everything that the core issues (TILE-8, GEN-3, GEN-5, TRAP-2, PORT-7 to PORT-11)."""

from tepin_refmodel import checks, endpoint, order, remote, tensor, vector
from tepin_refmodel.core import Halt, Load, Store, Wait
from tepin_spec.config import LINE_BYTES
from tepin_spec.isa import Unit
from tepin_spec.machine import State

from .control import REACTION_CYCLES, Ending, StatusScoreboard
from .memory import Access
from .pace import Pace
from .ports import Fields, show
from .prediction import Step
from .surroundings import CoreRig, Transfer, UnitModel

# Loads and stores in flight are among the open steps too.
_LOOK_AHEAD = 64


class CoreScoreboard(StatusScoreboard):
    """Matches each request with a step of the reference, and checks that no hazard forbids it yet."""

    rig: CoreRig

    def connect_phase(self) -> None:
        super().connect_phase()
        for name in ("fetch_req", "load_req"):
            self.context.wires.ports[name].listeners.append(self._unstreamed)

    def _reset(self) -> None:
        super()._reset()
        self._ever_started = False

    def _unstreamed(self, request: Fields) -> None:
        self.expect("the stream flag of a fetch or a load (PORT-4)", request["stream"], 0)

    def started(self, fields: Fields) -> None:
        super().started(fields)
        rig = self.rig
        self._ever_started = True
        rig.open, rig.faults, rig.flushing = list(rig.prediction.steps), [], None
        self._accesses: list[tuple[Access, Step]] = []
        self._prefetched: set[tuple[int, int]] = set()
        self._pace = Pace(self.context, rig, self.refuse)

    def oldest_unfinished(self, status: Fields) -> tuple[int, int]:
        rig, (_, last) = self.rig, super().oldest_unfinished(status)
        first = min([len(rig.retired_at), *(step.index for step in rig.open[:1])])
        faults = [step.index for step, _ in rig.faults]
        return min([first, *faults]), min([last, *faults, *(step.index for step in rig.window()[:1])])

    def check_running(self, status: Fields) -> None:
        self._note_answers()
        super().check_running(status)
        if self.rig.stopped_at is None:
            self._pace.check(status["activity"])

    def write(self, seen: Access | Transfer | Ending) -> None:
        if not self._ever_started:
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
            self.rig.flushing = "done"

    def _note_answers(self) -> None:
        for pair in [pair for pair in self._accesses if pair[0].answered]:
            self._accesses.remove(pair)
            self._finish(pair[1])

    def _finish(self, step: Step) -> None:
        self.rig.open.remove(step)
        step.finished = self.context.wires.cycle
        if step.cause:
            self.rig.faults.append((step, step.finished))
        for listener in self.rig.step_listeners:
            listener(step)

    def _start(self, step: Step, what: str, offered: int) -> None:
        for older in self.rig.open[: self.rig.open.index(step)]:
            if order.releases(step.event) or order.acquires(older.event):
                self.refuse(
                    f"{what} at pc {step.event.pc:#x} did not wait for pc {older.event.pc:#x} (GEN-5)"
                )
            # One port keeps its stores in order.
            same_port = isinstance(older.event, Store) and isinstance(step.event, Store)
            if not same_port and older.conflicts_with(step):
                self.refuse(
                    f"{what} at pc {step.event.pc:#x} overtook a hazard with pc {older.event.pc:#x} (TILE-8)"
                )
        for fault, cycle in self.rig.faults:
            if offered > cycle + REACTION_CYCLES and step.index > fault.index:
                self.refuse(f"{what} at pc {step.event.pc:#x} started after a known fault (TRAP-2)")
        self._not_after_stop(f"{what} at pc {step.event.pc:#x}", offered)
        step.started = True
        for listener in self.rig.step_listeners:
            listener(step)
        self.compared += 1

    def _accessed(self, access: Access) -> None:
        self._not_while_flushing(str(access))
        if access.port == "fetch":
            if access.address % LINE_BYTES or access.size != LINE_BYTES:
                self.refuse(f"the {access} is not of one line (PORT-9)")
            self._not_after_stop(f"the {access}", access.offered)
            return
        in_flight = [step for _, step in self._accesses]
        step = next((step for step in self.rig.open if step.is_access and step not in in_flight), None)
        event = step.event if step else None
        if not (step and isinstance(event, Load | Store | Wait)):
            self.refuse(f"the reference has no more loads or stores, but there came a {access}")
        size = remote.FLAG_BYTES if isinstance(event, Wait) else event.size
        data = event.data.to_bytes(event.size, "little") if isinstance(event, Store) else None
        self.expect(
            f"{self.rig.prediction.program.name}: address, size and data at pc {event.pc:#x} (PORT-9)",
            (hex(access.address), access.size, access.data[::-1].hex() if access.write else None),
            (hex(event.address), size, data and data[::-1].hex()),
        )
        if not step.started:
            self._start(step, f"the {access}", access.offered)
        else:
            self._not_after_stop(f"another read for the wait at pc {event.pc:#x}", access.offered)
        polls = isinstance(event, Wait) and int.from_bytes(access.data, "little") < event.least
        if access.error or not polls:
            self._accesses.append((access, step))

    def _commanded(self, unit: UnitModel, seen: Transfer) -> None:
        rig, config = self.rig, self.context.config
        near = rig.open[: config.issue_window + _LOOK_AHEAD]
        waiting = [(step, command) for step in near if not step.started and (command := step.command)]
        waiting = [(step, command) for step, command in waiting if command.unit == unit.unit]
        if unit.unit in (Unit.COLLECTIVE, Unit.REMOTE):
            del waiting[1:]  # TILE-8: these start in program order
        used = [(step, checks.used_fields(config, command)) for step, command in waiting]
        step = next((step for step, fields in used if fields.items() <= seen.fields.items()), None)
        if step is None:
            oldest = (
                f"the oldest, at pc {used[0][0].event.pc:#x}, is {show(used[0][1])}"
                if used
                else "there is none"
            )
            self.refuse(f"{unit.name} got {show(seen.fields)}, which is no waiting instruction: {oldest}")
        if unit in rig.tensors and rig.fuse >> rig.tensors.index(unit) & 1:
            self.refuse(f"{unit.name} got a command although it is fused off (HOST-7)")
        if sum(len(each.steps) for each in rig.units) >= config.issue_window:
            self.refuse("more tile instructions are in flight than the window holds (TILE-8)")
        if isinstance(step.event, Halt) and (step is not rig.open[0] or not rig.l1.idle):
            self.refuse("HALT came before everything was finished and answered (PORT-11)")
        self._start(step, f"the command to {unit.name}", seen.offered)
        unit.begin(step)

    def _done(self, unit: UnitModel) -> None:
        """The unit's work takes effect at the last moment."""
        step, memory = unit.finish(), self.rig.memory
        self._finish(step)
        command = step.command
        if isinstance(step.event, Halt) and not step.cause:
            self.rig.flushing = "due"
        if not command or self.rig.prediction.program.hollow:
            return
        if step.exchange:
            endpoint.receive(self.context.config, memory, command, step.exchange.down)
        elif unit.unit == Unit.REMOTE:
            remote.receive(self.context.config, memory, command, [each.response for each in step.dialogues])
        else:
            (tensor if unit.unit == Unit.TENSOR else vector).execute(memory, command)

    def _prefetch(self, fields: Fields) -> None:
        self._not_while_flushing("a prefetch")
        line = (fields["address"] - fields["address"] % LINE_BYTES, fields["stream"])
        if line not in self.rig.prediction.prefetches:
            self.refuse(f"no instruction asks for the prefetch {show(fields)} (TILE-7, PORT-10)")
        self._not_after_stop(f"the prefetch {show(fields)}", self.rig.prefetch.offered)
        self._prefetched.add(line)

    def _flush_requested(self) -> None:
        rig, random = self.rig, self.context.wires.random
        if rig.flushing != "due" or not rig.l1.idle:
            self.refuse("flush_req must come once, after HALT is done and everything answered (PORT-11)")
        self.rig.flushing = "requested"
        rig.writeback.set(error=bool(rig.prediction.program.bad_writes))
        rig.flushed.send({}, random.choice((0, 5, 40)))

    def _not_after_stop(self, what: str, offered: int) -> None:
        if self.rig.stopped_at is not None and offered > self.rig.stopped_at + REACTION_CYCLES:
            self.refuse(f"{what} started after control_stop (TRAP-3)")

    def _not_while_flushing(self, what: str) -> None:
        if self.rig.flushing in ("requested", "done"):
            self.refuse(f"{what} came after flush_req (PORT-11)")

    def _ended(self, ending: Ending) -> None:
        self.check_ending(ending)
        prediction = self.rig.prediction
        if ending.status["state"] == State.HALTED:
            self.expect("the prefetched lines (TILE-7)", self._prefetched, prediction.prefetches)
            self.expect("unfinished steps at the halt (ISA-3)", len(self.rig.open), 0)
            self.expect("the flush at the halt (PORT-11)", self.rig.flushing, "done")
        elif ending.status["state"] == State.TRAPPED:
            for step in prediction.steps[: prediction.steps.index(prediction.last)]:
                if step in self.rig.open:
                    self.refuse(f"the trap came before pc {step.event.pc:#x} had finished (TRAP-2)")
