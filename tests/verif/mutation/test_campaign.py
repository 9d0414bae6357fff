"""The draw, the verdicts and the score, with no simulator."""

from types import SimpleNamespace

import pytest

from tepin_spec.config import load_config
from tepin_spec.errors import InputError, ToolError
from tepin_verif.build.mutants import possible_mutants
from tepin_verif.mutation.campaign import draw
from tepin_verif.mutation.equivalence import Finding
from tepin_verif.mutation.results import Mutant, summarise
from tepin_verif.mutation.trial import judge

POSSIBLE = {ip: [{"name": f"{ip}-{n}"} for n in range(size)] for ip, size in (("l1", 900), ("slice", 2))}


def test_a_draw_depends_on_its_seed_and_reaches_every_ip():
    drawn = draw(POSSIBLE, 1, 10)
    assert len(drawn) == 10
    assert drawn == draw(POSSIBLE, 1, 10) != draw(POSSIBLE, 2, 10)
    assert any(mutant in POSSIBLE["slice"] for mutant in drawn)
    with pytest.raises(InputError, match="902 sites"):
        draw(POSSIBLE, 1, 903)


def test_sites_are_the_ips_own_and_no_assertion():
    def files(ip):
        mutants = possible_mutants(load_config("tiny"), ip, 1)
        assert len({mutant["name"] for mutant in mutants}) == len(mutants)
        return {place.split(":")[0] for mutant in mutants for place in (mutant["source"], *mutant["callers"])}

    assert "hw/tepin_hw/host/registers.py" in files("top")
    assert not any("/tensor/" in file or "/memory/" in file for file in files("slice"))
    assert "hw/tepin_hw/lib/assertion.py" not in files("l1")


def verdict(*, differs, failure=None, proof=""):
    def first_failure(number, first):
        if isinstance(failure, Exception):
            raise failure
        return failure

    clean = SimpleNamespace(first_difference=lambda number: differs, first_failure=first_failure)
    return judge(1, [1], lambda seed: clean, lambda number: Finding(proof))["status"]


def test_only_a_failed_test_kills():
    failed = SimpleNamespace(name="Forms", kind="Mismatch", message="wrong")
    assert verdict(differs="Forms", failure=failed) == "killed"
    assert verdict(differs="Forms", failure=ToolError("crashed")) == "undecided"
    assert verdict(differs="Forms", proof="structure") == "survived"
    assert verdict(differs=None) == "survived"
    assert verdict(differs=None, proof="structure") == "equivalent"


def test_a_later_seed_can_kill():
    failed = SimpleNamespace(name="Forms", kind="Mismatch", message="wrong")

    def recording(seed):
        return SimpleNamespace(
            first_difference=lambda number: seed == 2 and "Forms", first_failure=lambda number, first: failed
        )

    assert judge(1, [1], recording, lambda number: Finding())["status"] == "survived"
    assert judge(1, [1, 2], recording, lambda number: Finding())["by"] == "Forms, seed 2"


def test_a_bench_that_fails_with_no_mutant_gives_no_verdict():
    def recording(seed):
        raise ToolError("fails")

    with pytest.raises(ToolError):
        judge(1, [1], recording, lambda number: Finding())


@pytest.mark.parametrize(("killed", "passed"), [(98, True), (97, False)])
def test_the_score_leaves_out_only_the_equivalent(killed, passed):
    blank = dict.fromkeys(("name", "ip", "source", "module", "fault", "description"), "")
    statuses = ["killed"] * killed + ["equivalent"] * 50 + ["survived", "undecided"]
    mutants = [Mutant(**blank, callers=(), status=status) for status in statuses]
    result = summarise(mutants, seed=1, bench_seeds=[1], chip="tiny", retry=False)
    assert (result.score, result.passed, result.survived) == (killed / (killed + 2), passed, 2)
