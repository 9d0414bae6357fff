"""Reset alone is enough (PORT-1): on Icarus from unknown state, and on Verilator from random state."""

import re
from contextlib import closing

import pytest

from tepin_compiler import assemble
from tepin_spec.config import PRESETS
from tepin_spec.ports import IPS, channels
from tepin_verif.backends import open_backend
from tepin_verif.benches import list_tests, run_bench
from tepin_verif.dumps import compare_memory
from tepin_verif.native import RtlMachine
from tepin_verif.own_ip.stub import stub_of

TINY = PRESETS["tiny"]
EVERY_UNIT = """
    la t0, values; la t1, products; li s0, 1; li s1, 8; li t2, 32; li t3, 4
    tset a, t0, zero, bf16; tset b, t0, t3, bf16; tset d, t1, zero, f32; tsetk s1; mm.nt s0, s1
    tset a, t1, zero, f32; tset b, t0, zero, f32; vadd s0, s1
    allreduce.sum s0, s1, chip
    lw t4, 0(t1); sb t4, 33(t1)
    halt
    .data
values: .word 0x3f804000, 0x40403f00, 0xbf803e80, 0x41203fc0, 0x3f803f80, 0xc0004080
        .word 0x3e004100, 0x40a0bf00, 0x3fc03fc0, 0x4000c040, 0x3f004110, 0x40e03f40
    .bss
    .balign 64
products: .space 64
"""
# A bench that is not named here runs its first test.
SMOKE = {
    "core": "Stop",
    "l1": "PartialWrites",
    "network": "Values",
    "slice": "Collectives",
    "remote": "Empty",
    "mesh": "Blocked",
    "scaleup": "Foreign",
}


def on_icarus(bench, out_dir, **options):
    return run_bench(bench, TINY, seed=1, simulator="icarus", out_dir=out_dir, **options)


def substituted(pattern, replacement):
    return lambda files: {name: re.sub(pattern, replacement, text) for name, text in files.items()}


def driven(ip, pin, expression):
    """An edit that drives one output from `expression`, in which `inner` is its own value."""
    pins = [each for channel in channels(ip, TINY).values() for each in channel.pins()]
    ports = ", ".join(f"{'output' if p.output else 'input'} [{p.width - 1}:0] {p.name}" for p in pins)
    joined = ", ".join(f".{p.name}({'inner' if p.name == pin else p.name})" for p in pins)
    width = next(p.width for p in pins if p.name == pin)
    wrapper = (
        f"module tepin_{ip}(input clk, input rst, {ports});\nwire [{width - 1}:0] inner;\n"
        f"assign {pin} = {expression};\nsound own(.clk(clk), .rst(rst), {joined});\nendmodule\n"
    )
    rename = substituted(rf"module tepin_{ip}\(", "module sound(")
    return lambda files: {**rename(files), "wrapper.v": wrapper}


@pytest.mark.parametrize("bench", IPS)
def test_the_smoke_test_passes_on_icarus(bench, tmp_path):
    test = SMOKE.get(bench) or next(iter(list_tests(bench)))
    assert on_icarus(bench, tmp_path, test=test).failures == ()


@pytest.mark.regress
@pytest.mark.parametrize("bench", ["tensor", "vector", "core", "l1", "endpoint", "network"])
def test_a_whole_bench_passes_on_icarus(bench, tmp_path):
    assert on_icarus(bench, tmp_path).failures == ()


def test_a_missing_reset_fails_on_icarus(tmp_path):
    edit = substituted(r"if \(rst\) begin(\n +phase <=)", r"if (1'b0) begin\1")
    (failure,) = on_icarus("endpoint", tmp_path, test="Empty", edit=edit).failures
    assert failure.kind == "Unknown" and "cycle 1: cmd_ready is X" in failure.message
    assert "--simulator icarus" in failure.repeat


@pytest.mark.parametrize(
    ("pin", "expression", "fails"),
    [
        ("done_valid", "inner ? 1'b1 : 1'bx", True),
        ("unit_starved", "1'bz", True),
        ("read_req_stream", "1'bx", True),
        ("write_req_data", "inner ^ (128'bx << 8 * write_req_size - 1)", True),
        ("write_req_data", "inner & ~(~128'b0 << 8 * write_req_size) | 128'bx << 8 * write_req_size", False),
        ("up_data", "up_valid ? inner : 128'bx", False),
    ],
)
def test_an_unknown_bit_fails_only_where_it_has_a_meaning(pin, expression, fails, tmp_path):
    result = on_icarus("endpoint", tmp_path, test="Empty", edit=driven("endpoint", pin, expression))
    assert [(test.kind, f": {pin} is" in test.message) for test in result.failures] == [
        ("Unknown", True)
    ] * fails


def test_icarus_writes_waves(tmp_path):
    assert on_icarus("endpoint", tmp_path, test="Empty", waves=True).waves.stat().st_size > 1000


def test_the_harness_gives_each_seed_its_own_initial_state():
    top = stub_of("top", TINY, "tepin_").replace("host_rvalid = 1'd0", "host_rvalid = 1'd1")
    top = top.replace(
        "assign host_rdata = 32'd0;",
        "reg [31:0] kept; always @(posedge clk) if (host_awvalid) kept <= host_wdata;\n"
        "assign host_rdata = kept;",
    )

    def kept(seed):
        with closing(RtlMachine(TINY, seed=seed, edit=lambda _: {"tepin_top.v": top})) as rtl:
            return rtl.harness.read_register(0)

    assert len({kept(seed) for seed in range(4)}) == 4 and kept(1) == kept(1)


def test_the_chip_gives_the_same_bytes_and_cycles_from_any_state():
    program, cycles = assemble(EVERY_UNIT, TINY), set()
    with open_backend("fsim-rtl", TINY, program) as fsim:
        assert fsim.run(program.entry).traps == ()
        for seed in range(16):
            with closing(RtlMachine(TINY, seed=seed)) as rtl:
                program.load_into(rtl)
                result = rtl.run(program.entry)
                assert (result.traps, compare_memory(rtl, fsim, program)) == ((), None)
                cycles.add(result.cycles)
    assert len(cycles) == 1
