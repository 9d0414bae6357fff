"""Several chips on the RTL, joined by the harness's Ethernet: against fsim, and with faults on the link."""

import json
import random
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache

import pytest

from tepin_compiler import assemble, compile_model
from tepin_spec.config import PRESETS
from tepin_spec.errors import ChipError, InputError
from tepin_spec.machine import Activity, Cause, LinkFault, Trap
from tepin_verif.backends import open_backend
from tepin_verif.diverge.lockstep import compare_program
from tepin_verif.dumps import compare_memory
from tepin_verif.host import Host
from tepin_verif.native import Ethernet, FrameFault, Harm, RtlMachine
from tepin_verif.native.machine import PATIENCE
from tepin_verif.native.process import build_harness
from tepin_verif.progress import silent
from tepin_verif.trace import open_traced

TINY = PRESETS["tiny"]
SOURCE, INBOX, FETCHED, SEEN, FLAGS, END = 0x1000, 0x2000, 0x3000, 0x4000, 0x5000, 0x6000
SLOT = 0x100
KINDS = ("PUT", "FLAG", "GET", "ACK", "DATA")  # GEN-9
FRAME_BYTES, KIND_BYTE = 64, 16  # ETH-3
NETWORKS = [
    Ethernet(),
    Ethernet(min_delay=0, max_delay=0, stall_percent=0, skew=0),
    Ethernet(min_delay=0, max_delay=600, stall_percent=70, skew=2000),
]
QUICK = Ethernet(min_delay=5, max_delay=40, skew=20, timeout=400)


def exchange(rows, size):
    """Every slice puts to every other and gets from it, in odd runs, and copies what it was sent.

    The run's argument is the flags' value.
    """
    return f"""
        csrr s0, chips; slli s0, s0, 1; csrr s1, chipid; csrr t0, mhartid; slli s1, s1, 1; add s1, s1, t0
        li s2, {rows}; li s3, {size}; li s4, {size + 2}; li s5, {size + 5}; slli s6, s1, 8; li s7, 0
    1:  beq s7, s1, 2f
        srli t0, s7, 1; slli t0, t0, 8; andi t1, s7, 1; or t0, t0, t1; tsetk t0
        li t0, {SOURCE + 5}; tset a, t0, s5, f32
        li t0, {FETCHED + 2}; slli t1, s7, 8; add t0, t0, t1; tset d, t0, s4, f32; get s2, s3
        li t0, {SOURCE + 3}; tset a, t0, s4, f32
        li t0, {INBOX + 1}; add t0, t0, s6; tset d, t0, s5, f32; put s2, s3
        li t0, {FLAGS}; slli t1, s1, 2; add t0, t0, t1; tset c, t0, a0, f32; put.flag zero, zero
    2:  addi s7, s7, 1; bne s7, s0, 1b
    3:  addi s7, s7, -1; beq s7, s1, 4f
        li t0, {FLAGS}; slli t1, s7, 2; add t0, t0, t1; wait t0, a0
    4:  bnez s7, 3b
        li t1, {SLOT}; li t0, {INBOX}; tset a, t0, t1, f32; li t0, {SEEN}; tset d, t0, t1, f32
        li t0, {(rows * (size + 5) + 4) // 4}; vmov s0, t0; halt
    """


def one_way(receiver, sender="nop"):
    """Slice 0 of chip 0 runs `sender` and raises a flag in that of chip 1, which runs `receiver`."""
    return f"""
        csrr t0, mhartid; bnez t0, 9f
        li s0, {FLAGS}; li s1, 1; csrr t0, chipid; bnez t0, 8f
        {sender}
        li t0, 0x100; tsetk t0; tset c, s0, s1, f32; put.flag zero, zero; j 9f
    8:  {receiver}
    9:  halt
    """


@pytest.fixture(autouse=True)
def one_look_for_the_build(monkeypatch):
    """Finding the build in the cache takes longer than most of these runs."""
    monkeypatch.setattr("tepin_verif.native.machine.build_harness", lambda *_, **__: executable())


@cache
def executable():
    return build_harness(TINY, waves=False, edit=None, progress=silent)


@cache
def program_of(source, chips=2):
    return assemble(source, TINY, chips=chips)


