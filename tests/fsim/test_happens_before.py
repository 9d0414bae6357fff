"""The race check against GEN-6 and GEN-7 stated by brute force: sets of bytes, and sets of predecessors."""

import copy
import random
from collections import Counter
from typing import NamedTuple

import pytest

from tepin_fsim import logs
from tepin_spec.errors import ChipError
from tepin_spec.isa import Scope

DATA, FLAGS, FAREWELLS = 0x10000, 0x20000, 0x30000
SLICES, CHIP_SIZE = 4, 2


class Event(NamedTuple):
    owner: int
    memory: int
    touched: frozenset
    kind: str
    before: frozenset  # the numbers of all the events that happen before it
    value: int | None


def runs(address, stride, rows, size):
    return frozenset(address + row * stride + byte for row in range(rows) for byte in range(size))


def peer_of(index):
    return index // CHIP_SIZE * 256 + index % CHIP_SIZE


class Execution:
    """Programs, grown an instruction at a time in an order in which they can run."""

    def __init__(self, code):
        self.programs = [code() for _ in range(SLICES)]
        self.pasts = [frozenset()] * SLICES
        self.events, self.racy = [], False

    def branch(self):
        other = copy.copy(self)
        other.pasts, other.events = list(self.pasts), list(self.events)
        other.programs = [copy.copy(program) for program in self.programs]
        for program in other.programs:
            program.words = list(program.words)
        return other

    def access(self, owner, memory, touched, kind, value=None):
        event = Event(owner, memory, touched, kind, self.pasts[owner], value)
        for number, other in enumerate(self.events):
            kinds = {kind, other.kind}
            if other.memory == memory and other.touched & touched and number not in event.before:
                self.racy |= not kinds <= {"read", "wait"} and kinds != {"wait", "raising flag"}
        self.pasts[owner] |= {len(self.events)}
        self.events.append(event)

    def writes_to(self, memory, address):
        """Those that no write before the slice's next instruction has overwritten, from the initial zero."""
        writes = [(None, 0)]
        for number, event in enumerate(self.events):
            if event.memory == memory and address in event.touched and event.value is not None:
                writes = [*([] if number in self.pasts[memory] else writes), (number, event.value)]
        return writes

    def flag(self, owner, peer, address, value):
        kind = "raising flag" if value >= self.writes_to(peer, address)[-1][1] else "lowering flag"
        self.access(owner, peer, runs(address, 0, 1, 4), kind, value)

    def wait(self, owner, address, least):
        number = next(number for number, value in self.writes_to(owner, address) if value >= least)
        self.access(owner, owner, runs(address, 0, 1, 4), "wait")
        if number is not None and self.events[number].kind.endswith("flag"):
            self.pasts[owner] |= self.events[number].before | {number}
        self.programs[owner].wait(address, least)

    def step(self, rng):
        """Adds a random instruction, or a barrier to both slices of a chip."""
        owner, peer = rng.sample(range(SLICES), 2)
        program, word, value = self.programs[owner], FLAGS + 4 * rng.randrange(2), rng.randrange(4)
        name = rng.choice(
            ["lh", "sb", "sw", "vmov", "put", "get", "barrier", *["put.flag", "wait", "wait"] * 2]
        )
        m, n, address = rng.randrange(4), rng.randrange(1, 4), DATA + 2 * rng.randrange(8)
        if name == "lh":
            program.load(address, name)
            self.access(owner, owner, runs(address, 0, 1, 2), "read")
        elif name == "sb":
            program.store(address + 1, name=name)
            self.access(owner, owner, runs(address + 1, 0, 1, 1), "write")
        elif name == "sw":
            program.store(word, value)
            self.access(owner, owner, runs(word, 0, 1, 4), "write", value)
        elif name == "vmov":
            program.slot("a", address, 6, "bf16").slot("d", address + 2, 6, "bf16").tile(name, m, 1)
            self.access(owner, owner, runs(address, 6, m, 2), "read")
            self.access(owner, owner, runs(address + 2, 6, m, 2), "write")
        elif name == "wait":
            self.wait(owner, word, min(value, max(held for _, held in self.writes_to(owner, word))))
        elif name == "barrier":
            members = [owner, owner ^ 1]
            past = self.pasts[owner] | self.pasts[owner ^ 1]
            for member in members:
                self.programs[member].op(name, scope=Scope.CHIP)
                self.pasts[member] = past
        else:
            source, target = (address + 1, rng.randrange(6)), (DATA + rng.randrange(16), rng.randrange(n, 8))
            program.remote(name, peer_of(peer), source, target, m, n, (word, value))
            self.access(owner, peer if name == "get" else owner, runs(*source, m, n), "read")
            self.access(owner, owner if name == "get" else peer, runs(*target, m, n), "write")
            if name == "put.flag":
                self.flag(owner, peer, word, value)

    def halt(self, rng):
        """Nearly every slice first tells the other chip that it is done."""
        for owner in range(SLICES):
            if rng.random() < 0.95:
                peer, word = owner ^ rng.choice([2, 3]), FAREWELLS + 4 * owner
                self.programs[owner].flag(peer_of(peer), word, 1)
                self.flag(owner, peer, word, 1)
                self.wait(peer, word, 1)
        for number, event in enumerate(self.events):
            if event.touched and event.owner // CHIP_SIZE != event.memory // CHIP_SIZE:
                self.racy |= number not in self.pasts[event.memory] | self.pasts[event.memory ^ 1]


def random_execution(code, seed):
    """At most one instruction races, so that no race hides another that fsim would miss."""
    rng, execution = random.Random(seed), Execution(code)
    for _ in range(70):
        longer = execution.branch()
        longer.racy = False
        longer.step(rng)
        if not longer.racy or (not execution.racy and rng.random() < 0.04):
            longer.racy |= execution.racy
            execution = longer
    execution.halt(rng)
    return execution


@pytest.mark.parametrize(
    ("seeds", "capacity", "threads"),
    [
        (range(100), logs.FIRST_CAPACITY, 2),
        (range(100, 200), 1, 1),
        pytest.param(range(200, 1000), 1, 2, marks=pytest.mark.regress),
    ],
)
def test_fsim_refuses_exactly_the_racy_programs(make_bench, code, monkeypatch, seeds, capacity, threads):
    monkeypatch.setattr(logs, "FIRST_CAPACITY", capacity)
    verdicts = Counter()
    for seed in seeds:
        execution = random_execution(code, seed)
        bench = make_bench(chips=2, slices_per_group=CHIP_SIZE, threads=threads)
        try:
            verdict = bench.run(*execution.programs) or "clean"
        except ChipError as error:
            verdict = str(error)
        assert verdict[:5] == ("race " if execution.racy else "clean"), (seed, verdict)
        verdicts[execution.racy] += 1
    assert min(verdicts[True], verdicts[False]) > len(seeds) // 4
