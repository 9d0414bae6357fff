"""A step's profile as `report.json` holds it, and where its roofline's marks lie on the page."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tepin_spec.config import ChipConfig

if TYPE_CHECKING:
    from ..trace import OperationProfile, StepProfile

_LANE_RATES = {"BF16": 4, "MXFP8": 16, "MXFP8 × MXFP4": 32, "MXFP4": 64}  # TU-2
_SUMMED = ("instructions", "hbm_bytes", "bytes_read", "bytes_written", "products")
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 660, 16, 356
_LABEL_PITCH = 17


def ceilings(config: ChipConfig, chips: int = 1) -> dict[str, Any]:
    """The whole system's limits for one cycle."""
    slices = chips * config.slices
    lanes = slices * config.tensor_units * config.tensor_lanes
    return {
        "hbm_bytes": slices * config.hbm_bytes_per_cycle,
        "products": {mode: lanes * rate for mode, rate in _LANE_RATES.items()},
    }


def summarise(step: "StepProfile", slices: int) -> dict[str, Any]:
    """Each operation over the whole system, and their total. Cycles are a slice's mean; the rest are sums."""
    by_name: dict[str, list[OperationProfile]] = defaultdict(list)
    for operation in step.operations:
        by_name[operation.name].append(operation)
    return {
        "operations": [_merged(name, parts, slices) for name, parts in by_name.items()],
        "total": _merged("whole step", step.operations, slices),
    }


def _merged(name: str, parts: Sequence["OperationProfile"], slices: int) -> dict[str, Any]:
    cycles: Counter[str] = Counter()
    for part in parts:
        cycles.update(part.cycles)
    return {
        "name": name,
        "cycles": cycles.total() / slices,
        "activities": {activity: count / slices for activity, count in cycles.items()},
        **{field: sum(getattr(part, field) for part in parts) for field in _SUMMED},
    }


@dataclass(frozen=True)
class Axis:
    """A logarithmic axis over whole decades, from the pixel `start` to the pixel `end`."""

    low: int
    high: int
    start: int
    end: int

    @classmethod
    def around(cls, values: Sequence[float], start: int, end: int) -> "Axis":
        margin = 1.3
        low, high = math.log10(min(values) / margin), math.log10(max(values) * margin)
        return cls(math.floor(low), math.ceil(high), start, end)

    def at(self, value: float) -> float:
        """A value beyond the axis lies at its end."""
        share = (math.log10(value) - self.low) / (self.high - self.low)
        return round(self.start + min(1, max(0, share)) * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        powers = range(self.low, self.high + 1)
        return [(self.at(10.0**power), f"{10.0**power:,.{max(0, -power)}f}") for power in powers]


@dataclass(frozen=True)
class Point:
    """`intensity` is products for each HBM byte, and infinite if none moved; `rate` is products a cycle."""

    name: str
    is_total: bool
    intensity: float
    rate: float
    x: float
    y: float
    label_y: float


@dataclass(frozen=True)
class Roof:
    """A mode's compute ceiling, from the ridge at `x`, where it meets the bandwidth's slope."""

    mode: str
    rate: int
    x: float
    y: float


@dataclass(frozen=True)
class Roofline:
    """The slope starts at `foot`, and ends at the last roof's ridge."""

    x: Axis
    y: Axis
    foot: tuple[float, float]
    roofs: tuple[Roof, ...]
    points: tuple[Point, ...]


def roofline(profile: Mapping[str, Any], limits: Mapping[str, Any]) -> Roofline:
    """Lays out a step from `summarise` under `ceilings`. Only an operation with products has a place."""
    bandwidth, peaks = limits["hbm_bytes"], limits["products"]
    rows = [row for row in (*profile["operations"], profile["total"]) if row["products"] and row["cycles"]]
    rows.sort(key=_rate, reverse=True)
    intensities = [_intensity(row) for row in rows if row["hbm_bytes"]]
    x = Axis.around([*intensities, *(peak / bandwidth for peak in peaks.values())], _LEFT, _RIGHT)
    y = Axis.around([*map(_rate, rows), *peaks.values()], _BOTTOM, _TOP)
    labels = _spread([y.at(_rate(row)) for row in rows])
    points = (
        Point(
            row["name"],
            row is profile["total"],
            _intensity(row),
            _rate(row),
            x.at(_intensity(row)),
            y.at(_rate(row)),
            label,
        )
        for row, label in zip(rows, labels, strict=True)
    )
    lowest = max(10.0**x.low, 10.0**y.low / bandwidth)
    roofs = (Roof(mode, peak, x.at(peak / bandwidth), y.at(peak)) for mode, peak in peaks.items())
    return Roofline(x, y, (x.at(lowest), y.at(lowest * bandwidth)), tuple(roofs), tuple(points))


def _rate(row: Mapping[str, Any]) -> float:
    return row["products"] / row["cycles"]


def _intensity(row: Mapping[str, Any]) -> float:
    return row["products"] / row["hbm_bytes"] if row["hbm_bytes"] else math.inf


def _spread(heights: Sequence[float]) -> list[float]:
    """Places for labels near ascending `heights`: apart from one another, and inside the plot."""
    pitch = min(_LABEL_PITCH, (_BOTTOM - _TOP) / max(1, len(heights)))
    places: list[float] = []
    for index, height in enumerate(heights):
        lowest = _BOTTOM - pitch * (len(heights) - 1 - index)
        highest = places[-1] + pitch if places else _TOP
        places.append(round(min(lowest, max(highest, height - pitch * len(heights) / 3)), 1))
    return places
