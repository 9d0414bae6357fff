"""The bytes of a tile instruction's regions (TILE-4), as arrays."""

from collections.abc import Iterable

import numpy as np

from tepin_fsim import Region
from tepin_spec.machine import Machine

_CHEAP_READ_BYTES = 1 << 16
_NO_ADDRESSES = np.empty(0, np.int64)


def end_of(region: Region) -> int:
    return region.address + (region.rows - 1) * region.stride + region.bytes


def size_of(region: Region) -> int:
    """A row that a stride of 0 repeats counts once."""
    return min(region.rows * region.bytes, end_of(region) - region.address)


def addresses_of(regions: Iterable[Region]) -> np.ndarray:
    """Every byte's address, ascending and without repeats."""
    runs = (
        np.add.outer(each.address + each.stride * np.arange(each.rows), np.arange(each.bytes)).ravel()
        for each in regions
    )
    addresses = np.concatenate([_NO_ADDRESSES, *runs])
    return addresses if (addresses[1:] > addresses[:-1]).all() else np.unique(addresses)


def covered(regions: Iterable[Region], addresses: np.ndarray) -> np.ndarray:
    """Which of `addresses` lie in a region."""
    inside = np.zeros(len(addresses), bool)
    for region in regions:
        offsets = addresses.astype(np.int64) - region.address
        rows = np.minimum(offsets // max(region.stride, 1), region.rows - 1)
        inside |= (offsets >= 0) & (offsets - rows * region.stride < region.bytes)
    return inside


def read_at(machine: Machine, slice_index: int, addresses: np.ndarray) -> np.ndarray:
    """The bytes at ascending addresses."""
    if not len(addresses):
        return np.empty(0, np.uint8)
    parts = []
    for part in np.split(addresses, np.flatnonzero(np.diff(addresses) > _CHEAP_READ_BYTES) + 1):
        first = int(part[0])
        data = machine.read(slice_index, first, int(part[-1]) + 1 - first)
        parts.append(np.frombuffer(data, np.uint8)[part - first])
    return np.concatenate(parts)
