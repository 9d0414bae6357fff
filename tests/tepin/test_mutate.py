"""`tepin mutate`, on the network's bench."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import tepin
from tepin_spec.config import load_config
from tepin_spec.errors import InputError, ToolError
from tepin_verif.benches import run_bench
from tepin_verif.build.mutants import mutated_verilog, possible_mutants
from tepin_verif.mutation.equivalence import Prover
from tepin_verif.mutation.recording import Recording, build_simulator
from tepin_verif.progress import silent

ROOT = Path(__file__).parents[2]
COUNT = 10


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    out = tmp_path_factory.mktemp("mutate")
    options = ["--seed", "1", "--count", str(COUNT), "--ip", "network", "--jobs", "1", "--out", out, "--json"]
    done = subprocess.run([sys.executable, "-m", "tepin", "mutate", *options], capture_output=True, text=True)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["passed"] else 1)
    return out, report


@pytest.fixture(scope="module")
def verilog(campaign):
    names = [mutant["name"] for mutant in campaign[1]["mutants"]]
    return mutated_verilog(load_config("tiny"), "network", 1, names, silent)


def test_the_bench_kills_mutants_of_real_source_lines(campaign):
    out, report = campaign
    assert report == json.loads((out / "mutation.json").read_text())
    assert report["killed"] + report["equivalent"] + report["survived"] == COUNT
    assert report["killed"] >= COUNT // 2
    assert report["undecided"] == 0
    for mutant in report["mutants"]:
        file, line = mutant["source"].split(":")
        first_word = mutant["description"].split("`")[-2].split()[0]
        assert first_word in (ROOT / file).read_text().splitlines()[int(line) - 1]


def test_a_second_run_resumes(campaign):
    said = []
    result = tepin.mutate(count=COUNT, ips=["network"], out=campaign[0], progress=said.append)
    assert result.killed == campaign[1]["killed"]
    assert any("1 of 1 results come from" in line for line in said)


def test_the_prover_clears_no_mutant_that_the_bench_killed(campaign, verilog, tmp_path):
    prover = Prover(verilog, load_config("tiny"), "network", tmp_path)
    killed = [n for n, mutant in enumerate(campaign[1]["mutants"], 1) if mutant["status"] == "killed"]
    assert not any(prover.prove(number).proof for number in killed[:2])


@pytest.mark.regress
def test_a_bench_that_fails_with_no_mutant_is_refused(campaign, verilog, tmp_path):
    number = next(n for n, mutant in enumerate(campaign[1]["mutants"], 1) if mutant["status"] == "killed")
    select = verilog["tepin_mutant_select.v"].replace("number = 0", f"number = {number}")
    simulator = build_simulator(verilog | {"tepin_mutant_select.v": select}, load_config("tiny"), "network")
    with pytest.raises(ToolError, match="with no mutant selected"):
        Recording(simulator, load_config("tiny"), "network", 1, tmp_path)


@pytest.mark.regress
def test_two_workers_stop_at_ctrl_c_and_resume(tmp_path):
    options = ["--count", "22", "--ip", "endpoint", "--jobs", "2", "--bench-seeds", "2", "--out", tmp_path]
    command = [sys.executable, "-m", "tepin", "mutate", *options, "--json"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        assert any("[1/2]" in line for line in run.stderr)
        run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.stderr.read()
    assert run.returncode == 130 and not (tmp_path / "mutation.json").exists()
    again = subprocess.run(command, capture_output=True, text=True)
    report = json.loads(again.stdout)
    assert "of 2 results come from" in again.stderr
    assert (report["count"], report["bench_seeds"], report["undecided"]) == (22, [1, 2], 0)


@pytest.mark.regress
def test_a_mutant_of_one_field_leaves_the_constant_fields_driven(tmp_path):
    config = load_config("tiny")
    sites = possible_mutants(config, "l1", 3)
    names = [site["name"] for site in sites if "dropped: `channel.p.id.eq" in site["description"]]
    assert names
    simulator = build_simulator(mutated_verilog(config, "l1", 3, names, silent), config, "l1")
    assert run_bench("l1", config, seed=3, test="Edges", executable=simulator, out_dir=tmp_path).passed


def test_a_retry_draws_nothing(campaign, tmp_path):
    earlier = tmp_path / "earlier.json"
    earlier.write_text(json.dumps({**campaign[1], "survivors": [{"name": "network-gone"}]}))
    said = []
    result = tepin.mutate(ips=["network"], retry=earlier, out=tmp_path, progress=said.append)
    assert (result.retry, result.count) == (True, 0)
    assert any("network-gone is left out" in line for line in said)
    with pytest.raises(InputError, match="same --seed"):
        tepin.mutate(seed=2, retry=earlier, out=tmp_path)
    with pytest.raises(InputError, match="another --out"):
        tepin.mutate(retry=campaign[0] / "mutation.json", out=campaign[0])


@pytest.mark.parametrize(
    "bad",
    [{"count": 0}, {"count": 10**9}, {"ips": ["gpu"]}, {"seed": -1}, {"bench_seeds": 0}, {"retry": __file__}],
)
def test_bad_input_is_refused_before_any_work(bad, tmp_path):
    with pytest.raises(InputError):
        tepin.mutate(out=tmp_path / "out", **bad)
    assert not (tmp_path / "out").exists()
