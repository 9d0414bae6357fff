"""What stands around the core in its bench: models of the L1 and of each unit, and their monitor."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from tepin_refmodel import remote
from tepin_refmodel.core import Issue
from tepin_refmodel.packet import Packet
from tepin_spec.isa import Unit

from . import base
from .control import ControlRig, StatusMonitor
from .memory import L1Model
from .ports import Fields
from .prediction import Step
from .wires import Wires

_DELAYS = (0, 0, 0, 3, 3, 10, 10, 30, 30, 30, 90, 200)
# Long enough for the core to fill its window, and then to show that it overlooks no instruction.
_LONG_DELAY, _LONG_ODDS = 900, 0.02


class UnitModel:
    """Takes up to a few commands, and finishes them in order after a random time."""

    def __init__(self, wires: Wires, prefix: str, unit: Unit) -> None:
        self.wires, self.name, self.unit = wires, prefix, unit
        self.cmd, self.done = wires.sink(f"{prefix}_cmd"), wires.source(f"{prefix}_done")
        self.level = None if unit == Unit.REMOTE else wires.level(f"{prefix}_unit")
        self.steps: deque[Step] = deque()
        self.starved = False
        self.timing: tuple[int, int] | None = None
        """If set, it takes every command at once, for so many cycles and at least until that cycle."""
        wires.reset_hooks.append(self._reset)

    def begin(self, step: Step) -> None:
        self.steps.append(step)
        random = self.wires.random
        if self.timing:
            delay = max(self.timing[0], self.timing[1] - self.wires.cycle)
        else:
            delay = _LONG_DELAY if random.random() < _LONG_ODDS else random.choice(_DELAYS)
        self.done.send({"cause": step.cause}, delay)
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
        self.cmd.open = bool(self.timing) or len(self.steps) < random.choice((1, 2, 3, 8))
        if self.level:
            self.starved = bool(self.steps) and random.random() < 0.3
            self.level.set(starved=self.starved)


class CoreRig(ControlRig):
    """The models, and the scoreboard's picture of the run, which other checks and coverage read."""

    quiet_cycles = 2 * _LONG_DELAY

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
            UnitModel(wires, "remote", Unit.REMOTE),
        ]
        self.prefetch = wires.sink("prefetch")
        self.flush, self.flushed = wires.sink("flush_req"), wires.source("flush_resp")
        self.writeback = wires.level("writeback")
        wires.reset_hooks.append(lambda: self.writeback.set(error=0))
        self.open: list[Step] = []
        """The steps that have not finished, oldest first."""
        self.faults: list[tuple[Step, int]] = []
        """Each step that has been reported as faulting, with the cycle of the report."""
        self.flushing: str | None = None
        """The flush is `due` once HALT is done, and then `requested` and `done` (PORT-11)."""
        self.step_listeners: list[Callable[[Step], None]] = []
        """Each hears of a step when it starts, and when it finishes."""

    def prepare(self) -> None:
        self.l1.bad_lines = set(self.prediction.program.bad_reads)

    def deliver(self, packet: Packet) -> None:
        """A peer's request is served at once, and the core sees only its effect."""
        remote.serve(self.memory, packet)
        self.peers.owed.popleft()

    def reached(self) -> list[Step]:
        """The unfinished steps up to the instruction that the core is at."""
        retired = len(self.retired_at)
        return list(takewhile(lambda step: step.index <= retired, self.open))

    def window(self) -> list[Step]:
        """The tile instructions that have retired and not finished (TILE-8)."""
        retired = len(self.retired_at)
        return [step for step in self.reached() if step.index < retired and isinstance(step.event, Issue)]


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
