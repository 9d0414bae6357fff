"""The scalar core (ISA-1 to ISA-7) and the instructions that set tile state (TILE-1)."""

from typing import Any

import numpy as np

from tepin_spec import isa
from tepin_spec.isa import Collective, Csr, Scope, Unit
from tepin_spec.machine import Cause

from ..state import WORD_MASK, C, Stop, Touch, Undefined
from .accesses import note_scalar
from .primitives import Record, compiled, inlined, pointer

LOAD, MISC_MEM, OP_IMM, AUIPC, STORE, OP = 0x03, 0x0F, 0x13, 0x17, 0x23, 0x33
LUI, BRANCH, JALR, JAL, SYSTEM = 0x37, 0x63, 0x67, 0x6F, 0x73
ECALL, EBREAK = isa.encode("ecall"), isa.encode("ebreak")
WAIT_MASK, WAIT = isa.INSTRUCTIONS["wait"].mask, isa.INSTRUCTIONS["wait"].match
ALTERNATE, MULDIV = 0x20, 0x01
HALT_OPERATION = Scope.CHIP << isa.SCOPE_SHIFT | Collective.HALT  # NET-5
FORMATS, SCOPES = len(isa.Format), len(Scope)
TILE_ENCODINGS = np.array([(each.mask, each.match) for each in isa.TILE_INSTRUCTIONS], np.int64)


@inlined
def _signed(value: int) -> int:
    return (value << 32) >> 32


@inlined
def _arithmetic(funct3: int, alternate: bool, left: int, right: int) -> int:
    if funct3 == 0:
        return left - right if alternate else left + right
    if funct3 == 1:
        return left << (right & 31)
    if funct3 == 2:
        return 1 if _signed(left) < _signed(right) else 0
    if funct3 == 3:
        return 1 if left < right else 0
    if funct3 == 4:
        return left ^ right
    if funct3 == 5:
        return (_signed(left) if alternate else left) >> (right & 31)
    return left | right if funct3 == 6 else left & right


@inlined
def _multiply_or_divide(funct3: int, left: int, right: int) -> int:
    """The low 32 bits of the result count, so a product may wrap at 64."""
    if funct3 == 0:
        return left * right
    if funct3 < 4:
        return ((left if funct3 == 3 else _signed(left)) * (_signed(right) if funct3 == 1 else right)) >> 32
    wants_remainder = funct3 & 2
    if right == 0:
        return left if wants_remainder else -1
    if funct3 & 1 == 0:
        left, right = _signed(left), _signed(right)
    quotient = abs(left) // abs(right)
    if (left < 0) != (right < 0):
        quotient = -quotient
    return left - quotient * right if wants_remainder else quotient


@inlined
def _branch_taken(funct3: int, left: int, right: int) -> bool:
    if funct3 < 4:
        holds = left == right
    elif funct3 < 6:
        holds = _signed(left) < _signed(right)
    else:
        holds = left < right
    return holds != (funct3 & 1 == 1)


@inlined
def branch_offset(word: int) -> int:
    return _signed(word) >> 31 << 12 | (word & 0x80) << 4 | word >> 20 & 0x7E0 | word >> 7 & 0x1E


@inlined
def jump_offset(word: int) -> int:
    return _signed(word) >> 31 << 20 | word & 0xFF000 | word >> 9 & 0x800 | word >> 20 & 0x7FE


@inlined
def _access_fault(core: Record, address: int, size: int) -> Cause:
    """ISA-6, ISA-7."""
    if address & size - 1:
        return Cause.MISALIGNED
    return Cause.BAD_ADDRESS if address >= core.hbm_bytes else Cause.NONE


@inlined
def _load(host_address: int, funct3: int) -> int:
    bits = 8 << (funct3 & 3)
    word: Any = np.int64(pointer(host_address & ~3, np.uint32)[0])
    value = (word >> 8 * (host_address & 3)) << 64 - bits >> 64 - bits
    return value & (1 << bits) - 1 if funct3 & 4 else value


@inlined
def _store(core: Record, address: int, funct3: int, value: int) -> None:
    for byte in range(1 << funct3):
        pointer(core.hbm + address, np.uint8)[byte] = value >> 8 * byte
    pointer(core.written, np.uint8)[address >> 2] = core.epoch


@inlined
def _access_csr(core: Record, word: int, register: int) -> int:
    """The CSR's old value, or -1 if the access is illegal (ISA-5)."""
    number, kind, source = word >> 20, word >> 12 & 3, word >> 15 & 31
    if kind == 0:
        return -1
    if number == Csr.MSCRATCH:
        old = core.mscratch
        operand = source if word >> 14 & 1 else register
        core.mscratch = operand if kind == 1 else old | operand if kind == 2 else old & ~operand
        return old
    if kind == 1 or source != 0:
        return -1
    if number == Csr.MHARTID:
        return core.index % (core.groups * core.group_size)
    if number == Csr.CHIPID:
        return core.index // (core.groups * core.group_size)
    if number == Csr.GROUPS:
        return core.groups
    if number == Csr.GROUPSIZE:
        return core.group_size
    return core.chips if number == Csr.CHIPS else -1


@inlined
def _is_tile_encoding(word: int) -> bool:
    for index in range(len(TILE_ENCODINGS)):
        if word & TILE_ENCODINGS[index, 0] == TILE_ENCODINGS[index, 1]:
            return True
    return False


