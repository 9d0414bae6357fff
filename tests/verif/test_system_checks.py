"""The checks of status pins, of overlap and of the host's registers each fail on a planted fault."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import tepin_spec
from tepin_refmodel.memory import Region
from tepin_spec.config import PRESETS
from tepin_spec.host import SliceRegister, slice_address
from tepin_verif.benches import run_bench
from tepin_verif.benches.kit.pace import may_meet
from tepin_verif.benches.kit.registers import HostRegisters
from tepin_verif.build import emitted_verilog

TINY = PRESETS["tiny"]
UNSHRUNK = {"shrink": False}


@pytest.mark.parametrize(
    ("bench", "test", "pin", "message"),
    [
        ("core", "Mixed", "status_retired", "outside a run"),
        ("core", "Mixed", "load_req_stream", "the stream flag"),
        ("top", "ResetValues", "host_rdata", r"\(ID\) gave 0x54500000"),
        ("top", "AccessRights", "host_bresp", "the response to a write"),
        ("top", "Unmapped", "chip_trap", "the pins show"),
    ],
)
def test_a_misread_pin_fails(bench, test, pin, message, tmp_path):
    result = run_bench(bench, TINY, seed=1, test=test, corrupt=pin, options=UNSHRUNK, out_dir=tmp_path)
    assert re.search(message, result.failures[0].message)


def test_a_core_that_overlaps_nothing_fails_on_a_few_steps(tmp_path):
    def in_order(_):
        files = emitted_verilog(replace(TINY, issue_window=1), "core")
        return {name: text for name, text in files.items() if name.endswith(".v")}

    result = run_bench("core", TINY, seed=1, test="Vast", edit=in_order, out_dir=tmp_path)
    failure, shrinking = result.failures[0].message.split("\n")
    before, after = map(int, re.search(r"from (\d+) steps to (\d+)", shrinking).groups())
    assert "though nothing hinders it (TILE-8)" in failure
    assert before == 100 and 2 <= after <= 6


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
