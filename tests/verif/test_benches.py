"""Every bench passes on sound chips, and a run reports what became of it."""

import shlex
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from tepin_spec.config import PRESETS, load_config
from tepin_spec.errors import InputError
from tepin_verif.benches import list_benches, list_tests, run_bench

TINY = PRESETS["tiny"]
OTHER_CHIPS = {
    "small": PRESETS["small"],
    "odd": replace(TINY, groups=2, slices_per_group=3, e5m2=True, issue_window=1, prefetch=False),
    "spare": replace(TINY, slices_per_group=1, spare_tensor_units=1, hbm_bytes_per_cycle=100, hbm_mib=4096),
}
# One-slice chips, by their window, tensor units, spare units, KiB of L1 and prefetch.
SWEEP = [
    (5, 2, 1, 8, True),
    *(
        pytest.param(*chip, marks=pytest.mark.regress)
        for chip in (
            (1, 2, 0, 16, False),
            (2, 1, 1, 32, True),
            (5, 3, 0, 64, False),
            (16, 1, 0, 8, False),
            (16, 3, 1, 16, True),
            (64, 2, 1, 64, True),
        )
    ),
]


def assert_passed(result):
    assert [(test.name, test.message, test.repeat) for test in result.failures] == []
    assert [test.name for test in result.tests] == list(list_tests(result.bench))


@pytest.mark.parametrize("bench", list_benches())
def test_the_bench_passes(bench, tmp_path):
    assert_passed(run_bench(bench, TINY, seed=1, out_dir=tmp_path))


@pytest.mark.regress
@pytest.mark.parametrize("chip", OTHER_CHIPS)
@pytest.mark.parametrize("bench", list_benches())
def test_the_bench_passes_on_other_chips(bench, chip, tmp_path):
    assert_passed(run_bench(bench, OTHER_CHIPS[chip], seed=2, out_dir=tmp_path))


def test_a_network_of_one_slice_passes(tmp_path):
    assert_passed(run_bench("network", OTHER_CHIPS["spare"], seed=2, out_dir=tmp_path))


@pytest.mark.regress
def test_saturating_traffic_crosses_several_groups_beside_collectives(tmp_path):
    tests = ["Messages", "Floods", "Fairness"]
    config = replace(TINY, groups=2, slices_per_group=3)
    result = run_bench("top", config, seed=3, test=tests, out_dir=tmp_path)
    assert [(test.message, test.repeat) for test in result.failures] == []


@pytest.mark.regress
@pytest.mark.parametrize(
    ("bench", "test", "keys"),
    [
        ("top", "Fairness", {"groups": 3, "slices_per_group": 1, "link_bytes_per_cycle": 8}),
        ("tensor", "RunAhead", {"hbm_bytes_per_cycle": 256, "hbm_latency": 1024}),
        ("vector", "RunAhead", {"hbm_bytes_per_cycle": 256, "hbm_latency": 1024}),
    ],
)
def test_a_stimulus_that_grows_with_the_chip_suits_its_limits(bench, test, keys, tmp_path):
    result = run_bench(bench, replace(TINY, **keys), seed=1, test=test, out_dir=tmp_path)
    assert [(test.message, test.repeat) for test in result.failures] == []


@pytest.mark.parametrize(("window", "units", "spares", "l1_kib", "prefetch"), SWEEP)
def test_overlaps_leave_fsims_memory_on_every_chip(window, units, spares, l1_kib, prefetch, tmp_path):
    config = replace(
        TINY,
        slices_per_group=1,
        issue_window=window,
        tensor_units=units,
        spare_tensor_units=spares,
        l1_kib=l1_kib,
        prefetch=prefetch,
    )
    result = run_bench("top", config, seed=window, test="Overlaps", out_dir=tmp_path)
    assert [(test.message, test.repeat) for test in result.failures] == []


def test_a_failure_gives_the_command_that_repeats_it(tmp_path):
    config, out_dir = replace(TINY, clock_mhz=123.5), tmp_path / "a folder"
    whole = run_bench("endpoint", config, seed=7, corrupt="write_req_data", out_dir=out_dir)
    failure = whole.failures[1]
    *command, chip, _, test, _, seed = shlex.split(failure.repeat)
    assert command == ["tepin", "sim", "endpoint", "--config"] and load_config(chip) == config
    again = run_bench("endpoint", chip, seed=int(seed), test=test, corrupt="write_req_data", out_dir=out_dir)
    assert [(test.name, test.message) for test in again.tests] == [(failure.name, failure.message)]
    assert failure.repeat in ElementTree.parse(whole.junit).findall(".//failure")[1].text


def test_waves_are_written_and_the_seed_changes_the_stimulus(tmp_path):
    first, second = (
        run_bench("network", TINY, seed=seed, test="Groups", waves=True, out_dir=tmp_path) for seed in (1, 2)
    )
    assert first.passed and second.passed and first.compared != second.compared
    # An FST file opens with a header block: type 0, and a length of 329.
    assert first.waves.read_bytes()[:9] == bytes(7) + (329).to_bytes(2, "big")


def test_a_test_that_compares_nothing_fails(tmp_path, monkeypatch):
    (tmp_path / "idle_bench.py").write_text(
        "import pyuvm\n"
        "from tepin_verif.benches.network import NetworkTest\n"
        "@pyuvm.test()\n"
        "class Idle(NetworkTest):\n"
        "    def stimulus(self):\n"
        "        return []\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    result = run_bench("network", TINY, seed=1, module="idle_bench", out_dir=tmp_path)
    assert [test.message for test in result.failures] == ["the scoreboard compared nothing"]
    assert ElementTree.parse(result.junit).find("testsuite").get("failures") == "1"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "cache"}, "must be one of tensor"),
        ({"test": "Form"}, "It has Forms"),
        ({"seed": -1}, "the seed must be"),
        ({"corrupt": "cmd_op"}, "no output field"),
        ({"module": "json"}, "holds no test"),
    ],
)
def test_bad_requests_are_refused_before_any_work(arguments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run_bench(**{"name": "tensor", "config": TINY, "seed": 1, "out_dir": tmp_path / "out", **arguments})
    assert not (tmp_path / "out").exists()
