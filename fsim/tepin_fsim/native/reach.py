"""Finds, before a run, whether it can use the general network. One that cannot needs no log of accesses."""

from typing import Any

import numpy as np

from tepin_spec import isa

from ..state import SCRATCH_BYTES, WORD_MASK
from .primitives import Record, inlined, pointer
from .scalar import BRANCH, EBREAK, ECALL, JAL, JALR, branch_offset, jump_offset

RETURN = isa.encode("jalr", rd=0, rs1=1, imm=0)
STACK_ENTRIES = SCRATCH_BYTES // 8


@inlined
def reaches_network(core: Record) -> bool:
    """Follows every path from the PC, and marks the words that it visits in `written`.

    A `ret` is taken to go back to after a call. Any other indirect jump may lead anywhere.
    """
    visited, stack = pointer(core.written, np.uint8), pointer(core.scratch, np.int64)
    stack[0], depth = core.pc, 1
    while depth:
        depth -= 1
        pc = stack[depth]
        while pc & 3 == 0 and pc < core.hbm_bytes and visited[pc >> 2] != core.epoch:
            visited[pc >> 2] = core.epoch
            word: Any = np.int64(pointer(core.hbm, np.uint32)[pc >> 2])
            opcode = word & 0x7F
            if word in (RETURN, ECALL, EBREAK) or word & 3 != 3:
                break
            if opcode == isa.REMOTE_OPCODE or opcode == JALR or depth == STACK_ENTRIES:
                return True
            if opcode in (JAL, BRANCH):
                stack[depth] = pc + (jump_offset(word) if opcode == JAL else branch_offset(word)) & WORD_MASK
                depth += 1
                if opcode == JAL and word >> 7 & 31 == 0:
                    break
            pc = pc + 4 & WORD_MASK
    return False
