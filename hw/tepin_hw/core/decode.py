"""Decodes an instruction word from the tables of `tepin_spec.isa`."""

from collections import defaultdict
from enum import IntEnum
from operator import or_

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data

from tepin_spec import isa

from ..lib.select import reduce_tree


class Kind(IntEnum):
    """What executes an instruction. A word that matches nothing decodes to zero."""

    ILLEGAL = 0
    BREAKPOINT = 1
    FENCE = 2
    ARITHMETIC = 3
    LUI = 4
    AUIPC = 5
    JAL = 6
    JALR = 7
    BRANCH = 8
    MULTIPLY = 9
    DIVIDE = 10
    CSR = 11
    LOAD = 12
    STORE = 13
    TILE_SETUP = 14
    TILE = 15
    PREFETCH = 16
    HALT = 17
    WAIT = 18


CONTROL = data.StructLayout({"kind": Kind, "writes_rd": 1, "reads_rs2": 1, "alternate": 1})
"""`alternate` subtracts, or shifts arithmetically."""

_NAMES = {
    Kind.BREAKPOINT: "ebreak",
    Kind.FENCE: "fence",
    Kind.ARITHMETIC: "add sub sll slt sltu xor srl sra or and addi slti sltiu xori ori andi slli srli srai",
    Kind.LUI: "lui",
    Kind.AUIPC: "auipc",
    Kind.JAL: "jal",
    Kind.JALR: "jalr",
    Kind.BRANCH: "beq bne blt bge bltu bgeu",
    Kind.MULTIPLY: "mul mulh mulhsu mulhu",
    Kind.DIVIDE: "div divu rem remu",
    Kind.CSR: "csrrw csrrs csrrc csrrwi csrrsi csrrci",
    Kind.LOAD: "lb lh lw lbu lhu",
    Kind.STORE: "sb sh sw",
    Kind.TILE_SETUP: "tset tscale tsetk",
    Kind.PREFETCH: "prefetch",
    Kind.HALT: "ecall",
    Kind.WAIT: "wait",
}
_KINDS = {instruction.name: Kind.TILE for instruction in isa.TILE_INSTRUCTIONS} | {
    name: kind for kind, names in _NAMES.items() for name in names.split()
}
_OPCODE_BITS = 7


def field(word: Value, operand: isa.Operand) -> Value:
    """An operand's value in an instruction word."""
    pieces = sorted(operand.pieces, key=lambda piece: piece[2])
    value = Cat(Const(0, pieces[0][2]), *(word[at : at + width] for at, width, _ in pieces))
    return value.as_signed() if operand.signed else value


def funct3(word: Value) -> Value:
    return word[12:15]


def funct7(word: Value) -> Value:
    return word[25:32]


def funct3_of(name: str) -> int:
    return isa.INSTRUCTIONS[name].match >> 12 & 7


def is_one_of(word: Value, names: str) -> Value:
    """Whether `word` is one of the named instructions, given that it is of their `Kind`."""
    return funct3(word).matches(*map(funct3_of, names.split()))


def decode_into(m: Module, word: Value, control: data.View, immediate: Signal) -> None:
    """Registers the control bits and the immediate of `word`, under the conditions that `m` is in."""
    by_opcode = defaultdict(list)
    for instruction in isa.INSTRUCTIONS.values():
        by_opcode[instruction.match % (1 << _OPCODE_BITS)].append(instruction)
    with m.Switch(word[:_OPCODE_BITS]):
        for opcode, instructions in by_opcode.items():
            with m.Case(opcode):
                # At most one matches, so a tree of ORs stands for a chain of priorities.
                choices = [Mux(_matches(word, one), _control(one), 0) for one in instructions]
                m.d.sync += control.as_value().eq(reduce_tree(or_, choices))
                # A shift's amount lies in the low bits of its opcode's immediate.
                for operand in instructions[0].operands:
                    if operand.name == "imm":
                        m.d.sync += immediate.eq(field(word, operand) << (12 if operand == isa.IMM_U else 0))
        with m.Default():
            m.d.sync += control.as_value().eq(0)


def _matches(word: Value, instruction: isa.Instruction) -> Value:
    matches = (word & instruction.mask) == instruction.match
    for operand in instruction.operands:
        if operand.count is not None:
            matches &= field(word, operand) < operand.count
    return matches


def _control(instruction: isa.Instruction) -> Value:
    kind = _KINDS[instruction.name]
    bits = {
        "kind": kind,
        "writes_rd": isa.RD in instruction.operands and kind != Kind.FENCE,
        "reads_rs2": isa.RS2 in instruction.operands,
        "alternate": instruction.name in ("sub", "sra", "srai"),
    }
    return CONTROL.const(bits).as_value()
