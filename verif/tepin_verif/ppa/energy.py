"""An estimate of a step's energy: counts of events, each times an energy from a table."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from tepin_spec.config import ChipConfig
from tepin_spec.errors import InputError
from tepin_spec.files import read_text

from .analysis import Synthesis

if TYPE_CHECKING:
    from tepin_fsim.timing import StepTiming

SHIPPED_TABLE = Path(__file__).with_name("energies.toml")
TABLE_VERSION = 1
MODES = ("bf16", "mxfp8", "mxfp8_mxfp4", "mxfp4")
GATED_UNITS = ("tensor", "vector", "endpoint")
"""Each of these has a clock gate of its own (PORT-12)."""
_KEYS = (
    *(f"product_{mode}" for mode in MODES),
    *("vector_operation", "l1_byte_at_8_kib", "l1_byte_at_1_mib", "hbm_byte", "link_byte"),
    *("flip_flop_cycle", "leakage_per_gate_microsecond"),
)
_MAX_BYTES = 1 << 20
_MAX_PICOJOULES = 1e9
_PICO = 1e-12


@dataclass(frozen=True)
class Activity:
    """What one chip does in one step, summed over its slices.

    `products` is by mode. `busy` has the cycles in which a unit had work, summed over the units of a kind.
    """

    cycles: float
    products: Mapping[str, float]
    vector_operations: float
    l1_bytes: float
    hbm_bytes: float
    link_bytes: float
    busy: Mapping[str, float]


@dataclass(frozen=True)
class EnergyTable:
    name: str
    picojoules: Mapping[str, float]


@dataclass(frozen=True)
class Energy:
    """An estimate, never a measurement. `joules` is the sum of `parts`, with each idle unit's clock stopped.

    `saved_by_gating` is what those clocks would add, by the kind of unit.
    """

    table: str
    joules: float
    parts: dict[str, float]
    saved_by_gating: dict[str, float]
    activity: Activity


def activity_of(step: "StepTiming") -> Activity:
    """`step` is of a system of one chip."""
    return Activity(
        cycles=step.cycles,
        products={mode: step.products[mode] for mode in MODES},
        vector_operations=step.vector_elements,
        l1_bytes=step.l1_bytes,
        hbm_bytes=step.hbm_bytes,
        link_bytes=step.link_bytes,
        busy={unit: step.unit_cycles[unit] for unit in GATED_UNITS},
    )


def estimate_energy(activity: Activity, config: ChipConfig, chip: Synthesis, table: EnergyTable) -> Energy:
    cost = {key: picojoules * _PICO for key, picojoules in table.picojoules.items()}
    saved = {}
    for unit in GATED_UNITS:
        idle = max(0, chip.ips[unit].instances * activity.cycles - activity.busy[unit])
        saved[unit] = idle * chip.ips[unit].size.flip_flops * cost["flip_flop_cycle"]
    # A power of the L1's size, through the table's two points.
    share = math.log(config.l1_kib / 8, 1024 / 8)
    small, large = cost["l1_byte_at_8_kib"], cost["l1_byte_at_1_mib"]
    l1_byte = small ** (1 - share) * large**share if small and large else 0
    microseconds = activity.cycles / config.clock_mhz
    parts = {
        "products": sum(count * cost[f"product_{mode}"] for mode, count in activity.products.items()),
        "vector": activity.vector_operations * cost["vector_operation"],
        "l1": activity.l1_bytes * l1_byte,
        "hbm": activity.hbm_bytes * cost["hbm_byte"],
        "links": activity.link_bytes * cost["link_byte"],
        "clock": activity.cycles * chip.size.flip_flops * cost["flip_flop_cycle"] - sum(saved.values()),
        "leakage": microseconds * chip.size.gate_equivalents * cost["leakage_per_gate_microsecond"],
    }
    return Energy(table.name, sum(parts.values()), parts, saved, activity)


def read_energy_table(file: str | PathLike[str] | None = None) -> EnergyTable:
    """A user's table, or with no `file` the shipped one."""
    path = SHIPPED_TABLE if file is None else Path(file)

    def refused(reason: str) -> InputError:
        return InputError(f"{path} is no table of energies: {reason}. Start from a copy of {SHIPPED_TABLE}.")

    try:
        content = tomllib.loads(read_text(path, limit=_MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise refused(str(error)) from None
    if (version := content.get("version")) != TABLE_VERSION:
        raise refused(f"its version must be {TABLE_VERSION}, not {version!r:.40}")
    if not isinstance(entries := content.get("picojoules"), dict):
        raise refused("it has no [picojoules]")
    if unknown := sorted(entries.keys() - set(_KEYS)):
        raise refused(f"{unknown[0]!r:.60} is none of {', '.join(_KEYS)}")
    picojoules = {}
    for key in _KEYS:
        if (entry := entries.get(key)) is None:
            raise refused(f"it lacks {key}")
        value = entry.get("value") if isinstance(entry, dict) else entry
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= _MAX_PICOJOULES:
            raise refused(f"{key} must be a number from 0 to {_MAX_PICOJOULES:.0e}, not {value!r:.40}")
        picojoules[key] = float(value)
    name = str(content.get("name", path.name))
    # A changed copy that kept the name must not pass for published figures.
    if (
        file is not None
        and name == (shipped := read_energy_table()).name
        and picojoules != shipped.picojoules
    ):
        name = path.name
    return EnergyTable(name, picojoules)
