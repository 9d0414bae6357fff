"""The L1's Verilog under long native runs: the conflicts and rates that a Python bench is too slow for."""

import json
import math
import re
import subprocess
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import pytest
from amaranth import Const, Module
from amaranth.sim import Simulator

from tepin_hw.memory.geometry import Geometry
from tepin_spec.config import LINE_BYTES, PRESETS
from tepin_spec.ports import channels
from tepin_verif.build import emitted_verilog
from tepin_verif.build.verilator import Job, verilate
from tepin_verif.progress import silent

TINY = PRESETS["tiny"]
CONFIGS = [
    pytest.param(TINY, id="tiny"),
    pytest.param(PRESETS["small"], id="small", marks=pytest.mark.regress),
    pytest.param(
        replace(TINY, l1_kib=8, tensor_units=3, vector_lanes=32, hbm_bytes_per_cycle=141, hbm_latency=8),
        id="crowded",
        marks=pytest.mark.regress,
    ),
]
# The crowded cache is hardly larger than one port's lookahead, so hinted lines evict one another there.
ROOMY = CONFIGS[:2]
ROUGH = "jitter=60 hbm_stall=20 stall=20 idle=10 stream=30 prefetch=5 bad_every=17"
MOST_AHEAD = 31
ONE_SET = "lines=32 one_set=1"
# The phase that leaves four lines as each of MEM-6's kinds.
KINDS = {
    "spent": "stream=100 tensor0_read=4 go stream=0",
    "streamed": "stream=100 size=16 tensor0_read=4 go stream=0 size=0",
    "result": "tensor0_write=4 go",
    "ordinary": "load=4 go",
    "reused": "load=4 go",
    "prefetched": "walk=4 go",
}


def preference(rank):
    """The assignment with which the bank prefers one kind of victim, from the weakest preference up."""
    return "tepin_l1_bank.v", rf"(pool = free;\n(?:.*\n){{{3 * rank}}} *if \()", r"\1!FAULT && "


# A file of `tiny`, a pattern, and what replaces it. `FAULT` is high in a run that selects the fault.
FAULTS = {
    "fence": ("tepin_l1_bank_traffic.v", r" < unacknowledged;", r" < unacknowledged && !FAULT;"),
    "strobe": ("tepin_ram_64x512_mask8.v", r"write_enable\[9\]", r"write_enable[FAULT ? 8 : 9]"),
    "write_limit": ("tepin_l1_bank_traffic.v", r"assign congested = ", r"\g<0>!FAULT && "),
    "recency": ("tepin_l1_bank.v", r"assign oldest = ", r"\g<0>FAULT ? pool : "),
    **{kind: preference(rank) for rank, kind in enumerate(("pinned", "unread", "streamed", "spent"))},
}


def one_set(config):
    """The addresses of 32 lines in the first set of the first bank."""
    geometry, addresses = Geometry.of(config), []
    bank, set_index = Const(0, geometry.bank_bits), Const(0, geometry.set_bits)

    async def testbench(ctx):
        tags = (Const(tag, geometry.tag_bits) for tag in range(32))
        addresses.extend(ctx.get(geometry.address(bank, set_index, tag)) for tag in tags)

    simulator = Simulator(Module())
    simulator.add_testbench(testbench)
    simulator.run()
    return addresses


def header(config):
    entries = [f"AXI(hbm{index})" for index in range(config.hbm_ports)]
    for name, channel in channels("l1", config).items():
        port, _, side = name.rpartition("_")
        if side in ("req", "resp") and (bits := dict(channel.fields).get("data")):
            entries.append(f"{'WRITE' if side == 'req' else 'READ'}({port}, {bits // 8})")
    addresses = ", ".join(map(str, one_set(config)))
    return f"#define PORTS {' '.join(entries)}\nconst uint32_t SAME_SET[] = {{{addresses}}};\n"


def plant_faults(files):
    """Every fault, each behind a plusarg of its name, so that one build serves for all."""
    for fault, (name, pattern, new) in FAULTS.items():
        text, count = re.subn(pattern, new.replace("FAULT", f"fault_{fault}"), files[name])
        assert count, f"{name} has no place for the fault {fault}"
        select = f'  reg fault_{fault};\n  initial fault_{fault} = $test$plusargs("{fault}");\n'
        files[name] = text.replace(");\n", f");\n{select}", 1)


