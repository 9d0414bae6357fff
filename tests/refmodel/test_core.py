"""Random RV32IM programs against Unicorn, and what the spec adds to RISC-V."""

import random
from dataclasses import replace

import pytest
import unicorn
from unicorn import riscv_const

from tepin_refmodel import rv32
from tepin_refmodel.core import Core, Halt, Load, Store
from tepin_refmodel.memory import Memory
from tepin_spec.config import PRESETS
from tepin_spec.isa import SCALAR_INSTRUCTIONS, Csr, encode

CONFIG = PRESETS["small"]
CODE, DATA, DATA_BYTES = 0x1000, 0x8000, 64
LINK, BASE = 30, 31
EDGES = [0, 1, 2, 31, 32, 0x7FFF_FFFF, 0x8000_0000, 0xFFFF_FFFE, 0xFFFF_FFFF]
RUNNABLE = [each for each in SCALAR_INSTRUCTIONS if each.name not in ("ecall", "ebreak", "wait")]


def random_step(rng, instruction):
    """Two words, the second of which is the instruction. A jump goes forward to the start of a step."""
    name = instruction.name
    fields = {operand.name: operand.extract(rng.getrandbits(32)) for operand in instruction.operands}
    if "rd" in fields:
        fields["rd"] = rng.choice([0, *range(12, LINK)])  # x1 to x11 keep their edge values
    if "csr" in fields:
        fields["csr"] = Csr.MSCRATCH
    if name in ("lb", "lbu", "sb", "lh", "lhu", "sh", "lw", "sw"):
        size = {"b": 1, "h": 2, "w": 4}[name[1]]
        fields |= {"rs1": BASE, "imm": rng.randrange(-DATA_BYTES // 2, DATA_BYTES // 2, size)}
    elif name == "jalr":
        fields |= {"rs1": LINK, "imm": rng.choice([8, 9, 16, 17])}
    elif name == "jal" or name.startswith("b"):
        fields["imm"] = rng.choice([4, 12])
    return [encode("auipc", rd=LINK), encode(name, **fields)]


def assert_matches_unicorn(assemble, seed):
    rng = random.Random(seed)
    words = [word for each in rng.choices(RUNNABLE, k=400) for word in random_step(rng, each)]
    registers = dict(enumerate(EDGES + [rng.getrandbits(32) for _ in range(21)], start=1))
    code = assemble(registers | {BASE: DATA + DATA_BYTES // 2}, *words, *[("addi", {})] * 2)
    memory, oracle = Memory(), unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
    oracle.mem_map(0, 0x1_0000)
    for address, data in ((CODE, code), (DATA, rng.randbytes(DATA_BYTES))):
        memory.write(address, data)
        oracle.mem_write(address, data)

    expected = []

    def record(oracle, pc, size, _):
        expected.append(
            (pc, [oracle.reg_read(riscv_const.UC_RISCV_REG_X0 + index) for index in range(12, 31)])
        )

    oracle.hook_add(unicorn.UC_HOOK_CODE, record)
    oracle.emu_start(CODE, CODE + len(code))
    core = Core(CONFIG, memory)
    core.start(CODE)
    assert len(expected) > 400
    for state in expected:
        assert (core.pc, core.x[12:31]) == state
        core.step()
    assert core.retired == len(expected)
    assert memory.read(DATA, DATA_BYTES) == oracle.mem_read(DATA, DATA_BYTES)


@pytest.mark.parametrize("seed", range(12))
def test_random_program_matches_unicorn(assemble, seed):
    """ISA-1, ISA-4: the PC and every written register at each step."""
    assert_matches_unicorn(assemble, seed)


@pytest.mark.parametrize("name", ["div", "divu", "rem", "remu", "mulh", "mulhsu", "mulhu", "sra", "slt"])
def test_every_pair_of_edges_matches_unicorn(assemble, name):
    """ISA-1: this includes division by zero and overflow."""
    code = assemble((name, {"rd": 3, "rs1": 1, "rs2": 2}))
    memory, oracle = Memory(), unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
    oracle.mem_map(0, 0x2000)
    oracle.mem_write(CODE, code)
    memory.write(CODE, code)
    core = Core(CONFIG, memory)
    for a, b in ((a, b) for a in EDGES for b in EDGES):
        oracle.reg_write(riscv_const.UC_RISCV_REG_X1, a)
        oracle.reg_write(riscv_const.UC_RISCV_REG_X2, b)
        oracle.emu_start(CODE, CODE + 4)
        core.pc, core.x[1:3] = CODE, (a, b)
        core.step()
        assert core.x[3] == oracle.reg_read(riscv_const.UC_RISCV_REG_X3), (a, b)


@pytest.mark.parametrize(
    ("table", "name", "fault"),
    [
        (rv32.ARITHMETIC, "mulhsu", rv32.ARITHMETIC["mulh"]),
        (rv32.BRANCHES, "bge", rv32.BRANCHES["bgeu"]),
        (rv32.LOADS, "lh", rv32.LOADS["lhu"]),
    ],
)
def test_a_wrong_sign_is_caught(assemble, monkeypatch, table, name, fault):
    monkeypatch.setitem(table, name, fault)
    with pytest.raises(AssertionError):
        for seed in range(12):
            assert_matches_unicorn(assemble, seed)


def load(code, config=CONFIG, **place):
    memory = Memory()
    memory.write(0, code)
    return Core(config, memory, **place)


def test_start_events_and_halt(assemble):
    """ISA-2, ISA-3: a second start sees nothing of the first."""
    core = load(
        assemble(
            ("csrrw", {"rd": 1, "csr": Csr.MSCRATCH, "rs1": 10}),
            ("sh", {"rs2": 10, "imm": 0x100}),
            ("lb", {"rd": 2, "imm": 0x101}),
            ("ecall", {}),
        )
    )
    for _ in range(2):
        assert list(core.run(0, 0x1_8234)) == [Store(4, 0x100, 2, 0x8234), Load(8, 0x101, 1, 0x82), Halt(12)]
        assert (core.x[1:3], core.retired) == ([0, 0xFFFF_FF82], 4)


def test_identity_registers(assemble):
    """ISA-5."""
    csrs = [Csr.MHARTID, Csr.GROUPS, Csr.GROUPSIZE, Csr.CHIPID, Csr.CHIPS]
    reads = [("csrrs", {"rd": rd, "csr": csr}) for rd, csr in enumerate(csrs, start=1)]
    core = load(assemble(*reads, ("ecall", {})), replace(CONFIG, groups=3), slice_index=5, chip=1, chips=4)
    assert list(core.run(0)) == [Halt(20)]
    assert core.x[1:6] == [5, 3, 2, 1, 4]


def test_prefetch(assemble):
    """TILE-7: sizes wrap, and lines past the HBM are dropped."""
    end = CONFIG.hbm_bytes
    code = assemble(
        {1: end - 130, 2: 128, 3: 0x1_0003, 4: 0x2_0004},
        ("tset", {"slot": 1, "rs1": 1, "rs2": 2, "stream": 1}),
        ("prefetch", {"rs1": 3, "rs2": 4}),
        ("ecall", {}),
    )
    prefetch, _ = load(code).run(0)
    assert (prefetch.region.lines(end), prefetch.stream) == ([end - 192, end - 128, end - 64], 1)
    assert list(load(code, replace(CONFIG, prefetch=False)).run(0)) == [Halt(40)]