@inlined
def _set_tile_state(core: Record, word: int, first: int, second: int) -> bool:
    """TILE-1. False if an operand has a reserved value."""
    funct3, index, element = word >> 12 & 7, word >> 7 & 3, word >> 25 & 7
    slot = core.slots[index]
    if funct3 == 0 and element < FORMATS:
        slot.address, slot.stride, slot.format = first, second, element
        slot.broadcast, slot.stream = word >> 28 & 1, word >> 29 & 1
    elif funct3 == 1 and index != C:
        slot.scale_address, slot.scale_stride = first, second
    elif funct3 == 2:
        core.k = first
    else:
        return False
    return True


@inlined
def _trap(core: Record, cause: Cause) -> Stop:
    core.cause = cause.value
    return Stop.TRAPPED


@compiled
def run_scalar(core: Record) -> Stop:
    """Runs to the next stop. `Stop.NONE` is a tile instruction that TILE-5 has yet to check."""
    x = core.x
    while True:
        pc = core.pc
        if core.retired >= core.max_instructions:
            return Stop.LIMIT
        if core.work >= core.pause_at:
            return Stop.PAUSED
        core.retired += 1
        core.work += 1

        fault = _access_fault(core, pc, np.int64(4))
        if fault != Cause.NONE:
            return _trap(core, fault)
        if pointer(core.written, np.uint8)[pc >> 2] == core.epoch:
            core.undefined = Undefined.RUNS_WRITTEN_WORD.value
            return Stop.UNDEFINED
        word: Any = np.int64(pointer(core.hbm, np.uint32)[pc >> 2])

        opcode, rd, funct3, funct7 = word & 0x7F, word >> 7 & 31, word >> 12 & 7, word >> 25
        first, second = x[word >> 15 & 31], x[word >> 20 & 31]
        immediate = _signed(word) >> 20
        result = target = pc + 4
        legal = True
        if opcode == OP_IMM:
            alternate = funct3 == 5 and funct7 == ALTERNATE
            legal = funct3 & 3 != 1 or funct7 == 0 or alternate
            result = _arithmetic(funct3, alternate, first, immediate & WORD_MASK)
        elif opcode == OP and funct7 == MULDIV:
            result = _multiply_or_divide(funct3, first, second)
        elif opcode == OP:
            alternate = funct7 == ALTERNATE and (funct3 == 0 or funct3 == 5)
            legal = funct7 == 0 or alternate
            result = _arithmetic(funct3, alternate, first, second)
        elif opcode == LUI:
            result = word & ~0xFFF
        elif opcode == AUIPC:
            result = pc + (word & ~0xFFF)
        elif opcode == JAL:
            target = pc + jump_offset(word)
        elif opcode == JALR and funct3 == 0:
            target = first + immediate & ~1
        elif opcode == BRANCH and funct3 >> 1 != 1:
            rd = 0
            if _branch_taken(funct3, first, second):
                target = pc + branch_offset(word)
        elif opcode == LOAD and funct3 != 3 and funct3 < 6:
            address = first + immediate & WORD_MASK
            fault = _access_fault(core, address, 1 << (funct3 & 3))
            if fault != Cause.NONE:
                return _trap(core, fault)
            if core.clock and note_scalar(core, word, Touch.READ.value, address, 1 << (funct3 & 3)):
                return Stop.RACE
            result = _load(core.hbm + address, funct3)
        elif opcode == STORE and funct3 < 3:
            address = first + (immediate & ~31 | rd) & WORD_MASK
            fault = _access_fault(core, address, 1 << funct3)
            if fault != Cause.NONE:
                return _trap(core, fault)
            if core.clock and note_scalar(core, word, Touch.WRITE.value, address, 1 << funct3):
                return Stop.RACE
            _store(core, address, funct3, second)
            rd = 0
        elif opcode == isa.TILE_SETUP_OPCODE:
            legal = _is_tile_encoding(word) and _set_tile_state(core, word, first, second)
            rd = 0
        elif word & WAIT_MASK == WAIT:  # GEN-3
            fault = _access_fault(core, first, np.int64(4))
            if fault != Cause.NONE:
                return _trap(core, fault)
            core.word, core.m, core.n = word, first, second
            return Stop.WAIT
        elif opcode == isa.TILE_OPCODE or opcode == isa.REMOTE_OPCODE:
            legal = _is_tile_encoding(word) and funct7 >> isa.SCOPE_SHIFT < SCOPES
            if legal and funct3 != Unit.PREFETCH:  # TILE-7: a prefetch changes nothing
                core.word, core.unit, core.operation, core.m, core.n = word, funct3, funct7, first, second
                return Stop.NONE
        elif opcode == MISC_MEM and funct3 == 0:  # ISA-4
            rd = 0
        elif word == ECALL:
            core.word, core.unit, core.operation = word, Unit.COLLECTIVE.value, HALT_OPERATION
            core.m = core.n = 0
            return Stop.COLLECTIVE
        elif word == EBREAK:
            return _trap(core, Cause.BREAKPOINT)
        elif opcode == SYSTEM:
            result = _access_csr(core, word, first)
            legal = result >= 0
        else:
            legal = False

        if not legal:
            return _trap(core, Cause.ILLEGAL_INSTRUCTION)
        if target & 3:
            return _trap(core, Cause.MISALIGNED)
        if rd:
            x[rd] = result & WORD_MASK
        core.pc = target & WORD_MASK
