"""A chip too large for the machine is refused before anything is generated."""

from dataclasses import replace

import pytest

from tepin_spec.config import PRESETS
from tepin_spec.errors import InputError
from tepin_verif.build import capacity, check_capacity

GIB = 1 << 30


@pytest.fixture
def memory(monkeypatch):
    return lambda gib: monkeypatch.setenv("TEPIN_MEMORY_GIB", str(gib))


@pytest.mark.parametrize(
    "command",
    [
        "sim top --out {out}",
        "sim top --simulator icarus --out {out}",
        "regress --out {out}",
        "mutate --out {out}",
        "exec {out}/halt.s --backend rtl",
        "exec {out}/halt.s --backend fsim-rtl --against rtl",
        "run {model} --tokens 1 --backend rtl",
        "verify {model} --tokens 1 --out {out}",
        "diverge {model} --tokens 1 --backend rtl --out {out}",
    ],
)
def test_every_command_refuses_jalapeno_at_once(cli, memory, monkeypatch, small_llama, tmp_path, command):
    memory(16)
    for work in ("tepin_hw.generate.emit", "tepin_compiler.compile_model"):
        monkeypatch.setattr(work, lambda *_, **__: pytest.fail("the refusal came too late"))
    (tmp_path / "halt.s").write_text("ecall\n")
    result = cli(
        *(word.format(out=tmp_path, model=small_llama) for word in command.split()), "--config", "jalapeno"
    )
    assert result.returncode == 2
    message = " ".join(result.stderr.split())
    assert all(words in message for words in ("an estimated", "16.0 GiB is available", "would do: --config"))


@pytest.mark.parametrize(
    ("config", "gib", "choice"),
    [
        (PRESETS["jalapeno"], 16, "--config slice"),
        (PRESETS["jalapeno"], 1.2, "--config small"),
        (replace(PRESETS["jalapeno"], l1_kib=256), 16, "groups = 1 and slices_per_group = 1"),
        (PRESETS["tiny"], 0.1, "Free some memory"),
    ],
)
def test_the_refusal_names_a_chip_that_fits(memory, config, gib, choice):
    memory(gib)
    with pytest.raises(InputError, match=choice):
        check_capacity(config)


def test_the_refusal_says_how_to_override_it(memory):
    memory(16)
    with pytest.raises(InputError) as refusal:
        check_capacity(PRESETS["jalapeno"])
    memory(str(refusal.value).rpartition("TEPIN_MEMORY_GIB=")[2].rstrip("."))
    check_capacity(PRESETS["jalapeno"])


def test_only_the_ip_under_test_counts(memory):
    memory(2)
    check_capacity(PRESETS["jalapeno"], "tensor", flat=True)
    with pytest.raises(InputError, match="building slice"):
        check_capacity(PRESETS["jalapeno"], "slice", flat=True)


@pytest.mark.parametrize("text", ["lots", "0", "-1", "nan"])
def test_a_bad_override_is_refused(memory, text):
    memory(text)
    with pytest.raises(InputError, match="must be a positive number"):
        check_capacity(PRESETS["tiny"])


def test_large_chips_build_their_commonest_block_apart():
    blocks = {name: capacity.block_built_apart(config) for name, config in PRESETS.items()}
    assert blocks == {"tiny": None, "small": None, "wide": "slice", "slice": "tensor", "jalapeno": "slice"}


@pytest.mark.parametrize(
    ("membership", "folder", "names"),
    [
        ("0::/jobs/one", "", ("memory.max", "memory.current", "inactive_file")),
        (
            "3:cpu:/\n4:memory:/jobs/one",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_the_limit_of_an_enclosing_cgroup_counts(monkeypatch, tmp_path, membership, folder, names):
    limit, usage, cache = names
    for group, most in (("jobs", 3 * GIB), ("jobs/one", "max")):
        (path := tmp_path / folder / group).mkdir(parents=True)
        (path / limit).write_text(f"{most}\n")
        (path / usage).write_text(f"{2 * GIB}\n")
        (path / "memory.stat").write_text(f"anon 1\n{cache} {GIB // 2}\n")
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / "meminfo").write_text(f"MemTotal: {64 << 20} kB\nMemAvailable: {8 << 20} kB\n")
    monkeypatch.delenv("TEPIN_MEMORY_GIB", raising=False)
    monkeypatch.setattr(capacity, "_MEMINFO", tmp_path / "meminfo")
    monkeypatch.setattr(capacity, "_CGROUPS", tmp_path)
    monkeypatch.setattr(capacity, "_MEMBERSHIP", tmp_path / "none")
    assert capacity.available_gib() == 8
    monkeypatch.setattr(capacity, "_MEMBERSHIP", tmp_path / "cgroup")
    assert capacity.available_gib() == 1.5
