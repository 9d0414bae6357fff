"""What `tepin regress` makes of its runs. tests/verif/cluster runs it on real workers."""

import json
import shlex
from functools import partial
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from tepin.api import regression
from tepin_spec.config import ChipConfig, load_config
from tepin_verif.benches import coverage, list_tests, run_bench
from tepin_verif.cluster import Outcome, fingerprint
from tepin_verif.signoff import runs
from tepin_verif.signoff.plans import load_plan

PLAN = """
version = 1
[[config]]
name = "three"
reason = "An odd member."
set = { slices_per_group = 3 }
[[rule]]
id = "NET-9"
checks = "Each flit is compared."
tests = ["Only"]
coverage = ["reset"]
proofs = ["flits"]
[[waiver]]
toggles = ["node:spare", "node:gone"]
reason = "It is <always> zero."
"""
SURVIVOR = {"ip": "network", "source": "node.py:12", "description": "< became <="}
MUTATION = {
    "seed": 7,
    "ips": {"network": {}},
    "killed": 49,
    "survived": 1,
    "equivalent": 3,
    "survivors": [SURVIVOR],
}
PROOF = {"name": "flits", "claim": "None is lost.", "rules": ["NET-9"], "status": "proved", "depth": 24}


@pytest.fixture
def regress(cli, tmp_path, monkeypatch):
    """Runs the command on the plan above. `answer` stands in for each job, and gets its arguments."""
    (tmp_path / "network.toml").write_text(PLAN)
    monkeypatch.setattr(regression, "load_plan", partial(load_plan, folder=tmp_path))
    out = tmp_path / "out"

    def run(answer, *options):
        def run_jobs(jobs, *_, **__):
            return [Outcome(job.name, sources=fingerprint(), **answer(**job.arguments)) for job in jobs]

        monkeypatch.setattr(regression, "run_jobs", run_jobs)
        result = cli("regress", "--bench", "network", "--seeds", 2, "--out", out, *options)
        return SimpleNamespace(
            status=result.returncode,
            said=result.stdout + result.stderr,
            report=json.loads((out / "report.json").read_text()),
            page=(out / "report.html").read_text(),
            junit=ElementTree.parse(out / "junit.xml").getroot(),
        )

    return run


def passing(config, seed, missed=(), message="", **_):
    """Odd seeds raise every bit that can move, and even ones lower it."""
    points = coverage.points("network", ChipConfig(**config))
    test = {
        "name": "Only",
        "passed": not message,
        "compared": 5,
        "cycles": 9,
        "seconds": 1,
        "message": message,
    }
    value = {
        "tests": [test],
        "coverage": {
            point: {name: int(name not in missed) for name in bins} for point, bins in points.items()
        },
        "toggles": {"node:data": "ff ff 0" if seed % 2 else "ff 0 ff", "node:spare": "3 0 0"},
        "log": "run.log",
        "files": {"run.log": message} if message else {},
    }
    return {"value": value}


def evidence(folder, mutation=MUTATION, proof=PROOF):
    (folder / "mutation.json").write_text(json.dumps(mutation))
    (folder / "proofs.json").write_text(json.dumps({"version": 1, "proofs": [proof]}))
    return "--mutation", folder / "mutation.json", "--proofs", folder / "proofs.json"


def test_merged_runs_meet_the_goals(regress, tmp_path):
    result = regress(passing, "--sign-off", "--holes", *evidence(tmp_path))
    (ip,) = result.report["ips"]
    assert (result.status, result.report["version"], result.report["sign_off"]["passed"]) == (0, 1, True)
    assert (ip["configs"], ip["runs"], ip["toggle"]["raw"], ip["toggle"]["percent"]) == (
        ["tiny", "three"],
        4,
        80,
        100,
    )
    assert [check["state"] for check in ip["rules"][0]["checks"]] == ["passed"] * 3
    assert "stale waiver: node:gone" in result.said
    for text in ("It is &lt;always&gt; zero.", "98.0%", "node.py:12", "&lt; became", "24 cycles", "1 stale"):
        assert text in result.page
    assert (result.junit.get("tests"), result.junit.get("failures")) == ("4", "0")


