"""The names and operand orders that the assembler and the disassembler share."""

from tepin_spec.isa import Csr, Format, Instruction, Scope, Slot

REGISTER_NAMES = (
    *("zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1"),
    *(f"a{index}" for index in range(8)),
    *(f"s{index}" for index in range(2, 12)),
    *(f"t{index}" for index in range(3, 7)),
)
REGISTERS = {
    **{name: index for index, name in enumerate(REGISTER_NAMES)},
    **{f"x{index}": index for index in range(32)},
    "fp": 8,
}
REGISTER_FIELDS = ("rd", "rs1", "rs2")
FLAG_FIELDS = ("broadcast", "stream")
NAMED_FIELDS = {
    field: {member.name.lower(): int(member) for member in names}
    for field, names in (("slot", Slot), ("format", Format), ("scope", Scope), ("csr", Csr))
}
FULL_FENCE = 0xFF  # the mode of a plain `fence`

_LOAD, _STORE, _BRANCH, _JAL, _JALR = 0x03, 0x23, 0x63, 0x6F, 0x67


def has_memory_operand(instruction: Instruction) -> bool:
    """Whether its last two operands are written `offset(register)`."""
    return instruction.match & 0x7F in (_LOAD, _STORE, _JALR)


def is_pc_relative(instruction: Instruction) -> bool:
    return instruction.match & 0x7F in (_BRANCH, _JAL)


def split_constant(value: int) -> tuple[int, int]:
    """The operands of the `lui` and `addi` that build `value` modulo 2^32."""
    low = ((value & 0xFFF) ^ 0x800) - 0x800
    return (value - low) >> 12 & 0xFFFFF, low
