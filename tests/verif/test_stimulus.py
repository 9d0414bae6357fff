"""The stimulus is legal on every chip, and reaches what it claims to."""

from collections import Counter
from dataclasses import replace
from itertools import permutations
from random import Random

import pytest

from tepin_fsim import Simulator
from tepin_refmodel import checks, tensor, vector
from tepin_refmodel.command import Command
from tepin_refmodel.core import Issue
from tepin_spec.config import PRESETS
from tepin_spec.errors import ChipError
from tepin_spec.isa import SCALAR_INSTRUCTIONS, TensorOp, Unit, VectorOp, decode
from tepin_spec.machine import Cause
from tepin_verif.benches.kit import shrink
from tepin_verif.benches.kit.memory import SparseMemory
from tepin_verif.benches.kit.prediction import predict
from tepin_verif.benches.stimulus import overlaps, programs
from tepin_verif.benches.stimulus.assembly import random_base
from tepin_verif.benches.stimulus.exchanges import Exchanges
from tepin_verif.benches.stimulus.placement import Arena, Pool, filled
from tepin_verif.benches.stimulus.remote_traps import RemoteTraps
from tepin_verif.benches.stimulus.scalar import corner_program, scalar_program
from tepin_verif.benches.stimulus.seats import Seat
from tepin_verif.benches.stimulus.traps import TrapPrograms
from tepin_verif.benches.stimulus.values import Flavour

TINY = PRESETS["tiny"]
CHIPS = {
    "tiny": TINY,
    "odd": replace(TINY, groups=2, slices_per_group=3, e5m2=True, hbm_mib=4096),
    "least": replace(TINY, slices_per_group=1, hbm_mib=1, l1_kib=8, link_bytes_per_cycle=8, prefetch=False),
    "wide": PRESETS["wide"],
    "slice": PRESETS["slice"],
}


def run(config, program):
    memory = SparseMemory()
    memory.load(program.image)
    return predict(Random(0), config, program, memory, program.seat or Seat(config.slices - 1))


def test_regions_agree_with_the_reference_model():
    config, random = CHIPS["odd"], Random(1)
    ops = [programs.random_op(Pool(random, 0), config) for _ in range(600)]
    assert {op.name for op in ops} == {op.name.lower().replace("_", ".") for op in (*TensorOp, *VectorOp)}
    for op in ops:
        command = Command.from_fields(op.unit, op.command(random))
        assert checks.check(config, command) == Cause.NONE
        for ours, theirs in ((op.reads, checks.reads), (op.writes, checks.writes)):
            runs = (run for region in theirs(config, command) for run in region.runs())
            assert ours == {byte for address, size in runs for byte in range(address, address + size)}


@pytest.mark.parametrize("config", CHIPS.values(), ids=CHIPS)
def test_programs_halt_and_write_only_in_their_extent(config):
    random = Random(2)
    base = random_base(random, config)
    for program in (
        scalar_program(random, base, 200),
        corner_program(random, base),
        programs.tile_program(random, config, base, 40, programs.random_headers(random, config, 8)),
        programs.collective_program(random, 0x1000, programs.every_collective(random, config, 3)),
        programs.large_program(random, config),
        overlaps.overlap_program(random, config, 40, programs.moving_headers(random, config, 6)),
        programs.fresh_state_program(config),
    ):
        prediction = run(config, program)
        written = set().union(*(step.writes for step in prediction.steps))
        assert prediction.cause == Cause.NONE and written
        assert not written.difference(*(range(address, address + size) for address, size in program.extent))


@pytest.mark.parametrize("config", CHIPS.values(), ids=CHIPS)
def test_trap_programs_reach_every_cause(config):
    traps = TrapPrograms(Random(3), config, 0x1000)
    every = (*traps.in_the_core(), *traps.near_misses(5), *traps.bus_errors(), *traps.mismatches())
    assert {run(config, program).cause for program in (*every, traps.harmless_errors())} == set(Cause) - {
        Cause.LINK_CORRUPT,
        Cause.LINK_LOST,
    }


@pytest.mark.parametrize("config", CHIPS.values(), ids=CHIPS)
def test_remote_trap_programs_end_as_written(config):
    traps = RemoteTraps(Random(3), config, 0x1000, config.slices - 1)
    every = (traps.allowed(), *traps.refused(), *traps.failures(), *traps.endless_waits())
    causes = {run(config, program).cause.name for program in every}
    assert causes == {"NONE", "BAD_OPERAND", "MISALIGNED", "BAD_ADDRESS", "BUS_ERROR", "COLLECTIVE_MISMATCH"}


