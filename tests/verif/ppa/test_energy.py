"""The estimate of energy, on figures small enough to check by eye."""

from dataclasses import replace

import pytest

from tepin_spec.config import load_config
from tepin_spec.errors import InputError
from tepin_verif.ppa import Activity, Synthesis, estimate_energy, read_energy_table
from tepin_verif.ppa.analysis import Part
from tepin_verif.ppa.energy import SHIPPED_TABLE
from tepin_verif.ppa.size import Size


def holding(flip_flops):
    return Size(0, flip_flops, 0, 1_000_000, None)


UNITS = {"tensor": Part(4, holding(1000)), "vector": Part(2, holding(500)), "endpoint": Part(2, holding(100))}
CHIP = Synthesis("tepin_top", holding(10_000), 50, None, UNITS, {})
CONFIG = replace(load_config("tiny"), l1_kib=8, clock_mhz=1000)
STEP = Activity(
    cycles=2000,
    products={"bf16": 1000, "mxfp4": 1000},
    vector_operations=100,
    l1_bytes=800,
    hbm_bytes=100,
    link_bytes=10,
    busy={"tensor": 3000, "vector": 4000, "endpoint": 0},
)


def picojoules(parts):
    return pytest.approx({part: joules * 1e12 for part, joules in parts.items()})


def test_each_part_is_a_count_times_an_energy():
    energy = estimate_energy(STEP, CONFIG, CHIP, read_energy_table())
    assert picojoules(energy.saved_by_gating) == {"tensor": 25_000, "vector": 0, "endpoint": 2000}
    parts = {
        "products": 577,
        "vector": 230,
        "l1": 1000,
        "hbm": 3176,
        "links": 16,
        "clock": 73_000,
        "leakage": 20_000,
    }
    assert picojoules(energy.parts) == parts
    assert energy.joules * 1e12 == pytest.approx(sum(parts.values()))


@pytest.mark.parametrize(("kib", "each"), [(1024, 12.5), (32, 2.41)])
def test_a_larger_l1_costs_more_a_byte(kib, each):
    energy = estimate_energy(STEP, replace(CONFIG, l1_kib=kib), CHIP, read_energy_table())
    assert energy.parts["l1"] * 1e12 == pytest.approx(800 * each, rel=0.01)


def edited(tmp_path, old, new):
    assert old in SHIPPED_TABLE.read_text()
    (tmp_path / "mine.toml").write_text(SHIPPED_TABLE.read_text().replace(old, new))
    return read_energy_table(tmp_path / "mine.toml")


def test_a_users_table_may_give_bare_numbers(tmp_path):
    table = edited(tmp_path, '{ value = 31.76, source = "cited: [O]" }', "10")
    assert estimate_energy(STEP, CONFIG, CHIP, table).parts["hbm"] * 1e12 == pytest.approx(1000)


def test_a_changed_copy_does_not_pass_for_the_published_figures(tmp_path):
    shipped = read_energy_table().name
    assert edited(tmp_path, "31.76", "31.760").name == shipped
    assert edited(tmp_path, "31.76", "10").name == "mine.toml"
    assert edited(tmp_path, shipped, "our 7 nm").name == "our 7 nm"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("version = 1", "version = 2", "version must be 1"),
        ("version = 1", "version =", "line"),
        ("[picojoules]", "[joules]", "no .picojoules."),
        ("hbm_byte =", "hbm_bit =", "'hbm_bit' is none of"),
        ("hbm_byte =", "#", "lacks hbm_byte"),
        *(("31.76", value, "hbm_byte must be a number") for value in ("-1", "nan", "inf", "true", '"3"')),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        edited(tmp_path, old, new)
