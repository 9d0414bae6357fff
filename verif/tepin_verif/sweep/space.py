"""The values that a sweep gives each key of the configuration."""

import difflib
import itertools
import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import fields

from tepin_spec.config import LIMITS, ChipConfig
from tepin_spec.errors import InputError

MAX_POINTS = 4096
Value = int | float | bool
_RANGE = re.compile(r"(\d{1,9})\.\.(\d{1,9})(?::(\d{1,9}))?")
_KEYS = [key.name for key in fields(ChipConfig)]
_NO_KEYS = {
    "chips": "A point is one chip. Time a system with `tepin estimate --chips N`.",
    "precision": "Run a sweep for each, with --precision.",
    "position": "Run a sweep for each, with --position.",
}


def parse_ranges(arguments: Sequence[str]) -> dict[str, list[Value]]:
    """From options such as `tensor_units=1,2,4`, `hbm_latency=64..256:64` and `l1_kib=16..128`."""
    ranges: dict[str, list[Value]] = {}
    for argument in arguments:
        key, _, text = (part.strip() for part in argument.partition("="))
        _check_key(key)
        if key in ranges:
            raise InputError(f"--vary names {key} twice. Join its values with commas.")
        ranges[key] = [value for part in text.split(",") for value in _values(key, part.strip())]
    return ranges


def _values(key: str, text: str) -> Sequence[Value]:
    if not (span := _RANGE.fullmatch(text)):
        try:
            return [tomllib.loads(f"value = {text}")["value"]]
        except (ValueError, RecursionError):
            raise InputError(
                f"--vary takes KEY=1,2,4 or KEY=LOW..HIGH[:STEP], not {f'{key}={text}'[:80]!r}"
            ) from None
    low, high, step = int(span[1]), int(span[2]), span[3]
    if low > high:
        raise InputError(f"the range {text} of {key} runs backwards. Put the lower value first.")
    if step is None and key in LIMITS and LIMITS[key].power_of_two:
        if powers := [1 << bit for bit in range(high.bit_length()) if low <= 1 << bit]:
            return powers
        raise InputError(f"{key} takes powers of two, and {text} holds none. Widen the range.")
    if step is not None and not int(step):
        raise InputError(f"the step of {key} must be at least 1")
    _check_count(len(values := range(low, high + 1, int(step or 1))))
    return values


def _check_key(key: str) -> None:
    if key in _NO_KEYS:
        raise InputError(f"{key} is no key of a chip's configuration. {_NO_KEYS[key]}")
    if key not in _KEYS:
        nearest = difflib.get_close_matches(str(key)[:80], _KEYS, n=1, cutoff=0)[0]
        raise InputError(f"unknown key {key!r:.80}; the nearest known key is {nearest!r}")


def _check_count(count: int) -> None:
    if count > MAX_POINTS:
        raise InputError(f"a sweep takes at most {MAX_POINTS:,} points, not {count:,}. Narrow the ranges.")


def points_of(ranges: Mapping[str, Sequence[Value]]) -> list[dict[str, Value]]:
    """Every combination. A value outside its key's limits makes a point that fails, and stops no other."""
    if not ranges:
        raise InputError("there is nothing to sweep. Give a range, such as --vary tensor_units=1..4")
    for key, values in ranges.items():
        _check_key(key)
        if not isinstance(values, Sequence) or not values:
            raise InputError(f"{key} needs a list of one or more values, not {values!r:.40}")
        _check_count(len(values))
        for value in values:
            if not isinstance(value, int) and not (isinstance(value, float) and math.isfinite(value)):
                raise InputError(f"a value of {key} must be a number, true or false, not {value!r:.40}")
    distinct = [dict.fromkeys(values) for values in ranges.values()]
    _check_count(math.prod(map(len, distinct)))
    return [dict(zip(ranges, values, strict=True)) for values in itertools.product(*distinct)]
