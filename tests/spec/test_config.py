import pytest

from tepin_spec.config import LIMITS, PRESETS, ChipConfig, load_config
from tepin_spec.errors import InputError

# The benchmarks are defined on these, so they must not move.
DEFINED = {
    "tiny": (1, 2, 1, 4, 4, 16, 32, 32, 16),
    "small": (2, 2, 2, 8, 8, 64, 64, 128, 32),
    "wide": (8, 8, 1, 4, 4, 16, 32, 32, 16),
    "slice": (1, 1, 15, 64, 64, 512, 141, 160, 64),
    "jalapeno": (8, 8, 15, 64, 64, 512, 141, 160, 64),
}


@pytest.mark.parametrize("name", DEFINED)
def test_presets_are_as_defined(name):
    c = PRESETS[name]
    shape = (c.groups, c.slices_per_group, c.tensor_units, c.tensor_lanes, c.vector_lanes, c.l1_kib)
    assert (*shape, c.hbm_bytes_per_cycle, c.hbm_latency, c.link_bytes_per_cycle) == DEFINED[name]
    assert c.hbm_mib == 3456


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "chip.toml"
    path.write_bytes(newline.join(['base = "tiny" # ×', "slices_per_group = 3", ""]).encode(encoding))
    assert load_config(path).to_dict() == PRESETS["tiny"].to_dict() | {"slices_per_group": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tensor_lane = 8", "nearest known key is 'tensor_lanes'"),
        ("groups = 0", "groups must be a whole number from 1 to 16, not 0"),
        ("groups = true", "groups must be"),
        ("groups = 2.0", "groups must be"),
        ("l1_kib = 48", "power of two"),
        ("prefetch = 1", "true or false"),
        ("clock_mhz = nan", "must be a number from"),
        ("[chip]\ngroups = 2", "has no tables"),
        ("base = 'huge'", "base must be one of"),
        ("version = 2", "newer Tepin"),
        ("groups = ", "chip.toml"),
        ("#" * 70_000, "larger than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "chip.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "chip.toml")


def test_an_unknown_name_lists_the_presets():
    with pytest.raises(InputError, match="tiny, small"):
        load_config("smal")


@pytest.mark.parametrize("key", LIMITS)
def test_limits_are_inclusive(key):
    limit = LIMITS[key]
    assert getattr(ChipConfig(**{key: limit.high}), key) == limit.high
    for value in (limit.low - 1, limit.high + 1):
        with pytest.raises(InputError, match=key):
            ChipConfig(**{key: value})
