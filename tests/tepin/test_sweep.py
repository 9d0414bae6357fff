"""`tepin sweep`: its ranges, its front, its outputs, and a real sweep."""

import csv
import importlib
import json
import shutil

import numpy as np
import pytest

import tepin
from tepin_verif.cluster import Outcome
from tepin_verif.sweep.results import Point, as_csv, unbeaten
from tepin_verif.sweep.space import parse_ranges, points_of


def table(folder):
    with (folder / "sweep.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("argument", "values"),
    [
        ("tensor_units=1,2, 4", [1, 2, 4]),
        ("tensor_units=1..3,8", [1, 2, 3, 8]),
        ("l1_kib=12..128", [16, 32, 64, 128]),
        ("hbm_latency=64..200:64", [64, 128, 192]),
        ("prefetch=true,false", [True, False]),
        ("clock_mhz=850.5", [850.5]),
    ],
)
def test_ranges(argument, values):
    assert parse_ranges([argument]) == {argument.partition("=")[0]: values}


def test_points_are_every_combination_once():
    points = points_of({"groups": [1, 2, 1], "l1_kib": [16, 32]})
    assert [tuple(each.values()) for each in points] == [(1, 16), (1, 32), (2, 16), (2, 32)]


@pytest.mark.parametrize("values", [3, [], np.arange(1, 4), [float("nan")], "12"])
def test_values_that_are_no_list_of_numbers_are_refused(values):
    with pytest.raises(tepin.InputError, match="groups"):
        points_of({"groups": values})


def test_a_point_is_beaten_only_by_one_that_is_no_worse_anywhere():
    costs = [(1, 5, 5), (5, 1, 5), (1, 5, 5), (2, 5, 5), (9, 9, 1)]
    assert unbeaten(costs) == [True, True, True, False, True]


def test_an_error_stays_text_in_a_spreadsheet():
    assert as_csv([Point({"groups": 1}, error="=1+1")]).splitlines()[1].endswith(",'=1+1")


def test_the_table_and_the_page_show_every_point(cli, small_llama, tmp_path, monkeypatch):
    def finish(jobs, journal, **options):
        def outcome(name, units):
            figures = {"cycles": 900 // min(units, 2), "gate_equivalents": 1e6 * units, "energy_joules": 1e-3}
            value = {**figures, "latency_seconds": figures["cycles"] / 1e9, "logic_depth": 50}
            return Outcome(name, error="<b>no room") if units == 4 else Outcome(name, value)

        return [outcome(job.name, job.arguments["config"]["tensor_units"]) for job in jobs]

    monkeypatch.setattr(importlib.import_module("tepin.api.sweep"), "run_jobs", finish)
    done = cli("sweep", small_llama, "--vary", "tensor_units=1..4", "--out", tmp_path)
    assert done.returncode == 0 and "tensor_units=4 failed: <b>no room" in done.stdout
    assert [(row["tensor_units"], row["cycles"], row["pareto"], row["error"]) for row in table(tmp_path)] == [
        ("1", "900", "true", ""),
        ("2", "450", "true", ""),
        ("3", "450", "false", ""),
        ("4", "", "false", "<b>no room"),
    ]
    page = (tmp_path / "report.html").read_text()
    assert page.count("<svg") == 2 and page.count("<circle") == 6 and "&lt;b&gt;no room" in page
    assert "1 mJ" in page and "1 mJ" in done.stdout


def test_a_missing_yosys_stops_a_sweep_before_any_job(cli, small_llama, tmp_path, monkeypatch):
    def offline(name):
        raise tepin.ToolError(f"cannot fetch {name}")

    monkeypatch.setattr("tepin_verif.tools.require", offline)
    done = cli("sweep", small_llama, "--vary", "groups=0", "--out", tmp_path / "out")
    assert done.returncode == 3 and "cannot fetch yosys" in done.stderr and not (tmp_path / "out").exists()


def test_an_interrupted_sweep_says_how_to_resume(cli, small_llama, tmp_path, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(importlib.import_module("tepin.api.sweep"), "run_jobs", interrupt)
    done = cli("sweep", small_llama, "--vary", "groups=1,2", "--out", tmp_path, "--json")
    assert done.returncode == 130 and "again to resume" in done.stderr and not done.stdout


def test_a_point_that_fails_is_listed_with_its_cause(cli, smollm2, tmp_path):
    settings = shutil.copy(smollm2 / "config.json", tmp_path / "settings.json")
    done = cli("sweep", settings, "--vary", "hbm_mib=0,1", "--jobs", 1, "--out", tmp_path, "--json")
    assert done.returncode == 1
    errors = [each["error"] for each in json.loads(done.stdout)["points"]]
    assert "hbm_mib must be" in errors[0] and errors[1].startswith("the model is too big")
    assert [row["error"] for row in table(tmp_path)] == errors


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "nothing to sweep"),
        (["--vary", "tensor_unit=1"], "nearest known key is 'tensor_units'"),
        (["--vary", "groups"], "--vary takes"),
        (["--vary", "groups=4..1"], "runs backwards"),
        (["--vary", "chips=1,2"], "A point is one chip"),
        (["--vary", "l1_kib=33..60"], "33..60 holds none"),
        (["--vary", "groups='a'"], "must be a number, true or false, not 'a'"),
        (["--vary", "groups=1..4:0"], "at least 1"),
        (["--vary", "groups=1", "--vary", "groups=2"], "twice"),
        (["--vary", "hbm_latency=1..999999999"], "at most 4,096 points"),
        (["--vary", "hbm_latency=1..100", "--vary", "hbm_mib=1..100"], "at most 4,096 points"),
        (["--vary", "groups=1", "--position", "5000"], "--position must be"),
    ],
)
def test_bad_input_is_refused_before_any_job(cli, small_llama, tmp_path, arguments, cause):
    done = cli("sweep", small_llama, *arguments, "--out", tmp_path / "out")
    assert done.returncode == 2 and cause in done.stderr and not (tmp_path / "out").exists()


@pytest.mark.regress
def test_a_real_sweep_resumes_and_more_lanes_buy_latency_with_gates(small_llama, tmp_path):
    first = tepin.sweep(small_llama, config="tiny", vary={"tensor_lanes": [4]}, out=tmp_path)
    lines = []
    both = tepin.sweep(
        small_llama, config="tiny", vary={"tensor_lanes": [4, 8]}, out=tmp_path, progress=lines.append
    )
    assert lines[0].startswith("1 of 2 results come from")
    narrow, wide = both.points
    assert narrow == first.points[0] and wide.pareto
    assert wide.cycles < narrow.cycles and wide.gate_equivalents > narrow.gate_equivalents