@contextmanager
def system(program, ethernet, seed=0):
    with closing(RtlMachine(TINY, chips=program.chips, ethernet=ethernet, seed=seed)) as machine:
        program.load_into(machine)
        yield machine


def run_exchange(machine, number=1):
    """Gives the result, and every slice's memory. Each run has new data, in which no word is a NaN."""
    slices = range(machine.chips * TINY.slices)
    for index in slices:
        values = random.Random(f"{number} {index}").choices(range(1, 0x7F), k=SLOT)
        machine.write(index, SOURCE, bytes(values))
    return machine.run(0, number), [machine.read(index, 0, END) for index in slices]


def check_exchange(chips, ethernet, seed):
    rows, size = 3, 37
    program = program_of(exchange(rows, size), chips)
    with open_backend("fsim-rtl", TINY, program) as fsim, system(program, ethernet, seed) as rtl:
        for number in (1, 2):
            result, memory = run_exchange(rtl, number)
            assert result.traps == () and memory == run_exchange(fsim, number)[1]
    assert memory[-1][SEEN + 1 :][:size] == memory[0][SOURCE + 3 :][:size]
    assert memory[-1][FETCHED + 2 :][:size] == memory[0][SOURCE + 5 :][:size]
    return result.cycles


@pytest.mark.parametrize("ethernet", NETWORKS)
def test_puts_gets_and_flags_match_fsim_on_two_chips(ethernet):
    """GEN-4, ETH-1, ETH-2. The seed alone decides the timing."""
    cycles = [check_exchange(2, ethernet, seed) for seed in (1, 2, 1)]
    assert cycles[0] == cycles[2] and (cycles[0] != cycles[1] or not ethernet.max_delay)


def test_puts_gets_and_flags_match_fsim_on_three_chips():
    check_exchange(3, Ethernet(), seed=3)


