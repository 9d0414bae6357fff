"""The host port's registers as a UVM register model (HOST-1, HOST-7, HOST-8)."""

from collections.abc import Iterator
from typing import NamedTuple

import pyuvm

from tepin_spec.config import ChipConfig
from tepin_spec.host import CHIP_ID, LINK_TIMEOUT_AT_RESET, Register, SliceRegister, slice_address

WORD_BYTES = 4


class Field(NamedTuple):
    """A `volatile` field is one that the chip itself changes."""

    name: str
    lowest: int
    bits: int
    access: str = "RO"
    reset: int = 0
    volatile: bool = False


def _shown(bits: int = 32) -> list[Field]:
    return [Field("value", 0, bits, volatile=True)]


def _written(bits: int = 32, reset: int = 0) -> list[Field]:
    """A field for each byte, since the model applies a strobe to a whole field."""
    return [
        Field(f"byte{at // 8}", at, min(8, bits - at), "RW", reset >> at & 0xFF) for at in range(0, bits, 8)
    ]


def _chip_fields(config: ChipConfig) -> dict[Register, list[Field]]:
    shape = {"groups": config.groups, "slices": config.slices_per_group, "units": config.built_tensor_units}
    return {register: _shown() for register in Register} | {
        Register.ID: [Field("value", 0, 32, reset=CHIP_ID)],
        Register.SHAPE: [
            Field(name, 8 * at, 8, reset=count) for at, (name, count) in enumerate(shape.items())
        ],
        # Writing a 1 acts and leaves a 0.
        Register.CONTROL: [Field("start", 0, 1, "W1C")],
        Register.STATUS: [
            Field(name, at, 1, volatile=True) for at, name in enumerate(("busy", "done", "trap"))
        ],
        Register.ENTRY: _written(),
        Register.ARGUMENT: _written(),
        Register.TRAP_SLICE: _shown(8),
        Register.TRAP_CAUSE: _shown(4),
        Register.SYSTEM: _written(16),
        Register.LINK_TIMEOUT: _written(reset=LINK_TIMEOUT_AT_RESET),
    }


def _slice_fields(config: ChipConfig) -> dict[SliceRegister, list[Field]]:
    units = config.built_tensor_units
    return {register: _shown() for register in SliceRegister} | {
        SliceRegister.STATE: _shown(3),
        SliceRegister.CAUSE: _shown(4),
        SliceRegister.ACTIVITY: _shown(3),
        SliceRegister.FUSE: _written(units, (1 << units) - (1 << config.tensor_units)),
    }


class HostRegister(pyuvm.uvm_reg):
    """`kind` is its member of `Register` or `SliceRegister`."""

    def __init__(
        self, block: pyuvm.uvm_reg_block, name: str, kind: Register | SliceRegister, fields: list[Field]
    ) -> None:
        super().__init__(name, 8 * WORD_BYTES)
        self.configure(block)
        self.kind = kind
        self.writable = any(field.access != "RO" for field in fields)
        self.volatile = any(field.volatile for field in fields)
        self.named_bits = sum(((1 << field.bits) - 1) << field.lowest for field in fields)
        for field in fields:
            pyuvm.uvm_reg_field(field.name).configure(
                self, field.bits, field.lowest, field.access, field.volatile, field.reset, True, False, False
            )


class HostRegisters(pyuvm.uvm_reg_block):
    """Every register is mapped for reading and writing, so that a forbidden write reaches the chip."""

    def __init__(self, config: ChipConfig) -> None:
        super().__init__("host")
        self.map = self.create_map("map", 0, WORD_BYTES, pyuvm.uvm_endianness_e.UVM_LITTLE_ENDIAN)
        for address, register in self._registers(config):
            self.map.add_reg(register, int(address))
        self.lock_model()
        self.reset()

    def at(self, address: int) -> HostRegister | None:
        return self.map.get_reg_by_offset(address - address % WORD_BYTES)

    def __getitem__(self, address: int) -> HostRegister:
        if (register := self.at(address)) is None:
            raise KeyError(f"no register is at {address:#x}")
        return register

    def _registers(self, config: ChipConfig) -> Iterator[tuple[int, HostRegister]]:
        for kind, fields in _chip_fields(config).items():
            yield kind, HostRegister(self, kind.name, kind, fields)
        for index in range(config.slices):
            for own, fields in _slice_fields(config).items():
                yield slice_address(index, own), HostRegister(self, f"slice{index}_{own.name}", own, fields)
