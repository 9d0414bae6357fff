"""What RV32IM's instructions compute (ISA-1), from unsigned operands. The core keeps the low 32 bits."""

import operator
from collections.abc import Callable

WORD_MASK = 0xFFFF_FFFF


def signed(word: int) -> int:
    return word - (1 << 32) if word >> 31 else word


def _quotient(a: int, b: int) -> int:
    """Rounds towards zero. Division by zero gives all ones."""
    if b == 0:
        return -1
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def _remainder(a: int, b: int) -> int:
    return a - b * _quotient(a, b)


ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "slt": lambda a, b: signed(a) < signed(b),
    "sltu": operator.lt,
    "sll": lambda a, b: a << b % 32,
    "srl": lambda a, b: a >> b % 32,
    "sra": lambda a, b: signed(a) >> b % 32,
    "mul": operator.mul,
    "mulh": lambda a, b: signed(a) * signed(b) >> 32,
    "mulhsu": lambda a, b: signed(a) * b >> 32,
    "mulhu": lambda a, b: a * b >> 32,
    "div": lambda a, b: _quotient(signed(a), signed(b)),
    "divu": _quotient,
    "rem": lambda a, b: _remainder(signed(a), signed(b)),
    "remu": _remainder,
}
IMMEDIATE_FORMS = {
    "addi": "add",
    "andi": "and",
    "ori": "or",
    "xori": "xor",
    "slti": "slt",
    "sltiu": "sltu",
    "slli": "sll",
    "srli": "srl",
    "srai": "sra",
}
BRANCHES: dict[str, Callable[[int, int], bool]] = {
    "beq": operator.eq,
    "bne": operator.ne,
    "blt": lambda a, b: signed(a) < signed(b),
    "bge": lambda a, b: signed(a) >= signed(b),
    "bltu": operator.lt,
    "bgeu": operator.ge,
}
LOADS = {"lb": (1, True), "lh": (2, True), "lw": (4, True), "lbu": (1, False), "lhu": (2, False)}
"""The size of each load, and whether it extends the sign."""
STORES = {"sb": 1, "sh": 2, "sw": 4}
CSR_UPDATES: dict[str, Callable[[int, int], int]] = {
    "csrrw": lambda old, operand: operand,
    "csrrs": lambda old, operand: old | operand,
    "csrrc": lambda old, operand: old & ~operand,
}
