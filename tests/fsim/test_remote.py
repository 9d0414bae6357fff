"""Systems of chips, what remote instructions do and refuse (GEN-1 to GEN-3), and deadlocks (GEN-8)."""

import numpy as np
import pytest

from tepin_fsim import Region
from tepin_spec.errors import ChipError
from tepin_spec.isa import Csr, Scope, Slot
from tepin_spec.machine import Cause, Trap

END, FLAG = 256 << 20, 0x8000


@pytest.fixture
def system(make_bench, mode):
    """Two chips of two slices."""
    return make_bench(mode, chips=2, slices_per_group=2)


def test_each_slice_knows_its_place_among_256_chips(make_bench, code):
    bench, program = make_bench(chips=256, groups=2), code()
    for rd, csr in enumerate([Csr.MHARTID, Csr.CHIPID, Csr.CHIPS], 1):
        program.op("csrrs", rd=rd, csr=csr)
    assert not bench.run(program)  # ISA-5
    assert [bench.chip.registers(i)[1:4] for i in range(512)] == [(i % 2, i // 2, 256) for i in range(512)]


def test_collectives_stay_within_a_chip(make_bench, code, mode):
    bench = make_bench(mode, chips=2, groups=2)
    for index in range(4):
        bench.chip.write(index, 0x1000, np.float32(1 << index).tobytes())
    program = code().slot("a", 0x1000, 4).slot("d", 0x1000, 4).tile("allreduce.sum", 1, 1, scope=Scope.CHIP)
    assert not bench.run(program)  # NET-1
    assert [np.frombuffer(bench.chip.read(i, 0x1000, 4), "f4")[0] for i in range(4)] == [3, 3, 12, 12]


def test_a_mismatch_traps_only_its_chip_and_gives_each_pc(system, code):
    late = code().li(1, 0).op("barrier", scope=Scope.CHIP)
    assert system.run(code(), code(), code(), late) == (
        Trap(2, Cause.COLLECTIVE_MISMATCH, 0),
        Trap(3, Cause.COLLECTIVE_MISMATCH, 8),
    )


def test_the_system_scope_needs_one_chip(system, code):
    traps = system.run(code().op("barrier", scope=Scope.SYSTEM))
    assert traps == tuple(Trap(index, Cause.BAD_OPERAND, 0) for index in range(4))  # NET-1


def test_put_and_get_copy_unaligned_runs_and_are_observed(system, code):
    system.chip.write(0, 0x1001, b"abc..def")
    system.chip.write(3, 0x2000, b"-" * 10)
    sender = code().remote("put", 0x101, (0x1001, 5), (0x2002, 4), 2, 3)
    sender.remote("get", 0x101, (0x2001, 3), (0x3001, 6), 2, 5)  # GEN-4: it sees the put
    sender.slot("a", 0x1001, 0, "imm").slot("d", 0x4001, 1, "e2m1", broadcast=True)
    sender.slot("c", FLAG, 0x8000_0001, "bf16").tile("put.flag", 3, 1, 0x101)
    events = []
    system.chip.observe(events.append)
    assert not system.run(sender, code(), code(), code().wait(FLAG, 7).load(FLAG))
    assert system.chip.read(3, 0x2000, 10) == b"--abc-def-"
    assert system.chip.read(0, 0x3000, 13) == b"\0-abc-\0c-def\0"
    assert system.chip.read(3, 0x4000, 5) == b"\0aaa\0"
    assert system.chip.registers(3)[7] == 0x8000_0001
    assert system.chip.instructions(3) == 9  # GEN-3: the wait counts once

    assert [(e.name, e.peer, e.reads, e.writes) for e in events] == [
        ("put", 3, (Region(0x1001, 5, 2, 3),), ()),
        ("get", 3, (), (Region(0x3001, 6, 2, 5),)),
        ("put.flag", 3, (Region(0x1001, 0, 3, 1),), ()),
    ]
    assert events[2].slots[Slot.C].stride == 0x8000_0001


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("put", {"peer": 0}, Cause.BAD_OPERAND),
        ("get", {"peer": 2}, Cause.BAD_OPERAND),
        ("put", {"peer": 0x200, "m": 0}, Cause.BAD_OPERAND),
        ("put", {"peer": 0x10001}, Cause.BAD_OPERAND),
        ("put.flag", {"n": 0x10000, "flag": (1, 1)}, Cause.BAD_OPERAND),
        ("put.flag", {"flag": (END + 2, 1)}, Cause.MISALIGNED),
        ("put.flag", {"flag": (END, 1), "m": 0}, Cause.BAD_ADDRESS),
        ("put", {"source": (END - 6, 4)}, Cause.BAD_ADDRESS),
        ("put", {"target": (0x2000, 0xFFFF_FFFF)}, Cause.BAD_ADDRESS),
        ("get", {"source": (END - 6, 4), "target": (0x2000, 0)}, Cause.BAD_ADDRESS),
        ("put", {"target": (END - 7, 4), "flag": (END + 1, 0)}, None),
        ("put.flag", {"target": (END + 1, 0), "n": 0, "flag": (END - 4, 1)}, None),
        ("put.flag", {"target": (0x2001, 7), "flag": (0x2004, 1)}, None),
        ("get", {"target": (0x1001, 4)}, None),
    ],
)
def test_the_checks_of_gen_2(make_bench, code, name, change, cause):
    plain = {"peer": 1, "source": (0x1000, 4), "target": (0x2000, 4), "m": 2, "n": 3}
    program = code().remote(name, **plain | change)
    traps = make_bench(chips=2, slices_per_group=2).run(program, code(), code(), code())
    assert traps == ((Trap(0, cause, program.last_pc),) if cause else ())