def test_a_hole_fails_only_the_sign_off(regress):
    short = partial(passing, missed=["in traffic"])
    result = regress(short, "--holes")
    assert (result.status, result.report["passed"], result.report["sign_off"]["passed"]) == (0, True, False)
    assert "  reset:in traffic\n" in result.said
    (rule,) = result.report["ips"][0]["rules"]
    assert (rule["state"], [check["state"] for check in rule["checks"]]) == (
        "open",
        ["passed", "open", "not_run"],
    )
    assert result.page.count("Not run. Give the JSON") == 2
    assert regress(short, "--sign-off").status == 1


@pytest.mark.parametrize(
    ("options", "changes", "shortfall"),
    [
        (["--seeds", 1], {}, "network: toggle coverage is 0.0%, short of 95%"),
        (["--config", "tiny"], {}, "network: chips of its plan were not run: three"),
        ([], {"mutation": MUTATION | {"killed": 48}}, "97.9% of the mutants were killed, short of 98%"),
        ([], {"proof": PROOF | {"status": "vacuous"}}, "the proof flits is not proved: vacuous"),
    ],
)
def test_each_shortfall_keeps_it_from_sign_off(regress, tmp_path, options, changes, shortfall):
    result = regress(passing, "--sign-off", *options, *evidence(tmp_path, **changes))
    assert (result.status, result.report["sign_off"]["shortfalls"]) == (1, [shortfall])


def test_failures_are_grouped_and_their_text_stays_text(regress):
    def failing(config, seed, **_):
        if (config["slices_per_group"], seed) == (2, 2):
            return {"error": "the build failed", "exit_status": 3}
        return passing(config, seed, message=f"<b>flit {seed} is {seed:#x}\x1b</b>")

    result = regress(failing)
    groups = [(group["signature"], len(group["failures"])) for group in result.report["failures"]]
    assert (result.status, groups) == (1, [("<b>flit # is #\x1b</b>", 3), ("the build failed", 1)])
    assert "<b>flit" not in result.page
    assert "\x1b" not in result.said
    assert [result.junit.get(key) for key in ("tests", "failures", "errors")] == ["4", "3", "1"]
    assert regress(lambda **_: {"error": "the build failed"}).status == 3


def test_a_real_failure_has_its_log_and_a_command_that_runs_it_again(regress, monkeypatch, tmp_path):
    test = next(iter(list_tests("network")))
    monkeypatch.setattr(runs, "run_bench", partial(run_bench, test=test, corrupt="down0_data"))
    result = regress(lambda **job: {"value": runs.simulate(**job)}, "--config", "tiny", "--seeds", 1)
    ((failure,),) = (group["failures"] for group in result.report["failures"])
    assert (result.status, result.report["ips"][0]["toggle"]["hit"]) == (1, 0)
    assert "a run with a failed test counts no toggle" in result.said
    assert failure["message"].splitlines()[0] in (tmp_path / failure["log"]).read_text()
    assert shlex.split(failure["repeat"]) == [
        "tepin",
        "sim",
        "network",
        "--config",
        "tiny",
        "--test",
        test,
        "--seed",
        "1",
    ]


def test_a_chip_of_a_plan_is_written_for_its_repeat_command(regress):
    result = regress(partial(passing, message="wrong"))
    commands = [shlex.split(each["repeat"]) for each in result.report["failures"][0]["failures"]]
    assert {load_config(words[4]).slices_per_group for words in commands} == {2, 3}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--bench", "nothing"], "the bench must be one of"),
        (["--config", "nothing"], "neither a preset"),
        (["--seeds", 0], "--seeds must be"),
        (["--seeds", 10**9], "at most 100,000 runs"),
        (["--seed", -1], "the seed must be"),
        (["--jobs", 0], "--jobs must be"),
        (["--scheduler", "no address"], "takes an address"),
        (["--scheduler", "tcp://127.0.0.1:1", "--jobs", 2], "Give one of the two"),
        (["--sign-off", "--no-toggles"], "needs toggle coverage"),
        (["--mutation", __file__], "is not a report of `tepin mutate`"),
        (["--proofs", "nothing.json"], "cannot read"),
    ],
)
def test_bad_input_is_refused_before_any_work(cli, tmp_path, options, cause):
    result = cli("regress", "--out", tmp_path / "out", *options)
    assert (result.returncode, cause in result.stderr, list(tmp_path.iterdir())) == (2, True, [])
