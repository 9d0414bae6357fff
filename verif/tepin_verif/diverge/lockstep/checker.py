"""One run of the RTL, checked at its units' pins against the instructions that fsim ran."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tepin_spec.config import ChipConfig
from tepin_spec.errors import ChipError
from tepin_spec.machine import RunResult, Trap

from ...native import RtlMachine
from ...native.taps import taps_of
from ...trace.follower import Finished, Follower, Stray, followed_channels, stations
from ...trace.instructions import Instruction
from ...trace.regions import addresses_of, covered

Kind = Literal["result", "command", "missing", "trap", "hang", "memory"]
_STORE = "store_req"
_SPARE_INSTRUCTIONS = 1000


class Written(NamedTuple):
    """The last value written to each of some ascending addresses, and the cycle of its request."""

    addresses: np.ndarray
    values: np.ndarray
    cycles: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Mismatch:
    """What the pins showed. `instruction` is the one at fault, or else the slice's oldest unfinished one."""

    kind: Kind
    slice: int
    cycle: int
    instruction: Instruction | None
    written: Written | None = None
    stray: Stray | None = None
    trap: Trap | None = None
    message: str = ""


class _Enough(Exception):
    """Every instruction that matters has finished."""


def written_by(requests: Sequence[np.ndarray]) -> Written:
    """The effect of write requests (PORT-5), all of one width."""
    records = np.concatenate(requests)
    offsets = np.arange(records["data"].shape[1])
    used = offsets < records["size"][:, None]
    addresses, values = (records["address"][:, None] + offsets)[used], records["data"][used]
    cycles = np.repeat(records["cycle"], used.sum(axis=1))
    order = np.lexsort((cycles, addresses))
    last = order[np.diff(addresses[order], append=-1) != 0]
    return Written(addresses[last], values[last], cycles[last])


def watch(rtl: RtlMachine) -> None:
    """Turns on the taps that a `Checker` reads. Call it once for a machine."""
    ports = (name for names in _write_ports(rtl.config).values() for name in names)
    rtl.harness.watch([*followed_channels(rtl.config), *ports, _STORE])


def check_retired(rtl: RtlMachine, retired: Sequence[int]) -> None:
    """Ends a run that loops where fsim did not, which the watchdog would take for progress."""
    for index, (actual, expected) in enumerate(zip(rtl.retired, retired, strict=True)):
        if actual > expected + _SPARE_INSTRUCTIONS:
            excess = f"slice {index} has run {actual:,} instructions, and fsim needed {expected:,}"
            raise ChipError(rtl.report(excess))


def _write_ports(config: ChipConfig) -> dict[str, list[str]]:
    taps = taps_of(config)
    return {each: [name for name in taps if name.startswith(f"{each}_write")] for each in stations(config)}


