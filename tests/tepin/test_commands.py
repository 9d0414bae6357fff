"""`generate`, `sim`, `verify`, `exec`, `disasm` and `doctor`."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tepin

EXAMPLE = Path(__file__).parents[2] / "examples" / "allreduce.s"
TINY = ("--config", "tiny")


def test_generate_needs_neither_pytorch_nor_a_tool(tmp_path):
    script = "import sys; sys.modules.update(torch=None, numba=None); from tepin.cli import main; main()"
    arguments = ["generate", *TINY, "--ip", "network", "--prefix", "acme_", "--out", tmp_path]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True, env={"PATH": "", "HOME": tmp_path})
    listed = [line for line in (tmp_path / "files.f").read_text().splitlines() if not line.startswith("//")]
    assert "acme_network.v" in listed
    assert sorted(listed) == sorted(path.name for path in tmp_path.glob("*.v"))


def test_generate_reports_progress_only_after_a_pause(tmp_path, monkeypatch):
    def lines(pause):
        monkeypatch.setattr("tepin_verif.progress._PAUSE_SECONDS", pause)
        tepin.generate(tmp_path, config="tiny", ip="network", progress=(heard := []).append)
        return heard

    assert lines(float("inf")) == []
    *earlier, last = lines(0)
    assert "elaborating tepin_network" in earlier
    assert re.fullmatch(r"converted (\d+) of \1 modules to Verilog", last)


def test_sim_lists_and_runs_a_test(cli, tmp_path):
    benches = json.loads(cli("sim", "--list", "--json").stdout)["benches"]
    assert {"tensor", "vector", "core", "l1", "network", "slice", "top"} <= benches.keys()
    result = cli(
        "sim", "network", *TINY, "--test", next(iter(benches["network"])), "--out", tmp_path, "--json"
    )
    report = json.loads(result.stdout)
    assert (result.returncode, report["passed"]) == (0, True)
    assert "<testcase" in Path(report["junit"]).read_text()


def test_verify_reports_what_ran_and_keeps_names_as_text(cli, small_llama, tmp_path):
    model = shutil.copytree(small_llama, tmp_path / "<img src=x>")
    result = cli("verify", model, *TINY, "--only", "fsim-rtl,emulation", "--out", tmp_path, "--json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert (result.returncode, report["passed"], json.loads(result.stdout)["passed"]) == (0, True, True)
    assert {item["id"]: item["status"] for item in report["comparisons"]} == {
        "ip": "not_run",
        "top": "not_run",
        "fsim-torch": "not_run",
        "fsim-rtl": "passed",
        "emulation": "passed",
    }
    page = (tmp_path / "report.html").read_text()
    assert "&lt;img src=x&gt;" in page
    assert "<img" not in page


def test_verify_exits_with_1_when_a_comparison_fails(cli, small_llama, tmp_path, monkeypatch):
    monkeypatch.setattr("tepin_verif.golden.metrics.KL_FACTOR", 0.1)
    result = cli("verify", small_llama, *TINY, "--only", "fsim-rtl", "--out", tmp_path)
    assert (result.returncode, "Suspect" in result.stdout) == (1, True)
    assert json.loads((tmp_path / "report.json").read_text())["passed"] is False


def test_verify_takes_one_comparison_by_name(small_llama, tmp_path):
    result = tepin.verify(small_llama, config="tiny", only="fsim-rtl", out=tmp_path)
    assert [item.id for item in result.comparisons if item.status == "passed"] == ["fsim-rtl"]


def test_exec_runs_the_example_on_two_backends(cli):
    result = cli("exec", EXAMPLE, *TINY, "--backend", "rtl", "--against", "fsim-rtl", "--show", "total")
    assert result.returncode == 0
    assert "total on slice 1: 40400000" in result.stdout
    assert "rtl agrees with fsim-rtl" in result.stdout


def test_exec_exits_with_1_when_backends_differ(cli, tmp_path):
    """One BF16 addend drops what a float sum keeps: 2^30 − 2^30 + 1 (TU-5)."""
    (tmp_path / "a.s").write_text("""
        la t0, a; la t1, b; la t2, out; li s0, 1; li s1, 3
        tset a, t0, zero, bf16; tset b, t1, zero, bf16; tset d, t2, zero, f32; tsetk s1; mm.nt s0, s0; halt
        .data
        a: .half 0x4E80, 0xCE80, 0x3F80, 0
        b: .half 0x3F80, 0x3F80, 0x3F80, 0
        out: .word 0
    """)
    result = cli("exec", tmp_path / "a.s", *TINY, "--against", "fsim-torch")
    assert (result.returncode, "bytes differ" in result.stdout) == (1, True)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nop\n.word 0", "illegal instruction at pc 0x00000004"),
        ("li t0, -4\nlw t0, 0(t0)", "bad address at pc 0x00000004 (a.s:2)"),
        ("csrr t0, mhartid\nbeqz t0, 1f\nbarrier chip\n1: halt", "collective mismatch"),
    ],
)
def test_exec_exits_with_3_on_a_trap(cli, tmp_path, source, message):
    (tmp_path / "a.s").write_text(source)
    result = cli("exec", tmp_path / "a.s", *TINY, "--backend", "rtl", "--against", "fsim-rtl")
    assert (result.returncode, message in result.stderr) == (3, True)
    assert "agrees" in result.stdout


def test_disasm_lists_tile_instructions(cli):
    assert "allreduce.sum t2, t2, chip" in " ".join(cli("disasm", EXAMPLE).stdout.split())


def test_doctor_names_each_tool(cli):
    tools = json.loads(cli("doctor", "--json").stdout)["tools"]
    assert [tool["name"] for tool in tools] == ["verilator", "yosys", "icarus", "libpython"]
    assert all(tool["version"] or tool["remedy"] for tool in tools)


@pytest.mark.parametrize(
    "arguments",
    [
        ("sim",),
        ("sim", "alu"),
        ("verify", "--only", "all"),
        ("exec", "missing.s"),
        ("generate", "--out", "/dev/null"),
    ],
)
def test_bad_input_exits_with_2(cli, arguments):
    result = cli(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.splitlines()[-1].startswith("tepin: error: ")
