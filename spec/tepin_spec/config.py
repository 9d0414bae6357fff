"""The chip's configuration: its keys, their limits, the presets and every derived size."""

import difflib
import math
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from .errors import InputError
from .files import read_text

CONFIG_VERSION = 1
LINE_BYTES = 64
MAX_CHIPS = 256
_MAX_FILE_BYTES = 64 * 1024
_LONGEST_LINE = 1000  # tomllib's memory grows with the square of a dotted key's length
_CLOCK_MHZ = (0.001, 1_000_000)


@dataclass(frozen=True)
class Limit:
    """The range of one integer key."""

    low: int
    high: int
    power_of_two: bool = False

    def admits(self, value: object) -> bool:
        if type(value) is not int or not self.low <= value <= self.high:
            return False
        return not self.power_of_two or value.bit_count() == 1

    def __str__(self) -> str:
        return f"{'a power of two' if self.power_of_two else 'a whole number'} from {self.low} to {self.high}"


LIMITS = {
    "groups": Limit(1, 16),
    "slices_per_group": Limit(1, 16),
    "tensor_units": Limit(1, 24),
    "tensor_lanes": Limit(4, 64, power_of_two=True),
    "vector_lanes": Limit(4, 64, power_of_two=True),
    "l1_kib": Limit(8, 4096, power_of_two=True),
    "issue_window": Limit(1, 64),
    "hbm_bytes_per_cycle": Limit(1, 256),
    "hbm_latency": Limit(1, 1024),
    "hbm_mib": Limit(1, 4096),
    "link_bytes_per_cycle": Limit(8, 64, power_of_two=True),
    "spare_tensor_units": Limit(0, 8),
}


