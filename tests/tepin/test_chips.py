"""`--chips` on each command."""

import json
from pathlib import Path

import pytest

import tepin
from tepin_spec.program_file import read_program

RING = Path(__file__).parents[2] / "examples" / "ring.s"
TWO = ("--config", "tiny", "--chips", 2)
INPUT = ("--tokens", "1,2,3", "--max-new-tokens", 2)


@pytest.fixture(scope="module")
def program(small_llama, tmp_path_factory):
    path = tmp_path_factory.mktemp("chips") / "two.tepin"
    return tepin.compile(small_llama, path, config="tiny", chips=2).path


@pytest.mark.parametrize("chips", [1, 3])
def test_the_ring_passes_through_every_chip(cli, chips):
    options = (
        "--config",
        "tiny",
        "--chips",
        chips,
        "--against",
        "fsim-torch",
        "--show",
        "received",
        "--json",
    )
    result = json.loads(cli("exec", RING, *options).stdout)
    assert result["passed"]
    assert result["shown"]["received"] == [[(index - 1) % (2 * chips)] for index in range(2 * chips)]


def test_the_ring_on_the_rtl(cli):
    result = json.loads(cli("exec", RING, *TWO, "--backend", "rtl", "--against", "fsim-rtl", "--json").stdout)
    assert result["passed"] and result["cycles"] > 0


def test_a_program_brings_its_chips_and_a_dump_shows_a_fault_on_the_second(cli, program, tmp_path):
    dump, compiled = tmp_path / "dump", read_program(program)
    assert cli("run", program, *INPUT, "--dump", dump).returncode == 0
    assert sorted(path.name for path in dump.iterdir()) == [f"slice{index}.bin" for index in range(4)]
    compare = ("diverge", program, *INPUT, "--against-dump", dump, "--out", tmp_path, "--json")
    assert cli(*compare).returncode == 0
    data = bytearray((dump / "slice3.bin").read_bytes())
    data[compiled.model.logits[3].address] ^= 1
    (dump / "slice3.bin").write_bytes(data)
    first = json.loads(cli(*compare).stdout)["first_divergence"]
    assert (first["slice"], first["op"]) == (3, "lm_head")


def test_every_operation_on_three_chips_is_within_its_bound(cli, small_llama, tmp_path):
    options = ("--config", "tiny", "--chips", 3, "--golden-device", "cpu", "--out", tmp_path, "--json")
    result = json.loads(cli("diverge", small_llama, *INPUT, *options).stdout)
    assert result["passed"] and result["chips"] == 3
    assert "on 3 tiny chips" in (tmp_path / "report.html").read_text()


@pytest.mark.regress
def test_verify_on_two_chips(cli, small_llama, tmp_path):
    options = (
        "--only",
        "fsim-torch,fsim-rtl,emulation",
        "--golden-device",
        "cpu",
        "--out",
        tmp_path,
        "--json",
    )
    result = json.loads(cli("verify", small_llama, *TWO, *INPUT, *options).stdout)
    assert result["chips"] == 2
    assert [each["status"] for each in result["comparisons"]].count("passed") == 3
    assert result["comparisons"][-1]["details"]["ceilings"]["hbm_bytes"] == 2 * 2 * 32


def test_what_cannot_work_is_refused(cli, small_llama, program, tmp_path):
    out = ("--out", tmp_path / "out")
    for arguments, message in (
        (("run", program, *INPUT, "--chips", 1), "is for 2 chips, not 1"),
        (("exec", program, "--config", "tiny", "--chips", 3), "is for 2 chips, not 3"),
        (("exec", RING, "--chips", 0), "from 1 to 256"),
        (("run", small_llama, *INPUT, "--chips", 0), "from 1 to 256"),
        (("compile", small_llama, *out, "--chips", 257), "from 1 to 256"),
        (("compile", small_llama, *out, *TWO, *INPUT, "--images", tmp_path / "images"), "works on one chip"),
        (("diverge", small_llama, *out, *TWO, "--backend", "rtl"), "works on one chip"),
        (("diverge", program, *out, "--against", "fsim-torch"), "works on one chip"),
        (("verify", *out, *TWO, "--only", "ip,top"), "benches test one chip"),
    ):
        result = cli(*arguments)
        assert result.returncode == 2 and message in " ".join(result.stderr.split()), arguments
    assert not any(tmp_path.iterdir())
