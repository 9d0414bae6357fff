"""The parts of the benches' kit that need no simulator."""

import re
from dataclasses import replace
from pathlib import Path

import tepin_spec
from tepin_refmodel.memory import Region
from tepin_spec.config import PRESETS
from tepin_spec.host import SliceRegister, slice_address
from tepin_verif.benches.kit.memory import SparseMemory, first_difference
from tepin_verif.benches.kit.pace import may_meet
from tepin_verif.benches.kit.registers import HostRegisters

TINY = PRESETS["tiny"]


def test_regions_that_share_a_byte_are_never_told_apart():
    regions = [
        Region(at, stride, rows, size)
        for at in range(7)
        for stride in (0, 4, 5)
        for rows in (1, 3)
        for size in (1, 3)
    ]
    touched = {
        region: {byte for at, size in region.runs() for byte in range(at, at + size)} for region in regions
    }
    assert all(may_meet(a, b) for a in regions for b in regions if touched[a] & touched[b])
    assert not may_meet(Region(0, 8, 3, 4), Region(4, 8, 3, 4))


def test_the_register_model_has_the_addresses_and_rights_of_the_specs_tables():
    model = HostRegisters(replace(TINY, tensor_units=9, spare_tensor_units=2))
    page = (Path(tepin_spec.__file__).parents[1] / "host.md").read_text()
    expected = {}
    for table, base in zip(
        page.split("Slice `s` has"), (0, slice_address(1, SliceRegister.STATE)), strict=True
    ):
        for addresses, names, rights in re.findall(r"^\| (`0x.*?) \| (.*?) \| (.*?) \|", table, re.MULTILINE):
            for address, name in zip(addresses.split(", "), names.split(", "), strict=True):
                expected[base + int(address.strip("`"), 16)] = name.strip("`"), "write" in rights
    seen = {register.get_address(): register for register in model.get_registers()}
    assert expected == {
        address: (register.kind.name, register.writable)
        for address, register in seen.items()
        if not register.get_name().startswith("slice0")
    }
    assert model[slice_address(1, SliceRegister.FUSE)].get_reset() == 0b110_0000_0000


def test_a_difference_across_pages_is_located():
    ours = SparseMemory(noise=1)
    theirs = ours.copy()
    assert first_difference(ours.read, theirs.read, [(1000, 3000)]) is None
    ours.write(2047, bytes(byte ^ 1 for byte in ours.read(2047, 2)))
    assert first_difference(ours.read, theirs.read, [(1000, 3000)]).startswith(
        "byte 0x7ff differs (2 of the 3000"
    )