class Checker:
    """Finds the mismatch that is first in program order, though the units finish in another.

    `instructions` are each slice's, from where this run starts, and `retired` counts all that fsim ran.
    Layers from `end_depth` on are left unchecked, and the run is abandoned when it reaches them.
    """

    def __init__(
        self,
        rtl: RtlMachine,
        instructions: Sequence[Sequence[Instruction]],
        retired: Sequence[int],
        end_depth: int | None = None,
    ) -> None:
        self._rtl, self._retired, self._end_depth = rtl, retired, end_depth
        self._followers = [Follower(each, rtl.config) for each in instructions]
        self._ports = _write_ports(rtl.config)
        self._unclaimed: list[dict[str, list[np.ndarray]]] = [{} for _ in instructions]
        self._stores: list[list[np.ndarray]] = [[] for _ in instructions]
        self._lost: set[int] = set()
        self._first: Mismatch | None = None
        self._cycle = rtl.harness.cycle
        self._expected_traps: tuple[Trap, ...] = ()
        self.checked = 0

    def run(self, entry: int, argument: int, expected: RunResult) -> Mismatch | RunResult | None:
        """The first mismatch, or the RTL's result, or None if it stopped at `end_depth`."""
        self._expected_traps = expected.traps
        try:
            result = self._rtl.run(entry, argument, poll=self._poll)
        except _Enough:
            return self._first
        except ChipError as error:
            return self._first or self._at_oldest("hang", str(error))
        if self._first:
            return self._first
        # TRAP-4: the RTL may stop before every slice reaches its trap.
        unexpected = [trap for trap in result.traps if trap not in expected.traps]
        if trap := next(iter(unexpected if result.traps else expected.traps), None):
            who = "the RTL traps, and fsim does not" if unexpected else "fsim traps, and the RTL does not"
            oldest = self._followers[trap.slice].oldest
            return Mismatch(
                kind="trap", slice=trap.slice, cycle=self._cycle, instruction=oldest, trap=trap, message=who
            )
        if not result.traps and any(follower.oldest for follower in self._followers):
            return self._at_oldest("missing", "the RTL halted without running this instruction")
        return result

    def stored(self, slice_index: int, before: int) -> Written:
        """What the slice's scalar stores had written before a cycle."""
        return written_by([each[each["cycle"] < before] for each in self._stores[slice_index]])

    def _at_oldest(self, kind: Kind, message: str) -> Mismatch:
        unfinished = (oldest for follower in self._followers if (oldest := follower.oldest))
        oldest = min(
            unfinished, key=lambda each: _place(each, is_victim=each.start is not None), default=None
        )
        index = oldest.slice if oldest else 0
        return Mismatch(kind=kind, slice=index, cycle=self._cycle, instruction=oldest, message=message)

    def _poll(self) -> None:
        self._cycle = self._rtl.harness.cycle
        for index, records in enumerate(self._rtl.harness.drain()):
            self._take(index, records)
        unfinished = [oldest.order for follower in self._followers if (oldest := follower.oldest)]
        if self._first:
            blamed = self._first.instruction
            if blamed is None or all(order >= blamed.order for order in unfinished):
                raise _Enough
        if self._end_depth is not None and all(order.depth >= self._end_depth for order in unfinished):
            raise _Enough
        check_retired(self._rtl, self._retired)

    def _take(self, index: int, records: Mapping[str, np.ndarray]) -> None:
        # Copies, since a view would keep the whole poll's records alive.
        if len(records[_STORE]) or not self._stores[index]:
            self._stores[index].append(records[_STORE].copy())
        for station, ports in self._ports.items():
            pool = self._unclaimed[index].setdefault(station, [])
            pool += [records[port].copy() for port in ports if len(records[port]) or not pool]
        for event in self._followers[index].follow(records):
            if isinstance(event, Finished):
                self._check(index, event)
            elif index not in self._lost and not self._expected_traps:
                # After one wrong command, the slice's others say nothing of where the fault lies.
                self._lost.add(index)
                blamed = event.nearest or self._followers[index].oldest
                self._note(
                    Mismatch(kind="command", slice=index, cycle=event.cycle, instruction=blamed, stray=event)
                )

    def _check(self, index: int, event: Finished) -> None:
        requests = np.concatenate(self._unclaimed[index][event.station])
        # Commands in flight together write different bytes (PORT-7), so an address tells whose it is.
        later = requests["cycle"] > event.cycle
        for other in event.later:
            later |= (requests["cycle"] >= other.start) & covered(other.writes, requests["address"])
        self._unclaimed[index][event.station] = [requests[later]]
        if event.instruction is None or event.cause or not self._matters(event.instruction):
            return
        self.checked += 1
        own = requests[~later]
        if event.station == "remote":  # its port also carries the puts that it serves (GEN-11)
            own = own[
                (own["cycle"] >= event.instruction.start) & covered(event.instruction.writes, own["address"])
            ]
        written = written_by([own])
        if zlib.crc32(written.values.data) != event.instruction.checksum or not np.array_equal(
            written.addresses, addresses_of(event.instruction.writes)
        ):
            self._note(
                Mismatch(
                    kind="result",
                    slice=index,
                    cycle=event.cycle,
                    instruction=event.instruction,
                    written=written,
                )
            )

    def _matters(self, instruction: Instruction | None) -> bool:
        return instruction is None or self._end_depth is None or instruction.order.depth < self._end_depth

    def _note(self, mismatch: Mismatch) -> None:
        if self._matters(mismatch.instruction) and (not self._first or _rank(mismatch) < _rank(self._first)):
            self._first = mismatch


def _rank(mismatch: Mismatch) -> tuple[int, ...]:
    return _place(mismatch.instruction, is_victim=mismatch.kind == "result") if mismatch.instruction else ()


def _place(instruction: Instruction, *, is_victim: bool) -> tuple[int, ...]:
    """Program order, except that in a collective a member that fails to join precedes those that suffer."""
    order = instruction.order
    return (*order[:3], order.is_collective and is_victim, *order[3:])
