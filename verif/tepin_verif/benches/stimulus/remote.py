"""Work for a remote unit: copies of its own, and those of other slices that it serves (GEN-1, GEN-2)."""

from dataclasses import dataclass, replace
from random import Random

from tepin_refmodel import remote
from tepin_refmodel.command import Command, Operand
from tepin_refmodel.memory import Region
from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.isa import RemoteOp, Unit
from tepin_spec.ports import COMMAND_FIELDS

from .packets import Place
from .placement import Arena, Placer, Scatter
from .seats import k_of

_GLIMPSE = 128


@dataclass(frozen=True)
class Copy:
    """A command, and the lines whose accesses fail at each of its ends (MEM-7)."""

    command: Command
    bad_lines: frozenset[int] = frozenset()
    peer_bad_lines: frozenset[int] = frozenset()
    cut_short: bool = False
    """Whether a reset ends it within its first hundred packets, so that the rest need no reference."""

    @property
    def foreseen(self) -> Command:
        """As much of the command as can happen."""
        whole = self.command
        if not self.cut_short:
            return whole
        return replace(whole, m=min(whole.m, _GLIMPSE), n=min(whole.n, _GLIMPSE * LINE_BYTES))

    @property
    def lines(self) -> set[int]:
        """The lines that it touches in its own slice."""
        return lines_of(remote.local_region(self.foreseen))

    @property
    def peer_lines(self) -> set[int]:
        return lines_of(remote.peer_region(self.foreseen)) | lines_of(remote.flag_region(self.command))

    def fields(self) -> dict[str, int]:
        """Its command on the pins (PORT-7)."""
        command = self.command
        slots = {
            f"{slot}_{part}": value for slot in "dac" for part, value in vars(getattr(command, slot)).items()
        }
        return {name: (vars(command) | slots)[name] for name, _ in COMMAND_FIELDS["remote"]}


@dataclass(frozen=True)
class Visits:
    """Copies that other slices make at once, each with this slice as its peer."""

    copies: dict[Place, Copy]


def name_of(command: Command) -> str:
    slots = "dac" if command.op == RemoteOp.PUT_FLAG else "da"
    chip, index = remote.peer(command)
    words = [f"{RemoteOp(command.op).name.lower().replace('_', '.')} M={command.m} N={command.n}"]
    words += (f"{slot}={getattr(command, slot).address:#x}+{getattr(command, slot).stride}" for slot in slots)
    return f"{' '.join(words)} peer={chip}.{index}"


def lines_of(region: Region) -> set[int]:
    return {address // LINE_BYTES for address in region.lines(1 << 32)}


def any_copy(random: Random, config: ChipConfig, op: RemoteOp, peer: Place, m: int, n: int) -> Copy:
    """Each operand lies anywhere, with any stride. What the command does not use holds noise."""
    while True:
        d, a, c = (Operand(random.getrandbits(32), random.getrandbits(32)) for _ in "dac")
        if m and n:
            d, a = (
                Operand(*_placer(random, config, m * n).place(None, m, n, source=s)) for s in (False, True)
            )
        if op == RemoteOp.PUT_FLAG:
            last = config.hbm_bytes - remote.FLAG_BYTES
            address = last if random.random() < 0.1 else random.randrange(0, last, remote.FLAG_BYTES)
            c = replace(c, address=address)
        command = Command(Unit.REMOTE, op, m, n, k_of(peer), d, a, c=c)
        if lines_of(remote.flag_region(command)).isdisjoint(lines_of(remote.peer_region(command))):
            return Copy(command)


def with_bus_error(random: Random, copy: Copy) -> Copy:
    """Makes one line fail: the first, the last or any of one of its regions."""
    regions = (remote.local_region, remote.peer_region, remote.flag_region)
    if not (touched := [region for region in regions if not region(copy.command).empty]):
        return copy
    region = random.choice(touched)
    lines = sorted(lines_of(region(copy.command)))
    bad = frozenset({random.choice((lines[0], lines[-1], random.choice(lines)))})
    return (
        replace(copy, bad_lines=bad) if region is remote.local_region else replace(copy, peer_bad_lines=bad)
    )


def _placer(random: Random, config: ChipConfig, size: int) -> Placer:
    return (
        Arena.anywhere(random, config) if size < 4096 and random.random() < 0.4 else Scatter(random, config)
    )
