"""The scalar core against Unicorn, and what Tepin adds to RV32IM."""

import random

import numpy as np
import pytest
import unicorn
from unicorn.riscv_const import UC_RISCV_REG_X0

from tepin_spec import isa
from tepin_spec.errors import ChipError
from tepin_spec.isa import Csr
from tepin_spec.machine import Cause

DATA, BASE = 0x8000, 31
CORNERS = [0, 1, 2, 31, 32, 0x7FFF_FFFF, 0x8000_0000, 0xFFFF_FFFF, 0xFFFF_FFFE, 0x8000, 0xFFFF]
SIZES = {"lb": 1, "lbu": 1, "sb": 1, "lh": 2, "lhu": 2, "sh": 2, "lw": 4, "sw": 4}
COMMON = [
    each for each in isa.SCALAR_INSTRUCTIONS if each.match & 0x7F not in (0x0F, 0x73, isa.REMOTE_OPCODE)
]


def random_program(program, rng):
    """Forward jumps inside a loop of three passes. x30 counts, and x31 points at the data."""
    program.li(30, 3).li(BASE, DATA + 0x800)
    start = len(program.words)
    for _ in range(60):
        for register in rng.sample(range(1, 30), 2):
            program.li(register, rng.choice([*CORNERS, rng.getrandbits(32), rng.getrandbits(32)]))
        for instruction in rng.choices(COMMON, k=4):
            values = {each.name: each.extract(rng.getrandbits(32)) for each in instruction.operands}
            if "rd" in values:
                values["rd"] %= 30
            if instruction.name in SIZES:
                values.update(rs1=BASE, imm=values["imm"] & -SIZES[instruction.name])
            jumps = instruction.match & 0x7F in (0x63, 0x67, 0x6F)
            if instruction.name == "jalr":
                values.update(rs1=29, imm=rng.choice([12, 13]))
                program.op("auipc", rd=29)
            elif jumps:
                values["imm"] = 8
            program.op(instruction.name, **values)
            if jumps:
                program.op("addi", rd=1, rs1=1, imm=1)
            if "rd" in values:  # keeps every result in sight
                program.op("sw", rs2=values["rd"], rs1=BASE, imm=len(program.words) * 4 % 2048)
    program.op("addi", rd=30, rs1=30, imm=-1).op("beq", rs1=30, imm=8)
    return program.op("jal", imm=4 * (start - len(program.words)))


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_against_unicorn(rtl, code, seed):
    rng = random.Random(seed)
    program, data = random_program(code(), rng), rng.randbytes(0x1000)
    rtl.chip.write(0, DATA, data)
    assert not rtl.run(program)

    oracle = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
    oracle.mem_map(0, 0x10000)
    oracle.mem_write(0, np.array(program.words, np.uint32).tobytes())
    oracle.mem_write(DATA, data)
    oracle.emu_start(0, program.last_pc + 4, count=100_000)
    assert rtl.chip.registers(0) == tuple(oracle.reg_read(UC_RISCV_REG_X0 + index) for index in range(32))
    assert rtl.chip.read(0, DATA, 0x1000) == oracle.mem_read(DATA, 0x1000)
    assert rtl.chip.pc(0) == program.last_pc + 4


@pytest.mark.parametrize(
    ("name", "offset"), [("jal", 0xFFFFC), ("jal", -0xAAAA8), ("beq", 0xFFC), ("beq", -0xAA8)]
)
def test_far_jumps(rtl, name, offset):
    rtl.chip.write(0, 0x100000, isa.encode(name, imm=offset).to_bytes(4, "little"))
    assert rtl.chip.run(0x100000).traps[0].pc == 0x100000 + offset  # a zero word is illegal


def test_a_word_is_illegal_exactly_when_the_tables_say_so(make_bench, code):
    rng = random.Random(0)
    words = [each.match ^ 1 << bit for each in isa.INSTRUCTIONS.values() for bit in range(32)]
    words += [each.match | operand.mask for each in isa.INSTRUCTIONS.values() for operand in each.operands]
    words += [rng.getrandbits(32) | 3 for _ in range(500)]
    for word in set(words):
        decoded = isa.decode(word)
        if decoded and "csr" in decoded[1]:
            continue
        chip = make_bench(hbm_mib=1, max_instructions=1).chip
        chip.write(0, 0, word.to_bytes(4, "little"))
        try:
            illegal = [trap.cause for trap in chip.run(0).traps] == [Cause.ILLEGAL_INSTRUCTION]
        except ChipError:  # it ran, and the limit stopped the next one
            illegal = False
        assert illegal == (decoded is None), hex(word)


def test_csrs(make_bench, code):
    """ISA-5."""
    bench, program = make_bench(groups=2, slices_per_group=3), code()
    for rd, csr in enumerate([Csr.MHARTID, Csr.GROUPS, Csr.GROUPSIZE, Csr.CHIPID, Csr.CHIPS], 1):
        program.op("csrrci" if rd % 2 else "csrrs", rd=rd, csr=csr)
    program.li(20, 0xF000_00F0).li(21, 0x8000_0010)
    steps = [
        ("csrrw", 20),
        ("csrrc", 21),
        ("csrrsi", 7),
        ("csrrci", 2),
        ("csrrwi", 9),
        ("csrrs", 21),
        ("csrrs", 0),
    ]
    for rd, (name, source) in enumerate(steps, 11):
        program.op(name, rd=rd, csr=Csr.MSCRATCH, **{"uimm" if name.endswith("i") else "rs1": source})
    assert not bench.run(program)
    for index in range(6):
        x = bench.chip.registers(index)
        assert x[1:6] == (index, 2, 3, 0, 1)
        assert x[11:18] == (0, 0xF000_00F0, 0x7000_00E0, 0x7000_00E7, 0x7000_00E5, 9, 0x8000_0019)


def test_a_start_clears_all_state(rtl, code):
    """ISA-2, ISA-4. With K or the slots left over, the second run would trap."""
    dirty = code().li(7, 99).op("csrrw", csr=Csr.MSCRATCH, rs1=7).slot("a", 1, 1, "e2m1").op("tsetk", rs1=7)
    assert not rtl.run(dirty)
    clean = code().op("csrrs", rd=1, csr=Csr.MSCRATCH).op("broadcast").op("fence", rd=2, rs1=3, mode=0xFFF)
    assert not rtl.run(clean, argument=0xFFFF_FFFF)
    assert rtl.chip.registers(0) == tuple(0xFFFF_FFFF * (index == 10) for index in range(32))


def test_scalar_and_tile_accesses_keep_program_order(bench, code):
    """MEM-2."""
    program = code().li(1, 0x1000).li(2, 7).op("sw", rs1=1, rs2=2).slot("a", 0x1000, 0).slot("d", 0x1004, 0)
    assert not bench.run(program.tile("vitof", 1, 1).op("lw", rd=3, rs1=1, imm=4))
    assert bench.chip.registers(0)[3] == 0x40E0_0000
