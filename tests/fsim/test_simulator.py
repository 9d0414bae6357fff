"""The host's view: memory, limits, Ctrl-C and the observer."""

import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from tepin_fsim import Operand, Region, Simulator
from tepin_spec.config import PRESETS
from tepin_spec.errors import ChipError, InputError
from tepin_spec.isa import Format, Scope, Slot

FULL_CHIP_RUN = """
import sys
from tepin_fsim import Simulator
from tepin_spec.config import PRESETS
from tepin_spec.isa import encode
with Simulator(PRESETS["jalapeno"], chips=8) as chip:
    last = chip.config.hbm_bytes - 4
    for index in range(512):
        chip.write(index, last, encode("ecall").to_bytes(4, "little"))
    assert not chip.run(last).traps and chip.read(511, last // 2, 8) == bytes(8)
assert "torch" not in sys.modules
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def test_eight_full_chips_are_sparse_and_rtl_mode_needs_no_torch():
    result = subprocess.run(
        [sys.executable, "-c", FULL_CHIP_RUN], capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) < 1 << 20  # KiB, of 1,728 GiB


def test_the_top_of_a_4_gib_slice(make_bench, code, mode):
    bench = make_bench(mode, hbm_mib=4096)
    program = code().slot("d", 0x7FFF_FFFC, 1 << 31).slot("a", 0x1234, 0, "imm").tile("vmov", 2, 1)
    assert not bench.run(program.op("lw", rd=1, imm=-4))
    assert bench.chip.registers(0)[1] == 0x1234


def test_write_takes_any_buffer(rtl):
    words = np.arange(8, dtype=np.uint32)
    rtl.chip.write(0, 1, memoryview(words))
    rtl.chip.write(0, 33, memoryview(words[::2]))
    rtl.chip.write(0, 0, b"")
    assert rtl.chip.read(0, 0, 50) == b"\0" + words.tobytes() + words[::2].tobytes() + b"\0"


@pytest.mark.parametrize(
    "misuse",
    [
        lambda chip: chip.read(-1, 0, 1),
        lambda chip: chip.read(0, -1, 1),
        lambda chip: chip.read(0, 4, -1),
        lambda chip: chip.write(1, 0, b"x"),
        lambda chip: chip.write(0, chip.config.hbm_bytes - 1, b"xy"),
        lambda chip: chip.run(1 << 32),
        lambda chip: chip.run(0, -1),
        lambda chip: chip.registers(1),
        lambda chip: chip.close() or chip.read(0, 0, 1),
        lambda chip: chip.close() or chip.run(0),
        lambda chip: Simulator(PRESETS["tiny"], "fast"),
        lambda chip: Simulator(PRESETS["tiny"], max_instructions=0),
        lambda chip: Simulator(PRESETS["tiny"], threads=0),
        lambda chip: Simulator(PRESETS["tiny"], chips=0),
        lambda chip: Simulator(PRESETS["tiny"], chips=257),
    ],
)
def test_bad_input_is_refused(rtl, misuse):
    with pytest.raises(InputError):
        misuse(rtl.chip)


def test_the_instruction_limit_names_each_pc(make_bench, code, mode):
    bench = make_bench(mode, slices_per_group=2, max_instructions=3)
    with pytest.raises(
        ChipError, match="slice 0 waits at pc 0x00000000 for its chip to halt; slice 1 is at pc 0x00000008"
    ):
        bench.run(code(), code().li(1, 0).op("jal"))
    assert not bench.run(code().li(1, 0))
    assert bench.chip.instructions(1) == 3


@pytest.mark.parametrize("work", ["jal", "barrier", "mm.nt"])
def test_ctrl_c_stops_an_endless_run(make_bench, code, mode, work):
    bench, program = make_bench(mode, slices_per_group=2, max_instructions=None), code()
    if work == "mm.nt":
        program.slot("a", 0x1000, 0, "bf16").slot("b", 0x1000, 0, "bf16").slot("d", 1 << 20, 1 << 13)
        program.tile("mm.nt", 20_000, 2048, 65_535)
    elif work == "barrier":
        program.op("barrier")
    program.op("jal", imm=-4 * len(program.words))

    before = threading.active_count()
    timer = threading.Timer(0.2, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT])
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            bench.run(program)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, handler)
    assert threading.active_count() == before
    assert not bench.run(code())


@pytest.fixture
def watched(make_bench, code, mode):
    """Two slices, a program for them, and the PCs of its five observable instructions."""
    program, pcs = code(), []
    pcs.append(program.slot("d", 0x1000, 256).tile("viota", 2, 40).last_pc)
    program.slot("a", 0x1000, 256, stream=True).slot("d", 0x2000, 64, "e4m3", scales=(0x3000, 8))
    pcs.append(program.tile("prefetch", 1, 1).tile("vquant.ceil", 2, 40).last_pc)
    for name in "ab":
        program.slot(name, 0x2000, 64, "e4m3", scales=(0x3000, 8))
    pcs.append(program.slot("d", 0x4000, 8).tile("mma.nt", 2, 2, 40).last_pc)
    program.slot("a", 0x4000, 8).slot("d", 0x5000, 32)
    pcs.append(program.tile("allgather", 2, 2, 3, scope=Scope.CHIP).last_pc)
    pcs.append(program.tile("vmov", 0, 2).last_pc)
    return make_bench(mode, slices_per_group=2), program, pcs


def test_the_observer_sees_each_instruction_and_its_result(watched, make_bench, mode):
    bench, program, pcs = watched
    seen = []

    def observer(event):
        if event.slice == 1:
            seen.append((event, [bench.chip.read(1, each.address, each.bytes) for each in event.writes]))

    bench.chip.observe(observer)
    assert not bench.run(program)
    iota, quantise, product, gather, empty = events = [event for event, _ in seen]
    assert [event.pc for event in events] == pcs
    assert (iota.name, iota.reads, seen[0][1]) == ("viota", (), [np.arange(40, dtype="f4").tobytes()])
    assert quantise.slots[Slot.A] == Operand(0x1000, 256, Format.F32, False, True, 0, 0, 2, 40)
    assert quantise.writes == (Region(0x2000, 64, 2, 40), Region(0x3000, 8, 2, 2))
    assert (product.word, product.m, product.n, product.k) == (program.words[pcs[2] // 4], 2, 2, 40)
    assert product.reads == (*quantise.writes * 2, Region(0x4000, 8, 2, 8))
    assert gather.writes == (Region(0x5000, 32, 2, 8), Region(0x500C, 32, 2, 8))
    assert seen[3][1] == seen[2][1] * 2 and any(seen[2][1][0])
    assert empty.reads == empty.writes == ()

    plain = make_bench(mode, slices_per_group=2)
    assert not plain.run(program)
    assert all(plain.chip.read(index, 0, 0x6000) == bench.chip.read(index, 0, 0x6000) for index in range(2))


@pytest.mark.parametrize("chosen", [[], [0], [1, 3], [0, 2, 4]])
def test_the_observer_at_chosen_pcs(watched, chosen):
    bench, program, pcs = watched
    seen = []
    bench.chip.observe(seen.append, pcs=[pcs[index] for index in chosen])
    assert not bench.run(program)
    bench.chip.observe(None)
    assert not bench.run(program)
    assert sorted((event.slice, event.pc) for event in seen) == [
        (s, pcs[index]) for s in range(2) for index in chosen
    ]


def test_the_observer_cannot_write(watched):
    bench, program, _ = watched
    bench.chip.observe(lambda event: bench.chip.write(0, 0, b"x"))
    with pytest.raises(InputError, match="running"):
        bench.run(program)