@pytest.mark.parametrize(("address", "cause"), [(END + 2, Cause.MISALIGNED), (END, Cause.BAD_ADDRESS)])
def test_wait_is_checked_as_lw_and_a_trap_is_no_deadlock(system, code, address, cause):
    program = code().wait(address, 0)
    assert system.run(code().wait(FLAG, 1), code(), code(), program) == (Trap(3, cause, program.last_pc),)


@pytest.mark.parametrize(("name", "stride"), [("put", 2), ("get", 2), ("put.flag", 5)])
def test_runs_of_d_may_not_overlap_each_other_or_the_flag(system, code, name, stride):
    program = code().remote(name, 1, (0x1000, 4), (0x2001, stride), 2, 3, flag=(0x2008, 1))
    with pytest.raises(ChipError, match=f"chip 0 slice 0: .*{program.last_pc:#010x}.*TILE-6"):
        system.run(program, code(), code(), code())


@pytest.mark.parametrize("name", ["put", "put.flag", "get"])
def test_a_word_that_a_remote_instruction_wrote_may_not_run(system, code, name):
    programs = [code(), code().wait(FLAG, 1), code(), code()]
    if name == "get":
        programs[1] = code().remote("get", 0, (0x1000, 0), (0x4C, 0), 1, 1)
        programs[1].op("jal", imm=0x4C - 4 * len(programs[1].words))
    else:
        programs[0].remote(name, 1, (0x1000, 0), (0x17, 0), int(name == "put"), 1, flag=(0x14, 1))
        programs[0].flag(1, FLAG, 1)
    with pytest.raises(ChipError, match=r"chip 0 slice 1: .*MEM-4"):
        system.run(*programs)


def test_a_deadlock_names_each_pc_and_what_it_waits_for(make_bench, code, mode):
    bench = make_bench(mode, chips=3, groups=2, slices_per_group=16)
    programs = [code().op("barrier", scope=Scope.CHIP)] * 48 + [code().li(1, 0)] * 16 + [code()] * 32
    programs[5] = code().wait(FLAG, 2).flag(0x105, FLAG, 2)
    programs[37] = code().flag(5, FLAG, 1).wait(FLAG, 2)
    with pytest.raises(ChipError) as error:
        bench.run(*programs)
    assert str(error.value).startswith(
        "deadlock (GEN-8): each of chip 0 slices 0-4, 6-31 and chip 1 slices 0-4, 6-15 waits at pc "
        "0x00000000 for its chip's barrier; "
        "chip 0 slice 5 waits at pc 0x00000010 for the word at 0x00008000 to reach 2 from 1; "
        f"chip 1 slice 5 waits at pc {programs[37].last_pc:#010x} for the word at 0x00008000 "
        "to reach 2 from 0; "
        "each of chip 1 slices 16-31 waits at pc 0x00000008 for its chip to halt. "
    )


@pytest.mark.parametrize("way", ["branch", "call", "after a call", "indirect", "forged return"])
def test_a_put_is_checked_however_it_is_reached(make_bench, code, way):
    program = code().li(1, 20).li(2, 20)
    if way == "after a call":
        program = code().op("jal", rd=1, imm=8).op("jal", imm=8).op("jalr", rs1=1)
    else:
        name, operands = {
            "branch": ("beq", {"imm": 8}),
            "call": ("jal", {"rd": 1, "imm": 8}),
            "indirect": ("jalr", {"rs1": 2, "imm": 4}),
            "forged return": ("jalr", {"rs1": 1}),
        }[way]
        program.op(name, **operands).words += [] if way == "forged return" else code().op("ecall").words
    program.remote("put", 0, (0x1000, 0), (0x2000, 0), 1, 1)
    with pytest.raises(ChipError, match="cannot check" if way == "forged return" else r"race \(GEN-7\)"):
        make_bench(slices_per_group=2).run(code().load(0x2000), program)
