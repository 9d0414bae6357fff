"""The whole chip: slices that run in turn, and meet in the network (NET-4, NET-5, TRAP-4)."""

from collections.abc import Iterator

from tepin_spec.config import ChipConfig
from tepin_spec.isa import Unit
from tepin_spec.machine import RunResult, Trap

from . import endpoint, network
from .collective import Message
from .command import Command
from .core import Event, Fault, Halt, Issue
from .memory import Memory
from .slice import Slice


class Chip:
    """A `tepin_spec.machine.Machine` for short programs that end and do nothing undefined.

    Like `fsim`, it reports every slice that can reach a trap.
    """

    def __init__(self, config: ChipConfig) -> None:
        self.config = config
        self.memories = [Memory(config.hbm_bytes) for _ in range(config.slices)]
        self.slices = [Slice(config, memory, index) for index, memory in enumerate(self.memories)]

    def write(self, slice_index: int, address: int, data: bytes | memoryview) -> None:
        self.memories[slice_index].write(address, bytes(data))

    def read(self, slice_index: int, address: int, size: int) -> bytes:
        return self.memories[slice_index].read(address, size)

    def run(self, entry: int, argument: int = 0) -> RunResult:
        runs = [each.run(entry, argument) for each in self.slices]
        stops = [_next_stop(run) for run in runs]
        ups = [self._send(index, stop) for index, stop in enumerate(stops)]
        while answered := network.answers(self.config, ups):
            for index, down in answered.items():
                stop, ups[index] = stops[index], None
                if cause := endpoint.receive(self.config, self.memories[index], _command(stop), down):
                    stops[index] = Fault(stop.pc, cause)
                elif not isinstance(stop, Halt):
                    stops[index] = _next_stop(runs[index])
                    ups[index] = self._send(index, stops[index])
        traps = (
            Trap(index, stop.cause, stop.pc) for index, stop in enumerate(stops) if isinstance(stop, Fault)
        )
        return RunResult(traps=tuple(traps))

    def close(self) -> None:
        """The model holds nothing to release."""

    def _send(self, index: int, stop: Event) -> Message | None:
        if isinstance(stop, Fault):
            return None
        return endpoint.send(self.config, index, self.memories[index], _command(stop))


def _next_stop(run: Iterator[Event]) -> Event:
    """Runs a slice as far as it can go alone."""
    return next(
        event
        for event in run
        if isinstance(event, Halt | Fault)
        or (isinstance(event, Issue) and event.command.unit == Unit.COLLECTIVE)
    )


def _command(stop: Event) -> Command:
    return stop.command if isinstance(stop, Issue) else endpoint.halt_command()
