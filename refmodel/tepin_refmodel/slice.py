"""A slice: a core with its tensor and vector units, all in program order (MEM-2)."""

from collections.abc import Iterator

from tepin_spec.isa import Unit
from tepin_spec.machine import Cause

from . import tensor, vector
from .core import Core, Event, Fault, Issue
from .memory import BusError

_UNITS = {Unit.TENSOR: tensor.execute, Unit.VECTOR: vector.execute}


def run_slice(core: Core, entry: int, argument: int = 0) -> Iterator[Event]:
    """As `Core.run`, but a tensor or vector command has taken effect when it is yielded.

    A collective or remote one has not: the caller runs it before asking for the next event.
    """
    for event in core.run(entry, argument):
        if isinstance(event, Issue) and event.command.unit in _UNITS:
            try:
                _UNITS[event.command.unit](core.memory, event.command)
            except BusError:
                yield Fault(event.pc, Cause.BUS_ERROR)  # MEM-7
                return
        yield event