@cache
def build(config, faulty):
    files = emitted_verilog(config, "l1", progress=silent)
    if faulty:
        plant_faults(files)
    files |= {"ports.h": header(config), "main.cpp": Path(__file__).with_name("l1_stress.cpp").read_text()}
    job = Job("tepin_l1", files, ("--x-initial", "unique"), ("OPT_FAST=-O0", "VM_PARALLEL_BUILDS=0"), False)
    return verilate(job, "the L1's stress test", silent)


def stress(config, script, *, fault=None):
    """What each phase of the script counted (see l1_stress.cpp)."""
    command = [build(config, bool(fault)), f"latency={config.hbm_latency}", *script.split()]
    command += [f"+{fault}"] if fault else []
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def run():
    """A check takes `stress` as an argument, so that it can also be given a faulty L1."""
    return stress


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("pace", ["", "idle=0 stall=0 stream=0", "idle=0 stall=80 stream=100"])
def test_gathered_requests_match_flat_memory(run, config, pace):
    """PORT-4 to PORT-6 and MEM-7, in runs that end at gaps, jumps, short requests and failed lines."""
    traffic = "all=100 endpoint_read=3000 endpoint_write=3000 go flush"
    _, runs, _ = run(config, f"lines=300 adjacent=85 {ROUGH} {pace} scramble {traffic}")
    assert runs["errors"] > 0


@pytest.mark.parametrize("config", ROOMY)
def test_the_endpoint_reads_and_writes_at_its_full_rate_at_once(run, config):
    """Whichever banks the two streams meet in: the writes start at each flit of 16 lines."""
    width = config.link_bytes_per_cycle
    count = 48 * LINE_BYTES // width
    streams = f"endpoint_read={count} endpoint_write={count} go"
    shifts = range(64 * LINE_BYTES, 80 * LINE_BYTES, width)
    script = " ".join(f"write_shift={shift} {streams}" for shift in shifts)
    _, *phases = run(config, f"sequential=1 lines=128 load=128 go lines={count} stride={width} {script}")
    assert max(phase["cycles"] for phase in phases) <= count + 10


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("lines", [12, 300, 3000])
def test_random_traffic_matches_flat_memory(run, config, lines):
    """PORT-4 to PORT-6, MEM-5, MEM-7 and MEM-9, over two runs with the host's writes between."""
    phases = run(config, f"seed={lines} lines={lines} {ROUGH}" + " scramble all=150 go flush" * 2)
    assert phases[1]["errors"] > 0
    assert phases[1]["writebacks"] + phases[2]["writebacks"] > 0
    assert not phases[-1]["writeback_error"]


@pytest.mark.parametrize("config", CONFIGS)
def test_every_port_in_one_set_finishes(run, config):
    _, conflicts, _ = run(config, f"{ONE_SET} {ROUGH} scramble all=100 go flush")
    assert conflicts["fills"] > 200


@pytest.mark.parametrize("config", ROOMY)
@pytest.mark.parametrize("stride", [64, 576, 4096])
def test_a_stream_takes_a_cycle_a_line(request, run, config, stride):
    """MEM-6, PORT-4. The latency is the one at which `lines_in_flight` fills give a line a cycle."""
    if stride == (config.l1_banks + 1) * 64:
        reason = "the digits of such a stride cancel in the bank's hash, and it reaches only 92.8%"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    script = f"latency={config.lines_in_flight} sequential=1 stream=100 lines=4000 stride={stride}"
    (stream,) = run(config, f"{script} tensor0_read=4000 go")
    assert 4000 <= stream["fills"] <= 4000 + (stride == 64) * MOST_AHEAD
    assert stream["cycles"] < 4000 / 0.93


@pytest.mark.parametrize("config", CONFIGS)
def test_a_unit_keeps_enough_fills_in_flight(run, config):
    (stream,) = run(config, "latency=400 sequential=1 lines=500 vector_read0=500 go")
    assert stream["most_fills"] >= config.lines_in_flight


@pytest.mark.parametrize("config", CONFIGS)
def test_hits_take_a_cycle_each(run, config):
    script = "sequential=1 lines=64 load=64 go load=1 go tensor0_read=500 go store=500 go"
    _, single, reads, writes = run(config, script)
    assert (single["cycles"], reads["cycles"], writes["cycles"]) == (5, 504, 503)


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize(("size", "stride", "lines"), [(64, 64, 2000), (16, 16, 500), (1, 64, 2000)])
def test_writes_fetch_nothing(run, config, size, stride, lines):
    """MEM-6, MEM-11."""
    script = f"sequential=1 lines=2000 size={size} stride={stride} tensor0_write=2000 go flush"
    writes, flush = run(config, script)
    assert writes["fills"] == 0
    assert writes["cycles"] < 2000 * 1.1
    assert writes["writebacks"] + flush["writebacks"] == lines


