"""Random RV32IM programs that always end, and leave their results in memory (ISA-1 to ISA-5)."""

import struct
from itertools import product
from random import Random

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.isa import Csr, encode

from .assembly import T0, T1, Assembly, Program

REGISTER_OPS = (
    *("add", "sub", "sll", "slt", "sltu", "xor", "srl", "sra", "or", "and"),
    *("mul", "mulh", "mulhsu", "mulhu", "div", "divu", "rem", "remu"),
)
BRANCHES = ("beq", "bne", "blt", "bge", "bltu", "bgeu")
LOADS = {"lb": 1, "lh": 2, "lw": 4, "lbu": 1, "lhu": 2}
STORES = {"sb": 1, "sh": 2, "sw": 4}
IMMEDIATE_OPS = ("addi", "slti", "sltiu", "xori", "ori", "andi")
CSR_OPS = ("csrrw", "csrrs", "csrrc", "csrrwi", "csrrsi", "csrrci")
SHIFTS = ("slli", "srli", "srai")
_CORNERS = (0, 1, 0xFFFF_FFFF, 0x8000_0000, 0x7FFF_FFFF)
_COUNTER, _LOG, _SCRATCH = 29, 30, 31
_SCRATCH_BYTES = 160
_LOG_OFFSET = 0x1000


