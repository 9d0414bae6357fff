"""Estimates the memory that building a simulator takes, and refuses a chip that this machine cannot hold.

Verilator's memory follows the size of the Verilog with every instance written out. Both that size and the
memory for each megabyte of it are fits to measured builds; docs/figures.md has them.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tepin_spec.config import PRESETS, ChipConfig, describe
from tepin_spec.errors import InputError

MEMORY_VARIABLE = "TEPIN_MEMORY_GIB"

_GIB = 1 << 30
_COMPILER_GIB = 1.0
_GIB_TO_READ_A_MB = 0.006
_GIB_TO_BUILD_A_MB = 0.04
_LARGEST_FLAT_MB = 64
_MEMINFO = Path("/proc/meminfo")
_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
# By the controllers that /proc/self/cgroup lists: the limit, the usage, and the page cache within it.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def _megabytes(config: ChipConfig) -> dict[str, float]:
    """The flattened Verilog of each IP that grows with the configuration. The others are small."""
    ports = 2 * config.built_tensor_units + config.vector_read_ports + config.vector_write_ports
    tensor = 0.35 + 0.161 * config.tensor_lanes
    once = {
        "vector": 0.23 + 0.13 * config.vector_lanes,
        "core": 0.42 + 0.00088 * config.issue_window**2,
        "l1": 0.95 + 0.0045 * ports**2,
    }
    whole_slice = config.built_tensor_units * tensor + sum(once.values()) + 0.2
    networks = {"network": 0.0022 * config.link_bytes_per_cycle * config.slices, "mesh": 0.25 * config.slices}
    top = config.slices * whole_slice + sum(networks.values())
    return {"tensor": tensor, **once, **networks, "slice": whole_slice, "top": top}


def _largest_part(config: ChipConfig, block: str) -> float:
    """The more of `block` and of the chip without any copy of it."""
    sizes = _megabytes(config)
    copies = config.slices * (config.built_tensor_units if block == "tensor" else 1)
    return max(sizes[block], sizes["top"] - copies * sizes[block])


def block_built_apart(config: ChipConfig) -> str | None:
    """The IP that a large chip's harness compiles once, as a library: the one that leaves the least to do.

    A small chip has none, since it runs faster when Verilator schedules it as a whole.
    """
    if _megabytes(config)["top"] <= _LARGEST_FLAT_MB:
        return None
    return min(("tensor", "slice"), key=lambda block: _largest_part(config, block))


def estimated_gib(config: ChipConfig, ip: str = "top", *, flat: bool = False) -> float:
    """The peak of a build. Only the harness of the top can be built in parts, and `flat` forbids it."""
    size = _megabytes(config).get(ip, 0)
    if ip == "top" and not flat and (block := block_built_apart(config)):
        verilator = _GIB_TO_READ_A_MB * size + _GIB_TO_BUILD_A_MB * _largest_part(config, block)
    else:
        verilator = _GIB_TO_BUILD_A_MB * size
    return max(verilator, _COMPILER_GIB)


def check_capacity(config: ChipConfig, ip: str = "top", *, flat: bool = False) -> None:
    """Refuses a simulator too large for this machine. A bench, waveforms and users' blocks are `flat`."""
    needed, available = estimated_gib(config, ip, flat=flat), available_gib()
    if needed <= available:
        return
    fitting = (name for name, other in _smaller(config) if estimated_gib(other, ip, flat=flat) <= available)
    remedy = (
        f"A smaller one that would do: {choice}" if (choice := next(fitting, None)) else "Free some memory"
    )
    raise InputError(
        f"{describe(config)} is too large to simulate here: building {ip} takes an estimated "
        f"{needed:,.1f} GiB of memory, and {available:,.1f} GiB is available. {remedy}. "
        f"fsim needs no build. To try all the same, set {MEMORY_VARIABLE}={math.ceil(needed)}."
    )


def _smaller(config: ChipConfig) -> Iterator[tuple[str, ChipConfig]]:
    """Chips to suggest, the most alike first: the same slice, and then the presets by falling size."""
    single = replace(config, groups=1, slices_per_group=1)
    if single not in PRESETS.values():
        yield "the same with groups = 1 and slices_per_group = 1", single
    size = _megabytes(config)["top"]
    presets = sorted(PRESETS.items(), key=lambda item: (item[1] != single, -_megabytes(item[1])["top"]))
    yield from ((f"--config {name}", preset) for name, preset in presets if _megabytes(preset)["top"] < size)


def available_gib() -> float:
    """What `TEPIN_MEMORY_GIB` says, or else the least that the machine and this process's cgroups leave."""
    if not (text := os.environ.get(MEMORY_VARIABLE)):
        return max(0, min([_machine_bytes(), *_cgroup_bytes()])) / _GIB
    with suppress(ValueError):
        if (gib := float(text)) > 0:
            return gib
    raise InputError(f"{MEMORY_VARIABLE} must be a positive number, not {text!r}")


def _machine_bytes() -> int:
    with suppress(OSError, KeyError):
        return 1024 * _table(_MEMINFO)["MemAvailable:"]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _cgroup_bytes() -> Iterator[int]:
    """The room under each limit, from the process's own cgroup up to the root. `max` is no limit."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers not in _CGROUP_FILES:
            continue
        limit, usage, reclaimable = _CGROUP_FILES[controllers]
        own = Path(group.lstrip("/"))
        for folder in (_CGROUPS / controllers / each for each in (own, *own.parents)):
            with suppress(OSError, ValueError, KeyError):
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                yield room + _table(folder / "memory.stat")[reclaimable]


def _table(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value, *_ in map(str.split, path.read_text().splitlines())}
