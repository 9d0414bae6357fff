"""A slice: a core with its tensor and vector units, all in program order (MEM-2)."""

from collections.abc import Iterator

from tepin_spec.config import ChipConfig
from tepin_spec.isa import Unit
from tepin_spec.machine import Cause

from . import tensor, vector
from .core import Core, Event, Fault, Halt, Issue
from .memory import BusError, Storage

_UNITS = {Unit.TENSOR: tensor.execute, Unit.VECTOR: vector.execute}


class Slice:
    def __init__(
        self, config: ChipConfig, memory: Storage, slice_index: int = 0, chip: int = 0, chips: int = 1
    ) -> None:
        self.memory = memory
        self.core = Core(config, memory, slice_index, chip, chips)

    def run(self, entry: int, argument: int = 0) -> Iterator[Event]:
        """Yields each event of a run, of which the last is a `Halt` or a `Fault`.

        A tensor or vector command has taken effect when it is yielded. A collective or remote one has not:
        the caller runs it before asking for the next event. A `Wait` that is not satisfied comes again and
        again, until the caller has raised its word.
        """
        self.core.start(entry, argument)
        event = None
        while not isinstance(event, Halt | Fault):
            event = self._step()
            if event is not None:
                yield event

    def _step(self) -> Event | None:
        event = self.core.step()
        if isinstance(event, Issue) and event.command.unit in _UNITS:
            try:
                _UNITS[event.command.unit](self.memory, event.command)
            except BusError:
                return Fault(event.pc, Cause.BUS_ERROR)  # MEM-7
        return event