@pytest.mark.regress
@pytest.mark.parametrize("chips", [2, 3, 5])
def test_puts_gets_and_flags_match_fsim_under_many_delays(chips):
    for seed in range(4, 4 + 60 // chips**2):
        check_exchange(chips, NETWORKS[seed % 2 * 2], seed)


def check_llama(folder, chips, networks, prompt, count):
    program = compile_model(folder, TINY, "mxfp8", max_context=32, chips=chips)
    with open_backend("fsim-rtl", TINY, program) as fsim:
        expected = Host(fsim, program).follow(prompt, count)
        for seed, ethernet in networks:
            with system(program, ethernet, seed) as rtl:
                output = Host(rtl, program).follow(prompt, count)
                assert output.tokens == expected.tokens
                assert output.logits.tobytes() == expected.logits.tobytes()
                assert compare_memory(rtl, fsim, program) is None


def test_a_llama_on_two_chips_matches_fsim(small_llama):
    check_llama(small_llama, 2, [(1, Ethernet())], [5], 2)


@pytest.mark.regress
@pytest.mark.parametrize(("chips", "networks"), [(2, [*NETWORKS, Ethernet()]), (3, [Ethernet()])])
def test_a_llama_matches_fsim_under_many_delays(small_llama, chips, networks):
    check_llama(small_llama, chips, enumerate(networks, 2), [5, 9], 2)


def test_cycles_run_from_the_first_start_to_the_last_done():
    def cycles(source, **settings):
        with system(program_of(source), replace(NETWORKS[1], **settings)) as machine:
            result = machine.run(0)
        assert len(result.activity) == 2 * TINY.slices
        return result.cycles

    flag = one_way("wait s0, s1")
    assert 950 < cycles(flag, min_delay=500, max_delay=500) - cycles(flag) <= 1000, "a flag and its answer"
    assert cycles("halt") < cycles("halt", skew=3000) <= cycles("halt") + 3000


def test_a_trap_on_one_chip_ends_the_run():
    with system(program_of(one_way("ebreak", sender="wait s0, s1")), QUICK) as machine:
        (trap,) = machine.run(0).traps
    assert (type(trap), trap.slice, trap.cause) == (Trap, TINY.slices, Cause.BREAKPOINT)


def test_a_deadlock_names_each_slice(monkeypatch):
    """GEN-8. The flag stays one short."""
    monkeypatch.setattr("tepin_verif.native.machine.PATIENCE", 4000)
    with (
        system(program_of(one_way("li s1, 2; wait s0, s1")), QUICK) as rtl,
        pytest.raises(ChipError) as error,
    ):
        rtl.run(0)
    headline, *slices = str(error.value).splitlines()
    assert "deadlock (GEN-8)" in headline
    assert slices == [
        "  chip 0 slice 0: pc 0x00000038 has halted",
        "  chip 0 slice 1: pc 0x00000038 has halted",
        "  chip 1 slice 0: pc 0x00000034 waits for a flag",
        "  chip 1 slice 1: pc 0x00000038 waits for its chip's other slices to halt",
    ]


def test_waiting_for_a_slow_link_is_no_hang(monkeypatch):
    monkeypatch.setattr("tepin_verif.native.machine.PATIENCE", 2000)
    monkeypatch.setattr("tepin_verif.native.machine.WORKING_PATIENCE", 2000)
    with system(program_of(one_way("wait s0, s1")), Ethernet(min_delay=9000, max_delay=9000)) as machine:
        result = machine.run(0)
    assert result.traps == () and result.activity[TINY.slices][Activity.COLLECTIVE] > 8000


@pytest.mark.regress
def test_a_lost_frame_outlasts_the_watchdog():
    """ETH-7."""
    ethernet = replace(QUICK, timeout=2 * PATIENCE, fault=FrameFault(0, Harm.DROP))
    with system(program_of(one_way("wait s0, s1")), ethernet) as machine:
        result = machine.run(0)
    assert [trap.cause for trap in result.traps] == [Cause.LINK_LOST] and result.cycles > 2 * PATIENCE


def test_a_link_fault_names_its_chip_and_keeps_the_flag_out():
    """HOST-9, ETH-8: the flag follows the lost data, and would let the receiver reach its `ebreak`."""
    put = "li t0, 0x100; tsetk t0; tset a, t0, t0, f32; tset d, t0, t0, f32; li t0, 32; put s1, t0"
    ethernet = replace(QUICK, fault=FrameFault(0, Harm.DROP))
    with system(program_of(one_way("wait s0, s1; ebreak", put)), ethernet) as machine:
        assert [str(trap) for trap in machine.run(0).traps] == ["chip 1: link lost"]
        with pytest.raises(ChipError, match="reset"):
            machine.run(0)


def frames_of(program, seed):
    with system(program, QUICK, seed) as machine:
        machine.harness.capture_frames()
        assert run_exchange(machine)[0].traps == ()
        return machine.harness.capture_frames()


def causes_of(fault):
    """ETH-6. A frame whose destination or EtherType is spoilt, or cut off, is ignored and so lost."""
    if fault.harm is Harm.TRUNCATE:
        return {Cause.LINK_LOST if fault.place < 14 else Cause.LINK_CORRUPT}
    if fault.harm in (Harm.DROP, Harm.DUPLICATE) or fault.place // 8 in (0, 1, 2, 3, 4, 12, 13):
        return {Cause.LINK_LOST}
    # The address's last byte may come to name another chip, which then finds the CRC wrong.
    return {Cause.LINK_LOST, Cause.LINK_CORRUPT} if fault.place // 8 == 5 else {Cause.LINK_CORRUPT}


def check_stops(program, fault, seed):
    with system(program, replace(QUICK, fault=fault), seed) as machine:
        traps = run_exchange(machine)[0].traps
    assert traps and all(isinstance(trap, LinkFault) for trap in traps), fault
    found, expected = {trap.cause for trap in traps}, causes_of(fault)
    # A chip that has stopped answers nothing, so another may lose a frame too.
    assert found & expected and found <= expected | {Cause.LINK_LOST}, fault


def random_fault(frame, harm, chance):
    truncates = harm is Harm.TRUNCATE
    return FrameFault(
        frame, harm, chance.randrange(1, FRAME_BYTES) if truncates else chance.randrange(8 * FRAME_BYTES)
    )


@pytest.mark.parametrize("harm", Harm)
def test_a_fault_in_each_kind_of_frame_stops_the_run(harm):
    """ETH-6, ETH-7. No frame follows the last, and both chips may be done before its duplicate arrives."""
    program, chance = program_of(exchange(1, 20)), random.Random(harm.value)
    kinds = [KINDS[frame[KIND_BYTE]] for frame in frames_of(program, harm.value)]
    assert Counter(kinds) == {"GET": 16, "DATA": 16, "PUT": 16, "FLAG": 8, "ACK": 24}
    chosen = [chance.choice([at for at, each in enumerate(kinds) if each == kind]) for kind in KINDS]
    for frame in (*chosen, len(kinds) - 1):
        check_stops(program, random_fault(frame, harm, chance), harm.value)


def test_a_fault_past_the_last_frame_changes_nothing():
    program = program_of(exchange(1, 20))
    with pytest.raises(AssertionError, match="FrameFault"):
        check_stops(program, FrameFault(len(frames_of(program, 0)), Harm.DROP), 0)


@pytest.mark.regress
@pytest.mark.parametrize("harm", Harm)
def test_a_fault_in_any_frame_stops_the_run(harm):
    program, chance = program_of(exchange(1, 20)), random.Random(harm.value)
    for frame in range(len(frames_of(program, 7))):
        check_stops(program, random_fault(frame, harm, chance), 7)


@pytest.mark.regress
def test_a_fault_on_three_chips_stops_the_run():
    program, chance = program_of(exchange(1, 4), 3), random.Random(0)
    last = len(frames_of(program, 8)) - 1
    misdirected = [FrameFault(frame, Harm.CORRUPT, bit) for frame in (0, last) for bit in (40, 41)]
    faults = [random_fault(frame, harm, chance) for harm in Harm for frame in (chance.randrange(last), last)]
    for fault in (*misdirected, *faults):
        check_stops(program, fault, 8)


@pytest.mark.regress
def test_any_bit_and_any_length_of_a_flag_is_checked():
    program = program_of(one_way("wait s0, s1"))
    for bit in range(8 * FRAME_BYTES):
        check_stops(program, FrameFault(0, Harm.CORRUPT, bit), bit)
    for size in range(1, FRAME_BYTES):
        check_stops(program, FrameFault(0, Harm.TRUNCATE, size), size)


@pytest.mark.parametrize("chips", [1, 2])
def test_a_trace_shows_remote_instructions(chips, tmp_path):
    program, path = program_of(exchange(3, 37), chips), tmp_path / "trace.json"
    with open_traced(TINY, program, trace=path) as machine:
        result, _ = run_exchange(machine)
    events = json.loads(path.read_text())["traceEvents"]
    remote = {each["tid"] for each in events if each["ph"] == "M" and each["args"]["name"] == "remote"}
    drawn = Counter(
        (each["tid"], each["cat"]) for each in events if each["ph"] == "X" and each["tid"] in remote
    )
    assert len(remote) == chips * TINY.slices
    assert drawn == {
        (track, name): len(remote) - 1 for track in remote for name in ("get", "put", "put.flag")
    }
    for own, counters in zip(machine.profiles[0].operations, result.activity, strict=True):
        assert own.cycles == {kind.name.lower(): cycles for kind, cycles in counters.items()}
        assert own.unit_cycles["remote"] > 0


def test_lockstep_follows_remote_instructions_on_one_chip():
    """GEN-11: each remote unit serves the other's put while it runs its own copies."""
    outcome = compare_program(program_of("li a0, 1\n" + exchange(3, 37), chips=1))
    assert outcome.first_divergence is None and outcome.instructions >= 4 * TINY.slices


def test_bad_settings_are_refused():
    with pytest.raises(InputError, match="number of chips"):
        RtlMachine(TINY, chips=0)
    with pytest.raises(InputError, match="max_delay must be a whole number from 9 "):
        Ethernet(min_delay=9, max_delay=8)
    with pytest.raises(InputError, match="stall_percent"):
        Ethernet(stall_percent=100)
    for fault in (FrameFault(0, Harm.CORRUPT, 8 * FRAME_BYTES), FrameFault(0, Harm.TRUNCATE, FRAME_BYTES)):
        with pytest.raises(InputError, match="must be a whole number"):
            RtlMachine(TINY, chips=2, ethernet=Ethernet(fault=fault))
