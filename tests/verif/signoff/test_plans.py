"""The plans answer for every rule of the spec, and the check that says so sees each kind of fault."""

import ast
import re
from pathlib import Path

import pytest

from tepin_spec.errors import InputError
from tepin_spec.ports import IPS
from tepin_verif.benches import coverage, list_tests
from tepin_verif.signoff.plans import PLANS, load_plan
from tepin_verif.signoff.waivers import matcher

ROOT = Path(__file__).parents[3]
PYTEST = "tests/verif/signoff/test_plans.py::test_a_sound_plan_has_no_fault"
SOUND = f"""
version = 1

[[config]]
name = "wide-link"
reason = "A flit is a whole line."
set = {{ link_bytes_per_cycle = 64 }}

[[rule]]
id = "NET-8"
checks = "Each flit is compared."
tests = ["TEST"]
coverage = ["handshake"]
proofs = ["flits"]
pytest = ["{PYTEST}"]

[[waiver]]
bins = ["handshake:cmd/back*"]
reason = "It takes one command at a time."
"""


def spec_rules():
    """The ids that the spec's pages define."""
    pages = (page.read_text() for page in sorted((ROOT / "spec").glob("*.md")))
    return [rule for page in pages for rule in re.findall(r"\*\*([A-Z]+-\d+)\b", page)]


def audit(plans, rules, proofs):
    """Every fault of the plans."""
    planned = {rule.id for plan in plans for rule in plan.rules}
    faults = [f"{rule} has no check in any plan" for rule in rules if rule not in planned]
    for plan in plans:
        faults += (f"{plan.ip}: {fault}" for fault in plan_faults(plan, rules, proofs))
    return faults


def plan_faults(plan, rules, proofs):
    if not plan.rules:
        yield "it has no plan"
    models = [coverage.points(plan.ip, chip) for chip in plan.chips.values()]
    tests, points = list_tests(plan.ip), {point for model in models for point in model}
    for rule in plan.rules:
        if rule.id not in rules:
            yield f"the spec has no rule {rule.id}"
        missing = [
            *(f"test {name}" for name in rule.names["tests"] if name not in tests),
            *(f"cover point {name}" for name in rule.names["coverage"] if name not in points),
            *(f"proof {name}" for name in rule.names["proofs"] if name not in proofs),
            *(f"pytest {name}" for name in rule.names["pytest"] if not is_pytest(name)),
        ]
        yield from (f"{rule.id} names the {what}, which does not exist" for what in missing)
    bins = {f"{point}:{name}" for model in models for point, names in model.items() for name in names}
    for pattern in (each for waiver in plan.waivers if waiver.kind == "bins" for each in waiver.patterns):
        if not any(map(matcher(pattern), bins)):
            yield f"the waiver of {pattern} matches no bin"


def is_pytest(node):
    file, _, function = node.partition("::")
    if not function.startswith("test_") or not file.endswith(".py") or not (ROOT / file).is_file():
        return False
    body = ast.parse((ROOT / file).read_text()).body
    return any(isinstance(item, ast.FunctionDef) and item.name == function for item in body)


def faults(folder, text, rules=("NET-8",)):
    (folder / "endpoint.toml").write_text(text.replace("TEST", next(iter(list_tests("endpoint")))))
    return audit([load_plan("endpoint", folder)], rules, ["flits"])


def test_the_shipped_plans_check_every_rule_and_name_only_what_exists():
    from tepin_verif.formal import PROOFS

    rules = spec_rules()
    assert "TU-3" in rules
    assert {path.stem for path in PLANS.glob("*.toml")} <= set(IPS)
    found = audit([load_plan(ip) for ip in IPS], rules, PROOFS)
    assert not found, "\n".join(found)


def test_a_sound_plan_has_no_fault(tmp_path):
    assert faults(tmp_path, SOUND) == []
    chips = load_plan("endpoint", tmp_path).chips
    assert {name: (chip.l1_kib, chip.link_bytes_per_cycle) for name, chip in chips.items()} == {
        "tiny": (16, 16),
        "wide-link": (16, 64),
    }


def test_a_rule_with_no_check_is_a_fault(tmp_path):
    assert faults(tmp_path, SOUND, ["NET-8", "NET-9"]) == ["NET-9 has no check in any plan"]


def test_an_ip_with_no_plan_is_a_fault(tmp_path):
    assert audit([load_plan("endpoint", tmp_path)], [], []) == ["endpoint: it has no plan"]


@pytest.mark.parametrize(
    ("right", "wrong", "fault"),
    [
        ('"NET-8"', '"NOT-8"', "the spec has no rule NOT-8"),
        ("TEST", "Absent", "NET-8 names the test Absent, which does not exist"),
        ('["handshake"]', '["absent"]', "NET-8 names the cover point absent, which does not exist"),
        ("flits", "absent", "NET-8 names the proof absent, which does not exist"),
        ("has_no_fault", "absent", "::test_a_sound_plan_absent, which does not exist"),
        ("test_plans.py", "test_absent.py", "names the pytest tests/verif/signoff/test_absent.py"),
        ("cmd/back*", "absent/*", "the waiver of handshake:absent/* matches no bin"),
    ],
)
def test_a_name_that_does_not_exist_is_a_fault(tmp_path, right, wrong, fault):
    assert fault in faults(tmp_path, SOUND.replace(right, wrong))[-1]


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("It takes one command at a time.", " ", "the waiver of handshake:cmd/back. has no reason"),
        ('reason = "It takes', '# "', "has no reason"),
        ('reason = "A flit', '# "', "the config wide-link has no reason"),
        (SOUND[SOUND.index("tests =") : SOUND.index("[[waiver]]")], "", "NET-8 has no check"),
        ("version = 1", "version = 2", "version must be 1, not 2"),
        ("tests =", "test =", "unknown key 'test'"),
        ('["TEST"]', '"TEST"', "must be a list of strings"),
        ("bins =", 'toggles = ["a:b"]\nbins =', "either bins or toggles"),
        ("handshake:cmd", "cmd", "must be point:bin"),
        ("[[waiver]]", "[waiver]", r"as a \[\[waiver\]\] table"),
        ("= 64", "= 63", "link_bytes_per_cycle must be"),
        ("= 64", "= 16", "repeats"),
        ("wide-link", "../link", "needs a name"),
        ("[[rule]]", "[[rule", "line"),
    ],
)
def test_a_malformed_plan_is_refused(tmp_path, right, wrong, cause):
    with pytest.raises(InputError, match=f"endpoint.toml: .*{cause}"):
        faults(tmp_path, SOUND.replace(right, wrong))
