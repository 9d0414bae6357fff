"""The Perfetto trace and the profile, against the chip's own counters."""

import json
from collections import Counter, defaultdict
from itertools import pairwise

import pytest

from tepin_compiler import assemble, compile_model
from tepin_spec.config import PRESETS
from tepin_spec.errors import ChipError
from tepin_spec.program import Row
from tepin_verif.backends import open_backend
from tepin_verif.dumps import compare_memory
from tepin_verif.native import RtlMachine
from tepin_verif.trace import open_traced

TINY = PRESETS["tiny"]
ROWS = [Row(0, 0, 5), Row(0, 1, 9, True)]


def step(machine, program):
    program.model.write_request(machine, ROWS)
    return machine.run(program.entry)


def test_the_profile_sums_to_the_counters_and_tapping_changes_nothing(small_llama):
    """HOST-6."""
    program = compile_model(small_llama, TINY, "mxfp8", max_context=32)
    with open_backend("rtl", TINY, program) as plain, open_traced(TINY, program) as traced:
        for _ in range(2):
            expected, result = step(plain, program), step(traced, program)
            assert (result.cycles, result.activity) == (expected.cycles, expected.activity)
        assert compare_memory(traced, plain, program) is None
    profile = traced.profiles[1]
    for index, counters in enumerate(result.activity):
        total = sum((Counter(each.cycles) for each in profile.operations if each.slice == index), Counter())
        assert total == Counter({kind.name.lower(): cycles for kind, cycles in counters.items()})
    gate = [each for each in profile.operations if each.name == "model.layers.*.mlp.gate_proj"]
    layers, hidden, intermediate = 2, 64, 96
    assert sum(each.products for each in gate) == layers * len(ROWS) * hidden * intermediate
    assert sum(each.bytes_read for each in gate) > layers * hidden * intermediate


def test_the_profile_counts_the_bytes_of_a_copy():
    source = """
        li s0, 4; li s1, 64; li t1, 256; li t0, 0x10000; tset a, t0, t1, f32
        li t0, 0x20000; tset d, t0, t1, bf16; vmov s0, s1; halt
    """
    with open_traced(TINY, assemble(source, TINY)) as machine:
        machine.run(0)
    own = machine.profiles[0].operations[0]
    assert (own.bytes_read, own.bytes_written, own.products) == (1024, 512, 0)
    assert 1024 + 512 < own.hbm_bytes < 2 * (1024 + 512)


def test_run_writes_a_track_for_each_unit(cli, small_llama, tmp_path):
    options = ["--config", "tiny", "--tokens", "5,9", "--max-new-tokens", 2, "--backend", "rtl"]
    result = cli("run", small_llama, *options, "--trace", tmp_path / "trace.json", "--json")
    steps = json.loads(result.stdout)["steps"]
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    assert sorted(names.values()) == sorted(["core", "tensor0", "vector", "endpoint", "remote"] * 2)
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] == "X" and event["cat"] != "step":
            tracks[event["tid"]].append(event)
    for track, own in tracks.items():
        assert all(first["ts"] + first["dur"] <= second["ts"] for first, second in pairwise(own))
        if names[track] == "tensor0":
            assert "model.layers.1.mlp.down_proj" in {event["name"] for event in own}
        if names[track] == "core":
            runs = [event["dur"] for event in events if event.get("cat") == "step" and event["tid"] == track]
            assert sum(event["dur"] for event in own) == sum(runs)
    # Each slice writes back for itself after the halt (PORT-11), and the last to finish ends the run.
    for number, step in enumerate(steps):
        longest = max(event["dur"] for event in events if event["name"] == f"step {number}")
        assert 0 <= step["cycles"] - longest < 5


def test_run_prints_a_profile(cli, small_llama):
    options = ["--config", "tiny", "--tokens", "5", "--max-new-tokens", 1, "--backend", "rtl", "--profile"]
    assert "model.layers.*.self_attn.q_proj" in cli("run", small_llama, *options).stdout


def test_fsim_has_no_trace(cli, small_llama, tmp_path):
    result = cli("run", small_llama, "--tokens", "5", "--trace", tmp_path / "trace.json")
    assert result.returncode == 2 and "Choose the backend rtl" in result.stderr


def test_an_rtl_that_leaves_the_program_gives_no_trace(tmp_path, monkeypatch):
    source = "li s0, 1; li s1, {}; li t0, 0x1000; tset d, t0, zero, f32; viota s0, s1; halt"
    write, other = RtlMachine.write, assemble(source.format(5), TINY).slices[0].segments[0].data
    monkeypatch.setattr(
        RtlMachine, "write", lambda machine, index, address, _: write(machine, index, address, other)
    )
    opened = open_traced(TINY, assemble(source.format(4), TINY), trace=tmp_path / "trace.json")
    with pytest.raises(ChipError, match="tepin diverge"), opened as machine:
        machine.run(0)
    assert not list(tmp_path.iterdir())
