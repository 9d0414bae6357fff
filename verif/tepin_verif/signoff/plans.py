"""Reads test plans: which check answers for each spec rule, and what is waived. See `docs/signoff.md`."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tepin_spec.config import PRESETS, ChipConfig, config_from_dict
from tepin_spec.errors import InputError
from tepin_spec.files import read_text

PLAN_VERSION = 1
PLANS = Path(__file__).parents[1] / "plans"
BASE_CHIP = "tiny"
CHECK_KINDS = ("tests", "coverage", "proofs", "pytest")
_MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class Rule:
    """`checks` says in a sentence what is checked, and `names` lists the checks of each kind."""

    id: str
    checks: str
    names: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Waiver:
    """`kind` is `bins` or `toggles`."""

    kind: str
    patterns: tuple[str, ...]
    reason: str


@dataclass(frozen=True)
class Plan:
    """`chips` holds, by name, every configuration that the IP is signed off on."""

    ip: str
    rules: tuple[Rule, ...]
    waivers: tuple[Waiver, ...]
    chips: Mapping[str, ChipConfig]


def load_plan(ip: str, folder: Path = PLANS) -> Plan:
    """The plan of an IP, which is empty if it has no file."""
    path = folder / f"{ip}.toml"
    if not path.exists():
        return Plan(ip, (), (), {BASE_CHIP: PRESETS[BASE_CHIP]})
    text = read_text(path, limit=_MAX_BYTES)
    try:
        return _plan(ip, tomllib.loads(text))
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from error


def _plan(ip: str, table: dict[str, Any]) -> Plan:
    if (version := table.get("version")) != PLAN_VERSION:
        raise InputError(f"version must be {PLAN_VERSION}, not {version!r}")
    _only(table, ("version", "rule", "waiver", "config"), "a plan")
    chips = {BASE_CHIP: PRESETS[BASE_CHIP]}
    for name, chip in map(_chip, _tables(table, "config")):
        if name in chips or chip in chips.values():
            raise InputError(f"the config {name} repeats the name or the chip of another")
        chips[name] = chip
    rules, waivers = map(_rule, _tables(table, "rule")), map(_waiver, _tables(table, "waiver"))
    return Plan(ip, tuple(rules), tuple(waivers), chips)


def _rule(table: dict[str, Any]) -> Rule:
    name = _text(table, "id", "a rule")
    _only(table, ("id", "checks", *CHECK_KINDS), name)
    names = {kind: _names(table, kind, name) for kind in CHECK_KINDS}
    if not any(names.values()):
        raise InputError(f"{name} has no check. Give it some of {', '.join(CHECK_KINDS)}.")
    return Rule(name, _text(table, "checks", name), names)


def _waiver(table: dict[str, Any]) -> Waiver:
    _only(table, ("reason", "bins", "toggles"), "a waiver")
    kinds = [kind for kind in ("bins", "toggles") if table.get(kind)]
    if len(kinds) != 1:
        raise InputError("a waiver must have either bins or toggles")
    patterns = _names(table, kinds[0], "a waiver")
    for pattern in patterns:
        if ":" not in pattern:
            raise InputError(f"a waiver's pattern must be point:bin or module:signal, not {pattern!r}")
    return Waiver(kinds[0], patterns, _text(table, "reason", f"the waiver of {patterns[0]}"))


def _chip(table: dict[str, Any]) -> tuple[str, ChipConfig]:
    name = _text(table, "name", "a config")
    _only(table, ("name", "reason", "set"), f"the config {name}")
    _text(table, "reason", f"the config {name}")
    if not re.fullmatch(r"\w[\w-]*", name) or not isinstance(table.get("set"), dict):
        raise InputError(f"the config {name!r} needs a name of letters, digits, _ and -, and the table `set`")
    return name, config_from_dict({"base": BASE_CHIP, **table["set"]})


def _only(table: Mapping[str, Any], keys: tuple[str, ...], owner: str) -> None:
    for key in table:
        if key not in keys:
            raise InputError(f"{owner} has the unknown key {key!r}. It takes {', '.join(keys)}.")


def _tables(table: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    tables = table.get(key, [])
    if not isinstance(tables, list) or not all(isinstance(each, dict) for each in tables):
        raise InputError(f"write each {key} as a [[{key}]] table")
    return tables


def _text(table: Mapping[str, Any], key: str, owner: str) -> str:
    if not isinstance(text := table.get(key), str) or not text.strip():
        raise InputError(f"{owner} has no {key}")
    return " ".join(text.split())


def _names(table: Mapping[str, Any], key: str, owner: str) -> tuple[str, ...]:
    names = table.get(key, [])
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f"the {key} of {owner} must be a list of strings, not {names!r}")
    return tuple(names)
