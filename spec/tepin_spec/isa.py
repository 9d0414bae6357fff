"""Instruction encodings, as data. `spec/isa.md` and `spec/tile.md` give their behaviour."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

MAX_DIMENSION = 0xFFFF
MX_BLOCK = 32


class Slot(IntEnum):
    """The four operand slots of a tile instruction (TILE-1)."""

    D = 0
    A = 1
    B = 2
    C = 3


class Format(IntEnum):
    """What a slot holds (TILE-2)."""

    F32 = 0
    BF16 = 1
    E4M3 = 2
    E5M2 = 3
    E2M1 = 4
    IMM = 5


class Unit(IntEnum):
    """Where a tile instruction goes: its funct3."""

    TENSOR = 0
    VECTOR = 1
    COLLECTIVE = 2
    PREFETCH = 3
    REMOTE = 4


class TensorOp(IntEnum):
    """A tensor instruction's funct7: bit 0 accumulates, and bit 1 takes B as K rows of N."""

    MM_NT = 0
    MMA_NT = 1
    MM_NN = 2
    MMA_NN = 3


class VectorOp(IntEnum):
    """A vector instruction's funct7."""

    VMOV = 0
    VADD = 1
    VSUB = 2
    VMUL = 3
    VMIN = 4
    VMAX = 5
    VLT = 6
    VLE = 7
    VEQ = 8
    VSEL = 9
    VITOF = 10
    VIOTA = 11
    VABS = 12
    VEXP2 = 16
    VRCP = 17
    VRSQRT = 18
    VREDSUM = 24
    VREDMAX = 25
    VARGMAX = 26
    VQUANT_FLOOR = 32
    VQUANT_CEIL = 33


class Collective(IntEnum):
    """The low five bits of a collective's funct7. No instruction encodes HALT: `ecall` sends it (NET-5)."""

    ALLREDUCE_SUM = 0
    ALLREDUCE_MAX = 1
    ALLGATHER = 2
    BROADCAST = 3
    BARRIER = 4
    HALT = 31


class Scope(IntEnum):
    """The high two bits of a collective's funct7 (NET-1)."""

    GROUP = 0
    CHIP = 1
    SYSTEM = 2


SCOPE_SHIFT = 5


class RemoteOp(IntEnum):
    """A remote instruction's funct7 (GEN-1)."""

    PUT = 0
    PUT_FLAG = 1
    GET = 2


PEER_CHIP_SHIFT = 8


class Csr(IntEnum):
    """The control and status registers (ISA-5)."""

    MSCRATCH = 0x340
    MHARTID = 0xF14
    GROUPS = 0xFC0
    GROUPSIZE = 0xFC1
    CHIPID = 0xFC2
    CHIPS = 0xFC3


@dataclass(frozen=True)
class Operand:
    """A field of an instruction. Each piece is (lowest bit in the word, width, lowest bit in the value)."""

    name: str
    pieces: tuple[tuple[int, int, int], ...]
    signed: bool = False
    count: int | None = None
    """Values from here up are reserved, and illegal."""

    @property
    def mask(self) -> int:
        return sum(((1 << width) - 1) << at for at, width, _ in self.pieces)

    def extract(self, word: int) -> int:
        value = sum((word >> at & (1 << width) - 1) << to for at, width, to in self.pieces)
        sign = 1 << max(to + width for _, width, to in self.pieces) - 1
        return (value ^ sign) - sign if self.signed else value

    def admits(self, value: int) -> bool:
        return self.extract(self.place(value)) == value and (self.count is None or value < self.count)

    def place(self, value: int) -> int:
        return sum((value >> to & (1 << width) - 1) << at for at, width, to in self.pieces)


@dataclass(frozen=True)
class Instruction:
    """A word is this instruction when `word & mask == match` and no operand has a reserved value."""

    name: str
    match: int
    operands: tuple[Operand, ...]

    @property
    def mask(self) -> int:
        return 0xFFFF_FFFF ^ sum(operand.mask for operand in self.operands)


RD = Operand("rd", ((7, 5, 0),))
RS1 = Operand("rs1", ((15, 5, 0),))
RS2 = Operand("rs2", ((20, 5, 0),))
IMM_I = Operand("imm", ((20, 12, 0),), signed=True)
IMM_S = Operand("imm", ((7, 5, 0), (25, 7, 5)), signed=True)
IMM_B = Operand("imm", ((8, 4, 1), (25, 6, 5), (7, 1, 11), (31, 1, 12)), signed=True)
IMM_J = Operand("imm", ((21, 10, 1), (20, 1, 11), (12, 8, 12), (31, 1, 20)), signed=True)
IMM_U = Operand("imm", ((12, 20, 0),))
SHAMT = Operand("shamt", ((20, 5, 0),))
CSR = Operand("csr", ((20, 12, 0),))
UIMM = Operand("uimm", ((15, 5, 0),))
FENCE_MODE = Operand("mode", ((20, 12, 0),))
SLOT = Operand("slot", ((7, 2, 0),))
SCALED_SLOT = Operand("slot", ((7, 2, 0),), count=Slot.C)
FORMAT = Operand("format", ((25, 3, 0),), count=len(Format))
BROADCAST = Operand("broadcast", ((28, 1, 0),))
STREAM = Operand("stream", ((29, 1, 0),))
SCOPE = Operand("scope", ((25 + SCOPE_SHIFT, 2, 0),), count=len(Scope))