@dataclass(frozen=True, kw_only=True)
class ChipConfig:
    """One chip. The defaults are the `small` preset; `spec/configuration.md` defines each key."""

    groups: int = 2
    slices_per_group: int = 2
    tensor_units: int = 2
    tensor_lanes: int = 8
    vector_lanes: int = 8
    l1_kib: int = 64
    issue_window: int = 16
    hbm_bytes_per_cycle: int = 64
    hbm_latency: int = 128
    hbm_mib: int = 3456
    link_bytes_per_cycle: int = 32
    spare_tensor_units: int = 0
    prefetch: bool = True
    e5m2: bool = False
    clock_mhz: float = 1700

    def __post_init__(self) -> None:
        for key, limit in LIMITS.items():
            if not limit.admits(value := getattr(self, key)):
                raise InputError(f"{key} must be {limit}, not {value!r}")
        for key in ("prefetch", "e5m2"):
            if type(value := getattr(self, key)) is not bool:
                raise InputError(f"{key} must be true or false, not {value!r}")
        low, high = _CLOCK_MHZ
        if type(self.clock_mhz) not in (int, float) or not low <= self.clock_mhz <= high:
            raise InputError(f"clock_mhz must be a number from {low} to {high}, not {self.clock_mhz!r}")

    @property
    def slices(self) -> int:
        return self.groups * self.slices_per_group

    @property
    def hbm_bytes(self) -> int:
        """The size of one slice's address space."""
        return self.hbm_mib << 20

    @property
    def built_tensor_units(self) -> int:
        """The tensor units in a slice, spares included."""
        return self.tensor_units + self.spare_tensor_units

    @property
    def tile_rows(self) -> int:
        """The rows of a tensor unit's accumulator tile."""
        return max(16, self.tensor_lanes)

    @property
    def tile_columns(self) -> int:
        """The columns of a tensor unit's accumulator tile: several for each lane."""
        return self.tensor_lanes * (4 if self.tensor_lanes <= 16 else 2)

    @property
    def vector_read_ports(self) -> int:
        """Enough line-wide ports to feed every lane two FP32 operands a cycle."""
        return max(1, self.vector_lanes * 8 // LINE_BYTES)

    @property
    def vector_write_ports(self) -> int:
        """Enough line-wide ports to take one FP32 result a cycle from every lane."""
        return max(1, self.vector_lanes * 4 // LINE_BYTES)

    @property
    def hbm_ports(self) -> int:
        return math.ceil(self.hbm_bytes_per_cycle / LINE_BYTES)

    @property
    def l1_banks(self) -> int:
        """Enough for the units' ports, for the HBM's ports and for the fills in flight, up to one a KiB."""
        busy_ports = self.tensor_units + self.vector_read_ports + self.vector_write_ports
        wanted = max(busy_ports, 4 * self.hbm_ports, self.lines_in_flight // 16)
        return min(1 << (wanted - 1).bit_length(), self.l1_kib)

    @property
    def lines_in_flight(self) -> int:
        """Bandwidth × latency in lines: the fills that the L1 must keep outstanding."""
        return math.ceil(self.hbm_bytes_per_cycle * self.hbm_latency / LINE_BYTES)

    @property
    def scale_up_packets(self) -> int:
        """The requests that the scale-up port stores (ETH-5): 64 for each slice, and one for each chip."""
        return max(MAX_CHIPS, 64 << (self.slices - 1).bit_length())

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


_TINY = ChipConfig(
    groups=1,
    tensor_units=1,
    tensor_lanes=4,
    vector_lanes=4,
    l1_kib=16,
    hbm_bytes_per_cycle=32,
    hbm_latency=32,
    link_bytes_per_cycle=16,
)
_SLICE = ChipConfig(
    groups=1,
    slices_per_group=1,
    tensor_units=15,
    tensor_lanes=64,
    vector_lanes=64,
    l1_kib=512,
    issue_window=32,
    hbm_bytes_per_cycle=141,
    hbm_latency=160,
    link_bytes_per_cycle=64,
    spare_tensor_units=1,
)
PRESETS = {
    "tiny": _TINY,
    "small": ChipConfig(),
    "wide": replace(_TINY, groups=8, slices_per_group=8),
    "slice": _SLICE,
    "jalapeno": replace(_SLICE, groups=8, slices_per_group=8),
}


def config_from_dict(values: Mapping[str, Any]) -> ChipConfig:
    """Builds a configuration from the keys of a TOML file."""
    values = dict(values)
    version = values.pop("version", CONFIG_VERSION)
    if type(version) is not int or version != CONFIG_VERSION:
        raise InputError(
            f"version must be {CONFIG_VERSION}, not {version!r}. A newer file needs a newer Tepin."
        )
    base = values.pop("base", "small")
    if not isinstance(base, str) or base not in PRESETS:
        raise InputError(f"base must be one of {', '.join(PRESETS)}, not {base!r}")
    known = [*PRESETS[base].to_dict(), "base", "version"]
    for key, value in values.items():
        if key not in known:
            if isinstance(value, dict):
                raise InputError(f"a configuration has no tables. Take its keys out of {f'[{key}]'!r}.")
            nearest = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0)[0]
            raise InputError(f"unknown key {key!r}; the nearest known key is {nearest!r}")
    return replace(PRESETS[base], **values)


def _parse(text: str) -> dict[str, Any]:
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if len(line) > _LONGEST_LINE and not line.lstrip().startswith("#"):
            raise InputError(f"line {number} is longer than the limit of {_LONGEST_LINE:,} characters")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # Quoting the line shows what an editor hides, such as a no-break space.
        place = re.search(r"at line (\d+)", str(error))
        quoted = f" in {lines[int(place[1]) - 1][:80]!r}" if place else ""
        raise InputError(f'{error}{quoted}. Write lines such as groups = 2 or base = "tiny".') from error
    except RecursionError:
        raise InputError("a value is nested too deeply. Each key takes one number or word.") from None


def load_config(config: ChipConfig | str | Path) -> ChipConfig:
    """Resolves a preset's name or a TOML file's path."""
    if isinstance(config, ChipConfig):
        return config
    if isinstance(config, str) and config in PRESETS:
        return PRESETS[config]
    path = Path(config)
    if not os.path.exists(path):  # unlike Path.exists, it takes any name
        raise InputError(f"{str(config)!r} is neither a preset ({', '.join(PRESETS)}) nor a file")
    text = read_text(path, limit=_MAX_FILE_BYTES)
    try:
        return config_from_dict(_parse(text))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def describe(config: ChipConfig) -> str:
    """The preset's name, or the chip's shape if it is no preset."""
    names = (name for name, preset in PRESETS.items() if preset == config)
    return next(names, f"custom {config.groups} × {config.slices_per_group}")