def scalar_program(random: Random, base: int, length: int) -> Program:
    """About `length` random instructions, each likely to use the results just before it."""
    writer = _Writer(random, Assembly(base))
    writer.log_initial_state()
    for register in range(1, _COUNTER):
        writer.code.step()
        writer.code.li(register, writer.value())
    for _ in range(length // 4):
        writer.block()
    for register in range(_COUNTER):
        writer.code.step()
        writer.log(register)
    for name in random.sample(CSR_OPS, len(CSR_OPS)):
        writer.code.step()
        source = {"uimm" if name.endswith("i") else "rs1": random.randrange(2, _COUNTER)}
        writer.code.emit(name, rd=1, csr=Csr.MSCRATCH, **source)
        writer.log(1)
    return writer.code.finish("a random scalar program", random.getrandbits(32))


def corner_program(random: Random, base: int) -> Program:
    """Every operation and branch on each pair of extreme values, division by zero included."""
    writer = _Writer(random, code := Assembly(base))
    writer.point_at_data()
    registers = [code.li(register, value) for register, value in enumerate(_CORNERS, start=1)]
    for rs1, rs2 in product(registers, registers):
        for name in REGISTER_OPS:
            code.step()
            code.emit(name, rd=10, rs1=rs1, rs2=rs2)
            writer.log(10)
        code.step()
        for bit, name in enumerate(BRANCHES):
            code.emit(name, rs1=rs1, rs2=rs2, imm=8)
            code.emit("xori", rd=11, rs1=11, imm=1 << bit)
        writer.log(11)
    for rs1 in registers:
        for name, field, value in (
            *product(IMMEDIATE_OPS, ["imm"], (0, 1, -1, -2048, 2047)),
            *product(SHIFTS, ["shamt"], (0, 1, 31)),
        ):
            code.step()
            code.emit(name, rd=10, rs1=rs1, **{field: value})
            writer.log(10)
    return code.finish("the program of extreme values")


def far_program(random: Random, config: ChipConfig) -> Program:
    """Jumps and branches of every length, and lines of code whose addresses differ in one bit (PORT-9)."""
    code = Assembly(0x1000)
    # Clear of the main code whichever bit is flipped, and of the HBM's end however far a jump goes.
    hub = random.randrange(config.hbm_bytes // 4, config.hbm_bytes // 2, LINE_BYTES) | 0x3_0000
    islands = {hub: [encode("jalr", rs1=T0)]}
    back = encode("jalr", rs1=1)
    for bit in range(6, 32):
        if (twin := hub ^ 1 << bit) < config.hbm_bytes:
            islands[twin] = [encode("addi", rd=10, rs1=10, imm=bit), back]
            code.li(T0, twin)
            code.emit("jalr", rd=1, rs1=code.li(T1, hub))
    for name, bits in (*product(["jal"], range(4, 21)), *product(["beq"], range(4, 13))):
        while True:
            start = random.randrange(0x2_0000, config.hbm_bytes - 16, 4)
            leap = random.randrange(-(1 << bits), 1 << bits, 4)
            inside = 0x2_0000 <= start + leap < config.hbm_bytes - 16
            if (
                inside
                and abs(leap) > 8
                and all(abs(at - other) > 16 for at in (start, start + leap) for other in islands)
            ):
                break
        islands[start] = [encode(name, imm=leap, **({"rd": 11} if name == "jal" else {}))]
        islands[start + leap] = [encode("auipc", rd=12), encode("add", rd=10, rs1=10, rs2=12), back]
        code.emit("jalr", rd=1, rs1=code.li(T1, start))
        code.emit("xor", rd=10, rs1=10, rs2=11)
    code.emit("sw", rs1=code.li(T0, code.data), rs2=10)
    code.image += ((at, struct.pack(f"<{len(words)}I", *words)) for at, words in islands.items())
    return code.finish("the program of far jumps")


class _Writer:
    def __init__(self, random: Random, code: Assembly) -> None:
        self.random, self.code = random, code
        self._recent = [0, 0, 0]
        self._logged = 0

    def point_at_data(self) -> None:
        self.code.image.append((self.code.data, self.random.randbytes(2 * _SCRATCH_BYTES)))
        self.code.li(_SCRATCH, self.code.data + _SCRATCH_BYTES)
        self.code.li(_LOG, self.code.data + _LOG_OFFSET)

    def log_initial_state(self) -> None:
        """ISA-2. The two pointers are folded into x1 before they are set."""
        for pointer in (_LOG, _SCRATCH):
            self.code.emit("or", rd=1, rs1=1, rs2=pointer)
        self.point_at_data()
        for register in range(1, _LOG):
            self.code.step()
            self.log(register)
        for csr in Csr:
            self.code.step()
            self.code.emit("csrrs", rd=1, csr=csr)
            self.log(1)

    def log(self, register: int) -> None:
        self.code.emit("sw", rs1=_LOG, rs2=register, imm=4 * self._logged)
        self._logged += 1
        if self._logged == 500:
            self._logged = 0
            self.code.emit("addi", rd=_LOG, rs1=_LOG, imm=2000)

    def value(self) -> int:
        random = self.random
        short = random.getrandbits(random.randint(1, 31))
        return random.choice((random.choice(_CORNERS), random.getrandbits(32), short, -short))

    def block(self) -> None:
        self.code.step()
        kinds = (self._straight, self._branch, self._loop, self._jump, self._call)
        self.random.choices(kinds, (10, 4, 1, 1, 1))[0]()
        self.log(self._recent[-1])

    def _source(self) -> int:
        return self.random.choice((*self._recent, self.random.randrange(32), self.random.randrange(32)))

    def _target(self) -> int:
        self._recent = [*self._recent[1:], self.random.randrange(_COUNTER)]
        return self._recent[-1]

    def _straight(self) -> None:
        for _ in range(self.random.randint(1, 4)):
            self._instruction()

    def _instruction(self) -> None:
        random, emit, rs1, rs2 = self.random, self.code.emit, self._source(), self._source()
        draw = random.random()
        if draw < 0.35:
            emit(random.choice(REGISTER_OPS), rd=self._target(), rs1=rs1, rs2=rs2)
        elif draw < 0.47:
            imm = random.choice((-2048, -1, 2047, *random.choices(range(-2048, 2048), k=5)))
            emit(random.choice(IMMEDIATE_OPS), rd=self._target(), rs1=rs1, imm=imm)
        elif draw < 0.53:
            emit(random.choice(SHIFTS), rd=self._target(), rs1=rs1, shamt=random.randrange(32))
        elif draw < 0.57:
            emit(random.choice(("lui", "auipc")), rd=self._target(), imm=random.getrandbits(20))
        elif draw < 0.67:
            self.code.li(self._target(), self.value())
        elif draw < 0.81:
            name = random.choice(list(LOADS))
            emit(name, rd=self._target(), rs1=_SCRATCH, imm=self._offset(LOADS[name]))
        elif draw < 0.93:
            name = random.choice(list(STORES))
            emit(name, rs2=rs2, rs1=_SCRATCH, imm=self._offset(STORES[name]))
        elif draw < 0.99:
            self._csr(rs1)
        else:
            emit("fence", rd=random.randrange(32), rs1=rs1, mode=random.getrandbits(12))

    def _offset(self, size: int) -> int:
        reach = self.random.choice((4, 4, _SCRATCH_BYTES))
        return self.random.randrange(-reach, reach, size)

    def _csr(self, rs1: int) -> None:
        random = self.random
        name, source = random.choice((("csrr{}", "rs1"), ("csrr{}i", "uimm")))
        if random.random() < 0.7:
            self.code.emit(
                name.format(random.choice("wsc")), rd=self._target(), csr=Csr.MSCRATCH, **{source: rs1}
            )
        else:
            self.code.emit(name.format(random.choice("sc")), rd=self._target(), csr=random.choice(list(Csr)))

    def _branch(self) -> None:
        sources, pc = {"rs1": self._source(), "rs2": self._source()}, self.code.reserve()
        self._straight()
        self.code.patch(pc, self.random.choice(BRANCHES), **sources)

    def _loop(self) -> None:
        code = self.code
        code.li(_COUNTER, self.random.randint(2, 4))
        top = code.pc
        self.random.choice((self._straight, self._branch))()
        code.emit("addi", rd=_COUNTER, rs1=_COUNTER, imm=-1)
        code.emit("bne", rs1=_COUNTER, imm=top - code.pc)

    def _jump(self) -> None:
        """Over words that would trap if they ran (TRAP-2)."""
        pc = self.code.reserve()
        self.code.words += self.random.choices(
            (0, 0xFFFF_FFFF, 0x0010_0073), k=self.random.choice((0, 1, 3, 90))
        )
        self.code.patch(pc, "jal", rd=self._target())

    def _call(self) -> None:
        """Backwards through a register, whose lowest bit `jalr` must drop."""
        code, over = self.code, self.code.reserve()
        routine = code.pc
        self._straight()
        code.emit("jalr", rs1=_COUNTER)
        code.patch(over, "jal")
        offset = self.random.randrange(-2048, 2048)
        distance = routine - offset + self.random.getrandbits(1) - code.pc
        code.emit("auipc", rd=_COUNTER)
        for half in (distance // 2, distance - distance // 2):
            code.emit("addi", rd=_COUNTER, rs1=_COUNTER, imm=half)
        code.emit("jalr", rd=_COUNTER, rs1=_COUNTER, imm=offset)
