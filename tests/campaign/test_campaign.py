"""Faults planted one at a time. Each must be caught, at its own operation, with the right verdict."""

import pytest
from planted import FAULTS
from planted.trial import OF_THE_MODEL, Trials

from tepin_verif.comparisons.verdict import verdict_of

# The bench tests that some fault must fail. Another fault passes Llama, which is slow.
FAILING_TESTS = {fault.bench for fault in FAULTS.values() if "ip" in fault.fails} | {
    ("top", fault.top) for fault in FAULTS.values() if "top" in fault.fails and fault.top != "Llama"
}

# A fault for most of the verdicts. Each takes minutes.
IN_FULL = (
    "compiler: RoPE off by one",
    "fsim: a truncating quantiser in one layer (rtl mode)",
    "fsim: a product's last bit (rtl mode)",
    "rtl: a sum without its last element",
    "rtl: two slices' links crossed",
    "rtl: a wrong sign on one pattern of operands",
    "spec: a reciprocal square root of 12 bits",
)


@pytest.fixture(scope="session")
def trials(tmp_path_factory):
    return Trials(tmp_path_factory.mktemp("campaign"))


def failures(comparisons):
    return {name: item.problems for name, item in comparisons.items() if item.status == "failed"}


def assert_found(trials, name, comparisons, fails):
    fault, failed = FAULTS[name], failures(comparisons)
    assert set(failed) == fails, failed

    places = []
    for mode in failed.keys() & {"fsim-torch", "fsim-rtl"}:
        assert fault.op in failed[mode][0]
        places.append(comparisons[mode].details["replay"]["first_divergence"])
    if "emulation" in failed:
        places.append(vars(trials.first_difference(name)))
    assert {(at["op"], at["layer"], at["step"]) for at in places} == {(fault.op, fault.layer, fault.step)}, (
        places
    )

    verdict = verdict_of(list(comparisons.values()))
    if fault.behind:
        assert verdict.suspects == (fault.behind, fault.culprit) and "cannot tell" in verdict.explanation
    else:
        assert verdict.suspects[0] == fault.culprit, verdict
    if fault.culprit == "ip":
        assert f"({fault.tamper.at})" in verdict.explanation
    if not fault.tamper and not fault.behind:
        assert not {"ip", "integration", "rtl"} & set(verdict.suspects)


@pytest.mark.parametrize("precision", sorted({fault.precision for fault in FAULTS.values()}))
def test_with_no_fault_the_model_passes(trials, precision):
    assert [trials.sound(precision)[name].status for name in OF_THE_MODEL] == ["passed"] * 3


@pytest.mark.parametrize(("bench", "test"), sorted(FAILING_TESTS))
def test_with_no_fault_the_bench_passes(trials, bench, test):
    assert trials.bench(None, bench, test).passed


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_found(trials, name):
    assert_found(trials, name, trials.comparisons(name), FAULTS[name].fails)


@pytest.mark.regress
def test_with_no_fault_every_comparison_passes(trials):
    assert [item.status for item in trials.every_comparison(None).values()] == ["passed"] * 5


@pytest.mark.regress
@pytest.mark.parametrize("name", IN_FULL)
def test_the_fault_is_found_by_the_whole_of_verify(trials, name):
    fault, comparisons = FAULTS[name], trials.every_comparison(name)
    # What fails in an IP fails in the chip too, but the quick campaign does not run that bench for it.
    assert_found(trials, name, comparisons, fault.fails | ({"top"} if "ip" in fault.fails else set()))