@pytest.mark.parametrize("config", CONFIGS)
def test_only_a_read_of_unwritten_bytes_fetches(run, config):
    script = "sequential=1 lines=7 scramble store=7 go load=7 go tensor0_read=7 go flush"
    _, _, same_bytes, whole_lines, _ = run(config, script)
    assert (same_bytes["fills"], whole_lines["fills"]) == (0, 7)


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize(("floods", "kept"), [(0.5, True), (6, False)])
def test_prefetched_lines_wait_for_their_reader_but_not_for_ever(run, config, floods, kept):
    capacity = Geometry.of(config).lines
    count, flood = capacity * 5 // 8, int(capacity * floods)
    script = f"walk={count} go base=1048576 load={flood} go base=0 load={count} go"
    *_, reader = run(config, f"sequential=1 lines=100000 {script}")
    assert reader["fills"] == (0 if kept else count)


@pytest.mark.parametrize("config", ROOMY)
def test_prefetching_what_a_unit_reads_costs_it_nothing(run, config):
    script = f"latency={config.lines_in_flight} sequential=1 stream=100 lines=2000 tensor0_read=2000"
    (alone,), (helped,) = run(config, f"{script} go"), run(config, f"{script} walk=2000 go")
    assert helped["cycles"] <= alone["cycles"] * 1.01
    assert helped["fills"] <= 2000 + MOST_AHEAD


@pytest.mark.parametrize("config", CONFIGS)
def test_a_long_prefetch_keeps_a_bounded_number_of_fills_open(run, config):
    """MEM-6. So a miss does not queue behind all of it."""
    script = f"latency={config.lines_in_flight} sequential=1 lines=3000 walk=3000 go"
    (walk,) = run(config, script)
    assert walk["most_fills"] <= config.lines_in_flight + 24 * config.hbm_ports


