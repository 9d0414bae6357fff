"""A slice's slots as tensors (TILE-2, TILE-3)."""

import functools
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tepin_spec.isa import Format

from ..state import SlotState
from .numbers import dequantise, narrow

_CACHE_BYTES = 1 << 30
_ENTRY_BYTES = 1024  # what Python and PyTorch add to an entry of the cache
_VIEWS = 2048  # of each kind, for each slice
_FLOAT_TYPES: dict[int, torch.dtype] = {Format.F32: torch.float32, Format.BF16: torch.bfloat16}


class MxView(NamedTuple):
    """Rows of an MX slot, in place."""

    data: np.ndarray  # packed bytes [row, byte]
    scales: np.ndarray  # scale bytes [block, row]
    element: Format
    columns: int
    place: Hashable


def _float_view(hbm: Tensor, state: bytes, rows: range) -> Tensor:
    slot = SlotState.from_buffer_copy(state)
    shape = len(rows), slot.columns
    if slot.format == Format.IMM:
        return torch.tensor(slot.address, dtype=torch.uint32).view(torch.float32).expand(shape)
    memory = hbm.view(_FLOAT_TYPES[slot.format])
    size = memory.itemsize
    strides = (slot.stride // size, 0 if slot.broadcast else 1)
    return memory.as_strided(shape, strides, slot.address // size + rows.start * strides[0])


def _mx_view(hbm: np.ndarray, state: bytes, rows: range) -> MxView:
    slot = SlotState.from_buffer_copy(state)
    first, count = rows.start, len(rows)
    address = slot.address + first * slot.stride
    return MxView(
        np.ndarray((count, slot.elements.bytes), np.uint8, hbm, address, (slot.stride, 1)),
        np.ndarray(
            (slot.scales.rows, count), np.uint8, hbm, slot.scale_address + first, (slot.scale_stride, 1)
        ),
        slot.format,
        slot.columns,
        (id(hbm), address, count, slot.columns, slot.format),
    )


def _holds(array: np.ndarray, contents: bytearray) -> bool:
    """A `bytearray` compares itself with a contiguous buffer where that lies."""
    return contents == (array.data if array.flags.c_contiguous else array.tobytes())


class DecodedCache:
    """Dequantised operands, for all slices. An entry holds the bytes that it came from, and serves only them.

    A model's weights come round in a cycle, which would defeat eviction, so a full cache takes no new place.
    """

    def __init__(self) -> None:
        self._room = _CACHE_BYTES
        self._entries: dict[Hashable, tuple[bytearray, bytes, Tensor]] = {}

    def dequantise(self, view: MxView) -> Tensor:
        """As `numbers.dequantise`. The caller must not change the result."""
        data, scales, element, columns, place = view
        entry = self._entries.get(place)
        if entry is not None and entry[1] == scales.tobytes() and _holds(data, entry[0]):
            return entry[2]
        values = dequantise(torch.from_numpy(data), torch.from_numpy(scales.T), element, columns)
        size = 0 if entry else values.untyped_storage().nbytes() + data.size + scales.size + _ENTRY_BYTES
        if size <= self._room:
            self._room -= size
            self._entries[place] = bytearray(data.tobytes()), scales.tobytes(), values
        return values


class Operands:
    """Reads and writes a range of rows of a checked slot.

    A view costs more to make than most instructions do to compute, so recent ones are kept. Each is made from
    its key alone, which is the slot's whole state, and holds no copy of the memory, so it cannot go stale.
    """

    def __init__(self, hbm: np.ndarray, cache: DecodedCache) -> None:
        self._cache = cache
        keep = functools.lru_cache(_VIEWS)
        self._float_view = keep(functools.partial(_float_view, torch.from_numpy(hbm)))
        self._mx_view = keep(functools.partial(_mx_view, hbm))

    def view(self, slot: SlotState, rows: range) -> Tensor:
        """An `f32` or `bf16` slot's elements, in place."""
        return self._float_view(bytes(slot), rows)

    def read(self, slot: SlotState, rows: range) -> Tensor:
        """As FP32."""
        if slot.scales.rows:
            return self._cache.dequantise(self._mx_view(bytes(slot), rows))
        return self._float_view(bytes(slot), rows).float()

    def write(self, slot: SlotState, rows: range, values: Tensor) -> None:
        self.view(slot, rows).copy_(narrow(values) if slot.format == Format.BF16 else values)

    def write_mx(self, slot: SlotState, rows: range, data: Tensor, scales: Tensor) -> None:
        """Takes packed bytes [row, byte] and scale bytes [row, block]."""
        view = self._mx_view(bytes(slot), rows)
        view.data[:], view.scales.T[:] = data.numpy(), scales.numpy()
