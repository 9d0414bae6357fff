"""The written spec, its rendered tables and the code that cites it stay in step."""

import re
from collections import Counter
from pathlib import Path

import pytest

from tepin_spec import host, isa, tables
from tepin_spec.machine import Activity, Cause

ROOT = Path(__file__).parents[2]
SPEC = ROOT / "spec"
DEFINED = Counter(
    rule for page in SPEC.glob("*.md") for rule in re.findall(r"\*\*([A-Z]+-\d+)\*\*", page.read_text())
)
SOURCES = ("spec", "hw", "refmodel", "fsim", "compiler", "verif", "tepin", "tests", "docs")


def unknown_rules(text):
    prefixes = "|".join({rule.split("-")[0] for rule in DEFINED})
    return set(re.findall(rf"\b(?:{prefixes})-\d+\b", text)) - DEFINED.keys()


@pytest.mark.parametrize("page", tables.PAGES)
def test_rendered_tables_are_current(page):
    assert (SPEC / page).read_text() == tables.render(page), "run `make spec`"


def test_each_rule_is_defined_once():
    assert DEFINED
    assert [rule for rule, count in DEFINED.items() if count > 1] == []


def test_every_cited_rule_exists():
    planted = "TU-" + "99"
    assert unknown_rules(f"TU-4 and {planted}") == {planted}
    files = (path for folder in SOURCES for path in (ROOT / folder).rglob("*"))
    texts = (path for path in files if path.suffix in (".py", ".md", ".cpp", ".h"))
    assert {str(path): rules for path in texts if (rules := unknown_rules(path.read_text()))} == {}


def test_every_tile_instruction_is_described():
    pages = ("tile", "tensor", "vector", "collectives", "remote")
    text = "".join((SPEC / f"{page}.md").read_text() for page in pages)
    assert [item.name for item in isa.TILE_INSTRUCTIONS if f"`{item.name}" not in text] == []


def test_codes_and_addresses_match_their_pages():
    core, registers = (SPEC / "isa.md").read_text(), (SPEC / "host.md").read_text()
    for cause in list(Cause)[1:]:
        assert f"| `{cause.name}` | {cause.value} |" in core
    for csr in isa.Csr:
        assert f"| `{csr.name.lower()}` | `0x{csr.value:03X}` |" in core
    for activity in Activity:
        assert f"| `{activity.name}` | {activity.value} |" in registers
    for register in (*host.Register, *host.SliceRegister):
        assert re.search(rf"^\|[^|]*`0x{register.value:02X}`[^|]*\|[^|]*`{register.name}`", registers, re.M)
