"""Follows one slice of the RTL through fsim's instructions, from the `cmd` and `done` pins of its core."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tepin_spec.config import ChipConfig

from .instructions import Instruction


def stations(config: ChipConfig) -> list[str]:
    """A slice's units, by the prefix of their pins."""
    return [*(f"tensor{unit}" for unit in range(config.built_tensor_units)), "vector", "endpoint", "remote"]


def followed_channels(config: ChipConfig) -> list[str]:
    return [f"{station}_{channel}" for station in stations(config) for channel in ("cmd", "done")]


@dataclass(frozen=True)
class Finished:
    """A unit pulsed `done`. `instruction` is None for a stray command; `later` are still on that unit."""

    instruction: Instruction | None
    station: str
    cycle: int
    cause: int
    later: tuple[Instruction, ...]


@dataclass(frozen=True)
class Stray:
    """A command that no waiting instruction accounts for. `nearest` is the one most like it."""

    station: str
    cycle: int
    command: Mapping[str, int]
    nearest: Instruction | None


class Follower:
    """Gives each command to the oldest waiting instruction that equals it.

    Equal commands write the same bytes, so their hazard keeps them in program order (TILE-8).
    """

    def __init__(self, instructions: Sequence[Instruction], config: ChipConfig) -> None:
        self._unfinished = deque(instruction for instruction in instructions if instruction.fields)
        self._upcoming = iter(tuple(self._unfinished))
        # The spare places keep an instruction that the RTL drops from hiding the ones behind it.
        self._waiting = list(islice(self._upcoming, 2 * config.issue_window + 2))
        self._in_flight: dict[str, deque[Instruction | None]] = {name: deque() for name in stations(config)}

    @property
    def oldest(self) -> Instruction | None:
        """The first instruction that has not finished."""
        while self._unfinished and self._unfinished[0].end is not None:
            self._unfinished.popleft()
        return self._unfinished[0] if self._unfinished else None

    def follow(self, records: Mapping[str, np.ndarray]) -> Iterator[Finished | Stray]:
        events = [
            (record[0], channel == "cmd", station, record)
            for station in self._in_flight
            for channel in ("cmd", "done")
            for record in records[f"{station}_{channel}"].tolist()
        ]
        for cycle, is_command, station, record in sorted(events):
            if not is_command:
                yield self._finish(station, cycle, cause=record[1])
                continue
            command = dict(zip(records[f"{station}_cmd"].dtype.names or (), record, strict=True))
            if stray := self._start(station, cycle, command):
                yield stray

    def _start(self, station: str, cycle: int, command: Mapping[str, int]) -> Stray | None:
        def differences(instruction: Instruction) -> int:
            return sum(command[name] != value for name, value in instruction.command.items())

        candidates = [each for each in self._waiting if station.startswith(each.unit)]
        instruction = next((each for each in candidates if not differences(each)), None)
        self._in_flight[station].append(instruction)
        if instruction is None:
            nearest = min(candidates, key=lambda each: differences(each) / len(each.fields), default=None)
            return Stray(station, cycle, command, nearest)
        instruction.station, instruction.start = station, cycle
        self._waiting.remove(instruction)
        self._waiting.extend(islice(self._upcoming, 1))
        return None

    def _finish(self, station: str, cycle: int, cause: int) -> Finished:
        queue = self._in_flight[station]
        instruction = queue.popleft() if queue else None
        if instruction:
            instruction.end = cycle
        return Finished(instruction, station, cycle, cause, tuple(filter(None, queue)))
