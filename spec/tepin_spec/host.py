"""The host port's register map, as data. `spec/host.md` gives its behaviour."""

from enum import IntEnum, IntFlag

CHIP_ID = 0x5450_0001
SLICE_BASE = 0x1000
SLICE_STRIDE = 0x40
LINK_TIMEOUT_AT_RESET = 1 << 20


class Register(IntEnum):
    """The chip's registers, by byte address."""

    ID = 0x00
    SHAPE = 0x04
    CONTROL = 0x08
    STATUS = 0x0C
    ENTRY = 0x10
    ARGUMENT = 0x14
    TRAP_SLICE = 0x18
    TRAP_CAUSE = 0x1C
    TRAP_PC = 0x20
    CYCLES_LOW = 0x24
    CYCLES_HIGH = 0x28
    SYSTEM = 0x2C
    LINK_TIMEOUT = 0x30


class SliceRegister(IntEnum):
    """Each slice's registers, by offset."""

    STATE = 0x00
    CAUSE = 0x04
    PC = 0x08
    ACTIVITY = 0x0C
    FUSE = 0x10
    RETIRED = 0x14
    COMPUTE_CYCLES = 0x18
    MEMORY_CYCLES = 0x1C
    COLLECTIVE_CYCLES = 0x20
    DEPENDENCY_CYCLES = 0x24
    FRONT_END_CYCLES = 0x28


class Control(IntFlag):
    START = 1


class Status(IntFlag):
    BUSY = 1
    DONE = 2
    TRAP = 4


def slice_address(slice_index: int, register: SliceRegister) -> int:
    return SLICE_BASE + slice_index * SLICE_STRIDE + register