TILE_SETUP_OPCODE = 0x0B
TILE_OPCODE = 0x2B
REMOTE_OPCODE = 0x5B


def _family(opcode: int, operands: tuple[Operand, ...], names: str, funct7: int = 0) -> Iterator[Instruction]:
    """Instructions that differ only in funct3, named in its order; `-` is a gap."""
    for funct3, name in enumerate(names.split()):
        if name != "-":
            yield Instruction(name, opcode | funct3 << 12 | funct7 << 25, operands)


def _tile(unit: Unit, op: IntEnum, operands: tuple[Operand, ...] = (RS1, RS2)) -> Instruction:
    opcode = REMOTE_OPCODE if unit == Unit.REMOTE else TILE_OPCODE
    return Instruction(op.name.lower().replace("_", "."), opcode | unit << 12 | op << 25, operands)


SCALAR_INSTRUCTIONS = (
    Instruction("lui", 0x37, (RD, IMM_U)),
    Instruction("auipc", 0x17, (RD, IMM_U)),
    Instruction("jal", 0x6F, (RD, IMM_J)),
    Instruction("jalr", 0x67, (RD, RS1, IMM_I)),
    *_family(0x63, (RS1, RS2, IMM_B), "beq bne - - blt bge bltu bgeu"),
    *_family(0x03, (RD, RS1, IMM_I), "lb lh lw - lbu lhu"),
    *_family(0x23, (RS2, RS1, IMM_S), "sb sh sw"),
    *_family(0x13, (RD, RS1, IMM_I), "addi - slti sltiu xori - ori andi"),
    *_family(0x13, (RD, RS1, SHAMT), "- slli - - - srli"),
    *_family(0x13, (RD, RS1, SHAMT), "- - - - - srai", funct7=0x20),
    *_family(0x33, (RD, RS1, RS2), "add sll slt sltu xor srl or and"),
    *_family(0x33, (RD, RS1, RS2), "sub - - - - sra", funct7=0x20),
    *_family(0x33, (RD, RS1, RS2), "mul mulh mulhsu mulhu div divu rem remu", funct7=1),
    Instruction("fence", 0x0F, (RD, RS1, FENCE_MODE)),
    Instruction("ecall", 0x73, ()),
    Instruction("ebreak", 0x0010_0073, ()),
    *_family(0x73, (RD, CSR, RS1), "- csrrw csrrs csrrc"),
    *_family(0x73, (RD, CSR, UIMM), "- - - - - csrrwi csrrsi csrrci"),
    Instruction("wait", REMOTE_OPCODE, (RS1, RS2)),
)
TILE_INSTRUCTIONS = (
    Instruction("tset", TILE_SETUP_OPCODE, (SLOT, RS1, RS2, FORMAT, BROADCAST, STREAM)),
    Instruction("tscale", TILE_SETUP_OPCODE | 1 << 12, (SCALED_SLOT, RS1, RS2)),
    Instruction("tsetk", TILE_SETUP_OPCODE | 2 << 12, (RS1,)),
    *(_tile(Unit.TENSOR, op) for op in TensorOp),
    *(_tile(Unit.VECTOR, op) for op in VectorOp),
    *(_tile(Unit.COLLECTIVE, op, (RS1, RS2, SCOPE)) for op in Collective if op < Collective.BARRIER),
    _tile(Unit.COLLECTIVE, Collective.BARRIER, (SCOPE,)),
    Instruction("prefetch", TILE_OPCODE | Unit.PREFETCH << 12, (RS1, RS2)),
    *(_tile(Unit.REMOTE, op) for op in RemoteOp),
)
INSTRUCTIONS = {instruction.name: instruction for instruction in (*SCALAR_INSTRUCTIONS, *TILE_INSTRUCTIONS)}
_MASKS = tuple((instruction.mask, instruction) for instruction in INSTRUCTIONS.values())


def encode(name: str, /, **values: int) -> int:
    """The word for an instruction. An operand that is left out is zero."""
    instruction = INSTRUCTIONS[name]
    word = instruction.match
    for operand in instruction.operands:
        value = int(values.pop(operand.name, 0))
        if not operand.admits(value):
            raise ValueError(f"{operand.name} of {name} cannot be {value}")
        word |= operand.place(value)
    if values:
        raise ValueError(f"{name} has no operand {next(iter(values))!r}")
    return word


def decode(word: int) -> tuple[Instruction, dict[str, int]] | None:
    """A word's instruction and operands, or None if it encodes none."""
    for mask, instruction in _MASKS:
        if word & mask == instruction.match:
            values = {operand.name: operand.extract(word) for operand in instruction.operands}
            legal = all(operand.admits(values[operand.name]) for operand in instruction.operands)
            return (instruction, values) if legal else None
    return None
