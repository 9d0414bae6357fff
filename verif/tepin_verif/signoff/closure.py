"""How near an IP's merged coverage is to its goal, before and after waivers."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from .plans import Waiver
from .toggles import Toggles
from .waivers import bit_selector, matcher

FUNCTIONAL_GOAL = 100
TOGGLE_GOAL = 95


@dataclass(frozen=True)
class Hole:
    """A bin, or `count` bits of a signal, named as a waiver would."""

    name: str
    count: int


@dataclass(frozen=True)
class WaiverUse:
    """One pattern: the holes it `waived`, and how many of its matches were `hit` after all.

    It is `stale` if it matches no hole.
    """

    pattern: str
    reason: str
    waived: int
    hit: int
    stale: bool


@dataclass(frozen=True)
class Closure:
    """`raw` is `hit` of `total` in per cent. `percent` leaves the `waived` holes out of the total."""

    total: int
    hit: int
    waived: int
    raw: float
    percent: float
    goal: int
    met: bool
    holes: tuple[Hole, ...]
    waivers: tuple[WaiverUse, ...]


def functional_closure(bins: Mapping[str, bool], waivers: Iterable[Waiver]) -> Closure:
    """`bins` says for each `point:bin` whether it was hit."""

    def selector(pattern: str) -> Callable[[str, int], int]:
        matches = matcher(pattern)
        return lambda name, _: int(bool(matches(name)))

    items = {name: (1, int(hit)) for name, hit in bins.items()}
    return _close(items, [each for each in waivers if each.kind == "bins"], selector, FUNCTIONAL_GOAL)


def toggle_closure(signals: Toggles, waivers: Iterable[Waiver]) -> Closure:
    items = {name: (signal.bits, signal.toggled) for name, signal in sorted(signals.items())}
    return _close(items, [each for each in waivers if each.kind == "toggles"], bit_selector, TOGGLE_GOAL)


def _close(
    items: Mapping[str, tuple[int, int]],
    waivers: Sequence[Waiver],
    selector: Callable[[str], Callable[[str, int], int]],
    goal: int,
) -> Closure:
    """Each item is a mask of what there is to hit, and a mask of what was hit."""
    missing = {name: bits & ~hit for name, (bits, hit) in items.items()}
    uses = []
    for waiver in waivers:
        for pattern in waiver.patterns:
            select, waived, happened = selector(pattern), 0, 0
            for name, (bits, hit) in items.items():
                if chosen := select(name, bits):
                    waived += (chosen & ~hit).bit_count()
                    happened += (chosen & hit).bit_count()
                    missing[name] &= ~chosen
            uses.append(WaiverUse(pattern, waiver.reason, waived, happened, stale=not waived))
    total = sum(bits.bit_count() for bits, _ in items.values())
    hits = sum(hit.bit_count() for _, hit in items.values())
    counted = hits + sum(mask.bit_count() for mask in missing.values())
    return Closure(
        total=total,
        hit=hits,
        waived=total - counted,
        raw=percent(hits, total),
        percent=percent(hits, counted),
        goal=goal,
        met=hits > 0 and 100 * hits >= goal * counted,
        holes=tuple(hole for name, mask in missing.items() for hole in _holes(name, mask, items[name][0])),
        waivers=tuple(uses),
    )


def percent(part: int, whole: int) -> float:
    """Rounded down to a tenth, so that a miss never reads as the goal."""
    return 1000 * part // whole / 10 if whole else 0.0


def _holes(name: str, missing: int, bits: int) -> Iterator[Hole]:
    if missing == bits:
        yield Hole(name, bits.bit_count())
        return
    for run in re.finditer("1+", f"{missing:b}"[::-1]):
        low, high = run.start(), run.end() - 1
        yield Hole(f"{name}[{high}:{low}]" if high > low else f"{name}[{low}]", len(run[0]))
