"""A failing program shrinks to the steps that matter, in a file that `tepin exec` takes."""

import asyncio
import re
from pathlib import Path
from random import Random

import pytest

import tepin
from tepin_compiler import load_executable
from tepin_refmodel import checks
from tepin_refmodel.core import Issue
from tepin_spec.config import PRESETS
from tepin_verif.benches import run_bench
from tepin_verif.benches.kit.base import Mismatch
from tepin_verif.benches.kit.memory import SparseMemory
from tepin_verif.benches.kit.prediction import predict
from tepin_verif.benches.kit.shrink import assembly_text, kind_of, minimise
from tepin_verif.benches.stimulus.overlaps import overlap_program
from tepin_verif.benches.stimulus.programs import random_headers, tile_program
from tepin_verif.benches.stimulus.scalar import scalar_program
from tepin_verif.benches.stimulus.seats import Seat

TINY = PRESETS["tiny"]
PROGRAMS = {
    "scalar": lambda random: scalar_program(random, 0x1000, 300),
    "tile": lambda random: tile_program(random, TINY, 0x1000, 40, random_headers(random, TINY, 5)),
    "overlap": lambda random: overlap_program(random, TINY, 12),
}


def commands(program):
    """The used fields of each command, after the reference has run the program to its halt."""
    memory = SparseMemory()
    memory.load(program.image)
    steps = predict(Random(0), TINY, program, memory, Seat()).steps
    return [checks.used_fields(TINY, step.command) for step in steps if isinstance(step.event, Issue)]


def shrunk(result):
    before, after, files = re.search(r"from (\d+) steps to (\d+): (.*)", result.failures[0].message).groups()
    return int(before), int(after), [Path(file) for file in files.split(", ")]


@pytest.mark.parametrize("kind", PROGRAMS)
def test_any_of_a_programs_steps_do_what_they_did_among_the_others(kind):
    random = Random(1)
    program = PROGRAMS[kind](random)
    assert program.with_only(program.pieces).image == program.image
    whole = iter(commands(program))
    half = program.with_only(piece for piece in program.pieces if piece.fixed or random.random() < 0.5)
    assert len(half.image[0][1]) < len(program.image[0][1])
    assert all(command in whole for command in commands(half))


@pytest.mark.parametrize("kind", PROGRAMS)
def test_the_assembly_file_holds_the_programs_bytes(kind, tmp_path):
    program = PROGRAMS[kind](Random(2))
    (path := tmp_path / "program.s").write_text(assembly_text(program, "two lines\n.of heading"))
    loaded, ours, theirs = load_executable(path, TINY), SparseMemory(), SparseMemory()
    ours.load(program.image)
    theirs.load((segment.address, segment.data) for segment in loaded.slices[0].segments)
    assert loaded.entry == program.entry and ours.pages == theirs.pages


def test_minimising_keeps_only_the_culprits_and_stops_when_told():
    tries = []

    async def fails(kept, limit=1000):
        tries.append(kept)
        return None if len(tries) > limit else {3, 41, 42} <= set(kept)

    assert asyncio.run(minimise(range(80), fails)) == [3, 41, 42] and len(tries) < 60
    tries.clear()
    assert {3, 41, 42} < set(asyncio.run(minimise(range(80), lambda kept: fails(kept, 5))))
    assert len(tries) == 6


def test_failures_are_of_one_kind_if_only_their_numbers_differ():
    kind = kind_of(Mismatch("cycle 7: byte 0x1f is 3a"))
    assert kind == kind_of(Mismatch("cycle 912: byte 0xff is 00"))
    assert kind not in (kind_of(Mismatch("cycle 7: a trap")), kind_of(ValueError("cycle 7: byte 0x1f is 3a")))


def test_a_fault_in_tensor_commands_shrinks_to_one_of_them(tmp_path):
    result = run_bench("core", TINY, seed=1, test="Hazards", corrupt="tensor0_cmd_k", out_dir=tmp_path)
    before, after, (file,) = shrunk(result)
    assert before > 70 and after == 1 and file.parent == result.log.parent
    assert len(re.findall(r"^ +mma?\.n[nt] ", file.read_text(), re.MULTILINE)) == 1


def test_a_fault_on_one_slice_shrinks_to_a_program_that_exec_runs(tmp_path):
    result = run_bench("top", TINY, seed=1, test="Overlaps", corrupt="slice1_hbm0_wdata", out_dir=tmp_path)
    before, after, files = shrunk(result)
    assert before >= 50 and after == 1 and files[-1].name == "top-Overlaps-seed1-slice1.s"
    assert not tepin.exec(files[-1], config="tiny").traps


def test_an_option_turns_shrinking_off(tmp_path):
    options = {"shrink": False}
    result = run_bench(
        "core", TINY, seed=1, test="Hazards", corrupt="tensor0_cmd_k", options=options, out_dir=tmp_path
    )
    assert "\n" not in result.failures[0].message and not list(tmp_path.glob("*.s"))