@pytest.mark.parametrize("config", CONFIGS)
def test_the_stream_prefetcher_leads_a_cold_run_by_a_quarter(run, config):
    """MEM-11. The load only waits for the fills to start."""
    script = "sequential=1 lines=41 vector_read0=41 go base=1048576 load=1 go"
    assert sum(phase["fills"] for phase in run(config, script)) == 41 + 10 + 1


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize(
    ("stays", "goes"),
    [
        ("reused", "ordinary"),
        ("streamed", "spent"),
        ("result", "streamed"),
        ("ordinary", "result"),
        ("prefetched", "ordinary"),
    ],
)
def test_a_full_set_evicts_in_order(run, config, stays, goes):
    """MEM-6. The four lines that must stay came first. Four more fill the set, and four need room."""
    reuse = "base=0 load=4 go" if stays == "reused" else ""
    filled = f"base=0 {KINDS[stays]} base=4 {KINDS[goes]} {reuse}"
    newcomers = "base=8 load=4 go" if goes == "ordinary" else "base=8 tensor0_write=4 go"
    *_, again = run(config, f"one_set=1 sequential=1 lines=4 {filled} {newcomers} base=0 load=4 go")
    assert again["fills"] == 0


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize(("stream", "size", "kept"), [(100, 64, True), (100, 16, True), (0, 64, False)])
def test_streamed_lines_are_evicted_first(run, config, stream, size, kept):
    hot = "base=0 stream=0 lines=32 load=32 go"
    flood = f"base=65536 stream={stream} size={size} lines=3000 tensor0_read=3000 go size=0"
    settle = "lines=1 load=100 go"  # The stream prefetcher finishes.
    *_, again = run(config, f"sequential=1 {hot} {flood} {settle} {hot}")
    assert again["fills"] == (0 if kept else 32)


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize(("port", "kept"), [("tensor0_write", True), ("vector_write0", False)])
def test_a_large_product_leaves_its_operands_in_the_cache(run, config, port, kept):
    """MEM-6."""
    capacity = Geometry.of(config).lines
    operands = f"base=0 load={capacity * 3 // 4} go"
    result = f"base=1048576 {port}={4 * capacity} go"
    *_, again = run(config, f"sequential=1 lines=100000 {operands} {result} {operands}")
    assert again["fills"] == (0 if kept else capacity * 3 // 4)


@pytest.mark.parametrize("config", CONFIGS)
def test_a_result_that_was_read_is_an_ordinary_line(run, config):
    """MEM-6."""
    capacity = Geometry.of(config).lines
    read = f"base=0 load={capacity // 2} go"
    flood = f"base=1048576 tensor0_write={4 * capacity} go"
    *_, again = run(
        config, f"sequential=1 lines=100000 tensor0_write={capacity // 2} go {read} {flood} {read}"
    )
    assert again["fills"] == 0


@pytest.mark.parametrize("config", CONFIGS)
def test_writes_keep_a_bounded_number_of_evictions_open(run, config):
    """MEM-6."""
    share = math.ceil((config.lines_in_flight + 16 * config.hbm_ports) / config.l1_banks) + 2
    (writes,) = run(config, "latency=600 sequential=1 lines=100000 tensor0_write=3000 go")
    assert share < writes["most_writebacks"] <= share * config.l1_banks


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize(("line", "waits"), [(0, True), (1, True), (31, False)])
def test_a_fill_waits_for_its_own_write_and_not_for_its_set(run, config, line, waits):
    """MEM-9. The writes evict lines 0 and 1 of the set."""
    _, read = run(
        config, f"{ONE_SET} sequential=1 write_delay=2000 tensor0_write=10 go base={line} load=1 go"
    )
    assert (read["cycles"] > 2000) == waits


@pytest.mark.parametrize("config", CONFIGS)
def test_a_port_whose_hinted_lines_were_evicted_hints_them_again(run, config):
    count, flood = config.lines_in_flight + 32, 6 * Geometry.of(config).lines
    wait = f"tensor0_read_frozen=1 tensor0_read={count} vector_read0={count} go"
    evict = f"base=1048576 vector_read0={flood} go"
    *_, resumed = run(
        config, f"latency=200 sequential=1 lines=100000 {wait} {evict} tensor0_read_frozen=0 go"
    )
    assert resumed["fills"] > count // 2
    assert resumed["cycles"] < count + 4 * 200


@pytest.mark.parametrize("config", ROOMY)
def test_slow_ports_keep_their_pace(run, config):
    """Each takes a response one cycle in four, and evicts what the other has hinted if it can."""
    script = "sequential=1 lines=3000 stall=75 stream=100 tensor0_read=3000 vector_read0=3000 go"
    (both,) = run(config, script)
    assert both["cycles"] < 3000 * 4 * 1.1


@pytest.mark.parametrize("config", CONFIGS)
def test_a_stalled_port_holds_up_no_other(run, config):
    """PORT-6: the first phase ends only if the other ports finish."""
    stalled = "tensor0_read_frozen=1 tensor0_read=500 vector_read0=300 fetch=100 load=100 go"
    others, rest = run(config, f"{ONE_SET} {stalled} tensor0_read_frozen=0 go")
    assert (others["answered"], rest["answered"]) == (500, 500)


@pytest.mark.parametrize("config", CONFIGS)
def test_a_failed_write_is_reported_by_the_flush(run, config):
    """MEM-8."""
    store, flush = run(config, "fail_writes=1 store=1 go flush")
    assert (store["writeback_error"], flush["writeback_error"]) == (0, 1)


@pytest.mark.regress
@pytest.mark.parametrize(("fault", "complaint"), [("fence", "MEM-9"), ("strobe", "wrong data")])
def test_a_planted_fault_breaks_a_rule(fault, complaint):
    with pytest.raises(AssertionError, match=complaint):
        stress(TINY, f"{ONE_SET} {ROUGH} scramble all=300 go flush", fault=fault)


@pytest.mark.regress
@pytest.mark.parametrize(
    ("fault", "check", "case"),
    [
        ("recency", test_a_full_set_evicts_in_order, ("reused", "ordinary")),
        ("spent", test_a_full_set_evicts_in_order, ("streamed", "spent")),
        ("streamed", test_a_full_set_evicts_in_order, ("result", "streamed")),
        ("streamed", test_streamed_lines_are_evicted_first, (100, 16, True)),
        ("unread", test_a_full_set_evicts_in_order, ("ordinary", "result")),
        ("unread", test_a_large_product_leaves_its_operands_in_the_cache, ("tensor0_write", True)),
        ("pinned", test_a_full_set_evicts_in_order, ("prefetched", "ordinary")),
        ("pinned", test_prefetched_lines_wait_for_their_reader_but_not_for_ever, (0.5, True)),
        ("write_limit", test_writes_keep_a_bounded_number_of_evictions_open, ()),
    ],
)
def test_a_planted_fault_in_the_policy_fails_its_check(fault, check, case):
    """None of these breaks a rule that the stress test checks by itself. Only the counts show them."""
    check(partial(stress, fault="none"), TINY, *case)
    with pytest.raises(AssertionError) as failure:
        check(partial(stress, fault=fault), TINY, *case)
    assert failure.traceback[-1].name == check.__name__
