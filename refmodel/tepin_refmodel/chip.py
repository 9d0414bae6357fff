"""Whole chips: slices that run in turn, and meet in the networks (NET-4, NET-5, GEN-4, GEN-8, TRAP-4)."""

from collections.abc import Iterator

from tepin_spec.config import ChipConfig
from tepin_spec.errors import ChipError
from tepin_spec.isa import Unit
from tepin_spec.machine import RunResult, Trap

from . import endpoint, network, remote
from .collective import Message
from .command import Command
from .core import Event, Fault, Halt, Issue, Wait
from .memory import Memory
from .slice import Slice


class Chip:
    """A `tepin_spec.machine.Machine` of `chips` chips, for short programs that do nothing undefined.

    Like `fsim`, it reports every slice that can reach a trap. It does not look for races (GEN-7).
    """

    def __init__(self, config: ChipConfig, chips: int = 1) -> None:
        self.config = config
        self.chips = chips
        self.memories = [Memory(config.hbm_bytes) for _ in range(chips * config.slices)]
        self.slices = [
            Slice(config, memory, index % config.slices, index // config.slices, chips)
            for index, memory in enumerate(self.memories)
        ]
        self._runs: list[Iterator[Event]] = []
        self._stops: list[Event] = []
        self._halted: set[int] = set()

    def write(self, slice_index: int, address: int, data: bytes | memoryview) -> None:
        self.memories[slice_index].write(address, bytes(data))

    def read(self, slice_index: int, address: int, size: int) -> bytes:
        return self.memories[slice_index].read(address, size)

    def run(self, entry: int, argument: int = 0) -> RunResult:
        self._runs = [each.run(entry, argument) for each in self.slices]
        self._halted = set()
        self._stops = [self._next_stop(index) for index in range(len(self.slices))]
        while self._retry_waits() or any(self._answer_collectives(chip) for chip in range(self.chips)):
            pass
        stops = list(enumerate(self._stops))
        traps = tuple(Trap(index, stop.cause, stop.pc) for index, stop in stops if isinstance(stop, Fault))
        stuck = [f"slice {index} at pc {stop.pc:#010x}" for index, stop in stops if index not in self._halted]
        if stuck and not traps:  # GEN-8
            raise ChipError(f"the program is deadlocked: {', '.join(stuck)}")
        return RunResult(traps=traps)

    def close(self) -> None:
        """The model holds nothing to release."""

    def _next_stop(self, index: int) -> Event:
        """Runs a slice as far as it can go alone. A remote instruction finishes at once (GEN-4)."""
        while not _needs_others(event := next(self._runs[index])):
            if isinstance(event, Issue) and event.command.unit == Unit.REMOTE:
                chip, place = remote.peer(event.command)
                peer = self.memories[chip * self.config.slices + place]
                if cause := remote.execute(self.config, self.memories[index], peer, event.command):
                    return Fault(event.pc, cause)
        return event

    def _retry_waits(self) -> bool:
        """GEN-3: lets each slice at a `wait` read its word again, and says whether any went on."""
        moved = False
        for index, stop in enumerate(self._stops):
            if isinstance(stop, Wait):
                core = self.slices[index].core
                retired = core.retired
                self._stops[index] = self._next_stop(index)
                moved |= core.retired > retired
        return moved

    def _answer_collectives(self, chip: int) -> bool:
        """NET-4: ends each collective of a chip that can end, and says whether any did."""
        first = chip * self.config.slices
        answered = network.answers(
            self.config, [self._send(first + place) for place in range(self.config.slices)]
        )
        for place, down in answered.items():
            index = first + place
            stop = self._stops[index]
            if cause := endpoint.receive(self.config, self.memories[index], _command(stop), down):
                self._stops[index] = Fault(stop.pc, cause)
            elif isinstance(stop, Halt):
                self._halted.add(index)
            else:
                self._stops[index] = self._next_stop(index)
        return bool(answered)

    def _send(self, index: int) -> Message | None:
        stop = self._stops[index]
        if isinstance(stop, Fault | Wait) or index in self._halted:
            return None
        return endpoint.send(self.config, index % self.config.slices, self.memories[index], _command(stop))


def _needs_others(event: Event) -> bool:
    """Whether a slice can go no further by itself."""
    if isinstance(event, Issue):
        return event.command.unit == Unit.COLLECTIVE
    if isinstance(event, Wait):
        return not event.satisfied
    return isinstance(event, Halt | Fault)


def _command(stop: Event) -> Command:
    return stop.command if isinstance(stop, Issue) else endpoint.halt_command()