def traps_on_fsim(config, slices):
    with Simulator(config, mode="rtl", threads=1) as fsim:
        for index, program in enumerate(slices):
            for address, data in program.image:
                fsim.write(index, address, data)
        return fsim.run(slices[0].entry).traps


@pytest.mark.parametrize("chip", ["tiny", "odd", "least"])
def test_any_selection_of_exchanges_is_free_of_races_and_deadlocks(chip):
    config, random = CHIPS[chip], Random(8)
    whole = Exchanges(random, config).at_random(15).finish("exchanges")
    keys = shrink.keys_of(whole)
    for count in (len(keys), *(random.randrange(len(keys)) for _ in range(5))):
        assert traps_on_fsim(config, shrink.with_only(whole, random.sample(keys, count))) == ()


def test_floods_on_several_groups_are_free_of_races():
    config = CHIPS["odd"]
    flood = Exchanges(Random(9), config).flood(list(permutations(range(config.slices), 2)), 256)
    assert traps_on_fsim(config, flood.finish("a flood")) == ()
    assert traps_on_fsim(config, Exchanges(Random(9), config).crowd(1, 4, 1024)) == ()


def test_exchanges_race_without_their_waits(monkeypatch):
    monkeypatch.setattr("tepin_verif.benches.stimulus.exchanges.wait", lambda *_: None)
    with pytest.raises(ChipError, match="GEN-7"):
        traps_on_fsim(TINY, Exchanges(Random(8), TINY).at_random(5).finish("exchanges"))


def test_a_program_that_ends_otherwise_than_written_is_refused():
    with pytest.raises(AssertionError, match="written to end with BREAKPOINT"):
        run(TINY, replace(programs.fresh_state_program(TINY), trap=Cause.BREAKPOINT))


def test_a_scalar_program_holds_every_risc_v_instruction():
    _, code = scalar_program(Random(4), 0x1000, 2000).image[0]
    words = (decode(int.from_bytes(code[at : at + 4], "little")) for at in range(0, len(code), 4))
    # `wait` needs a peer, so it is in the programs that have one.
    assert {word[0].name for word in words if word} == {each.name for each in SCALAR_INSTRUCTIONS} - {"wait"}


def test_a_tile_program_is_dense_in_each_hazard():
    steps = run(TINY, programs.tile_program(Random(5), TINY, 0x1000, 100)).steps
    tiles = [
        step for step in steps if isinstance(step.event, Issue) and step.event.command.unit != Unit.COLLECTIVE
    ]
    for earlier, later in (("writes", "reads"), ("reads", "writes"), ("writes", "writes")):
        hazards = sum(
            any(getattr(older, earlier) & getattr(step, later) for older in tiles[max(0, at - 4) : at])
            for at, step in enumerate(tiles)
        )
        assert hazards > len(tiles) // 4


def test_pairs_meet_by_one_byte_in_each_hazard_and_with_each_kind_of_stride():
    seen = Counter()
    for older, younger in overlaps.pairs(Arena(Random(6), 0), TINY, 1500):
        assert older.op.is_defined() and younger.op.is_defined()
        first, second = older.region, younger.region
        interleaved = first.starts[0] < second.starts[-1] and second.starts[0] < first.starts[-1]
        if interleaved and min(first.rows, second.rows) > 1:
            shared = set(first) & set(second)
            by_a_byte = shared and not any(byte + 1 in shared for byte in shared)
            overlap = "a byte" if by_a_byte else "more" if shared else "none"
            seen[
                older.slot == "d", younger.slot == "d", overlap, min(2, abs(first.stride - second.stride))
            ] += 1
    for hazard in ((True, False), (False, True), (True, True)):
        assert all(seen[*hazard, overlap, gap] for overlap in ("none", "a byte", "more") for gap in (0, 1, 2))


def test_overtaking_changes_the_memory_of_most_pairs_with_a_hazard():
    random, changed = Random(7), []
    for pair in overlaps.pairs(Arena(random, 0), TINY, 150):
        ops, ours = [side.op for side in pair], SparseMemory()
        for op in reversed(ops):
            ours.load(filled(random, op, Flavour.ORDINARY).image)
        theirs = ours.copy()
        for memory, order in ((ours, ops), (theirs, ops[::-1])):
            for op in order:
                unit = tensor if op.unit == Unit.TENSOR else vector
                unit.execute(memory, Command.from_fields(op.unit, op.command(random)))
        if ops[0].conflicts_with(ops[1]):
            changed.append(ours.pages != theirs.pages)
        else:
            assert ours.pages == theirs.pages
    assert len(changed) > 75 and sum(changed) > 0.7 * len(changed)
