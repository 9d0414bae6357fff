"""`tepin ppa` as a user meets it."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import tepin
from tepin_verif.ppa import Energy, read_energy_table

ROOT = Path(__file__).parents[2]
REMOTE = ("ppa", "--config", "tiny", "--ip", "remote")


def test_the_report_adds_up_and_names_source_lines(cli, tmp_path):
    done = cli(*REMOTE, "--out", tmp_path, "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 0 and report == json.loads((tmp_path / "ppa.json").read_text())
    assert report["config"] == tepin.load_config("tiny").to_dict() and report["token"] is None
    modules = report["modules"]
    for figure in ("cells", "flip_flops", "memory_bits", "gate_equivalents"):
        parts = (module["instances"] * module["size"][figure] for module in modules.values())
        assert report["size"][figure] == report["ips"]["remote"]["size"][figure] == sum(parts) > 0
    assert report["logic_depth"] == report["paths"][0]["length"] == report["paths"][0]["steps"][-1]["length"]
    assert {path["module"]: path["length"] for path in report["paths"]} == {
        name: module["logic_depth"] for name, module in modules.items()
    }
    (counter,) = (path for path in report["paths"] if path["module"] == "tepin_run_counter")
    lines = counter["steps"][-1]["lines"]
    assert any(line["place"].startswith("hw/tepin_hw/remote/runs.py:") for line in lines)
    for line in lines:
        file, number = line["place"].split(":")
        assert (ROOT / file).read_text().splitlines()[int(number) - 1].strip() == line["text"]


def test_memory_bits_are_those_of_the_rams(cli, tmp_path):
    cli("generate", "--config", "tiny", "--ip", "remote", "--out", tmp_path)
    generated = json.loads((tmp_path / "manifest.json").read_text())["modules"]
    rams = (ram for name, ram in generated.items() if name.startswith("tepin_ram_"))
    report = json.loads(cli(*REMOTE, "--out", tmp_path, "--json").stdout)
    assert report["size"]["memory_bits"] == sum(ram["instances"] * ram["memory_bits"] for ram in rams)


@pytest.mark.parametrize(("limit", "status"), [(5, 1), (60, 0)])
def test_a_path_over_the_limit_fails_the_command(cli, tmp_path, limit, status):
    done = cli(*REMOTE, "--module", "run_counter", "--max-depth", limit, "--out", tmp_path)
    assert done.returncode == status and "hw/tepin_hw/remote/runs.py:" in done.stdout
    assert (done.stdout.count(" levels to ") > 1) == ("which is over 5" in done.stdout) == bool(status)


def test_a_netlist_replaces_an_earlier_one_and_nothing_else(cli, tmp_path):
    options = ("--netlist", tmp_path / "gates", "--out", tmp_path)
    for module in ("run_walker", "run_counter"):
        assert cli(*REMOTE, "--module", module, *options).returncode == 0
    assert sorted(path.name for path in (tmp_path / "gates").iterdir()) == ["files.f", "tepin_run_counter.v"]
    (tmp_path / "gates" / "files.f").write_text("mine.v\n")
    done = cli(*REMOTE, *options)
    assert done.returncode == 2 and (tmp_path / "gates" / "files.f").read_text() == "mine.v\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--module", "run_walkr"), "the nearest is 'tepin_run_walker'"),
        (("--ip", "lane"), "the IP must be one of"),
        (("--liberty", "missing.lib"), "cannot read missing.lib"),
        (("--liberty", __file__), "not a usable Liberty file"),
        (("--max-depth", "0"), "from 1 up"),
        (("--model", "any"), "whole chip"),
        (("--energy-table", "mine.toml"), "--model"),
    ],
)
def test_bad_input_is_refused(cli, tmp_path, options, cause):
    done = cli(*REMOTE, *options, "--out", tmp_path / "out")
    assert done.returncode == 2 and cause in done.stderr and not (tmp_path / "out").exists()


def test_the_summary_gives_each_parts_share_and_the_table_to_copy(cli, tmp_path, monkeypatch):
    report = tepin.ppa(config="tiny", ip="remote", module="run_counter", out=tmp_path)
    energy = Energy("mine", 4e-6, {"hbm": 3e-6, "clock": 1e-6}, {"tensor": 2e-6}, activity=None)
    monkeypatch.setattr("tepin.api.ppa.ppa", lambda **_: replace(report, energy_estimate=energy))
    lines = [" ".join(line.split()) for line in cli("ppa").stdout.splitlines()]
    assert {"hbm 3.000 75.0%", "total with no gating 6.000 150.0%"} <= set(lines)
    (table,) = (line.partition("copy of ")[2] for line in lines if "--energy-table" in line)
    assert read_energy_table(table) == read_energy_table()


@pytest.mark.parametrize("position", [-1, 2048])
def test_a_position_outside_the_models_context_is_refused(cli, small_llama, tmp_path, position):
    done = cli("ppa", "--config", "tiny", "--model", small_llama, "--position", position, "--out", tmp_path)
    assert done.returncode == 2 and "--position must be from 0 to 2,047" in done.stderr


@pytest.mark.regress
def test_a_tokens_energy_follows_its_weights_and_gating_saves_some(cli, small_llama, tmp_path):
    def estimate(precision):
        options = ("--model", small_llama, "--precision", precision, "--position", 16, "--out", tmp_path)
        report = json.loads(cli("ppa", "--config", "small", *options, "--json").stdout)
        assert report["token"] == {"model": str(small_llama), "precision": precision, "position": 16}
        return report["energy_estimate"]

    wide, narrow = estimate("bf16"), estimate("mxfp4")
    assert wide["parts"]["hbm"] > narrow["parts"]["hbm"] > 0
    assert wide["activity"]["products"]["mxfp4"] == 0 < narrow["activity"]["products"]["mxfp4"]
    assert all(joules > 0 for joules in (*wide["parts"].values(), *wide["saved_by_gating"].values()))


@pytest.mark.regress
def test_no_path_in_small_is_over_60_levels(cli, tmp_path):
    assert cli("ppa", "--config", "small", "--max-depth", 60, "--out", tmp_path).returncode == 0
