"""A slice's slots as tensors (TILE-2, TILE-3)."""

import functools
from collections.abc import Hashable

import numpy as np
import torch
from torch import Tensor

from tepin_spec.isa import Format

from ..state import SlotState
from .numbers import dequantise, narrow

_CACHE_BYTES = 1 << 30
_ENTRY_BYTES = 1024  # what Python and PyTorch add to an entry of the cache


@functools.lru_cache(maxsize=1024)
def _immediate(bits: int) -> Tensor:
    return torch.tensor(bits, dtype=torch.uint32).view(torch.float32)


class DecodedCache:
    """Dequantised operands, for all slices. An entry holds the bytes that it came from, and serves only them.

    A model's weights come round in a cycle, which would defeat eviction, so a full cache takes no new place.
    """

    def __init__(self) -> None:
        self._room = _CACHE_BYTES
        self._entries: dict[Hashable, tuple[bytes, bytes, Tensor]] = {}

    def dequantise(self, data: Tensor, scales: Tensor, element: Format, columns: int) -> Tensor:
        """As `numbers.dequantise`. The caller must not change the result."""
        place = data.data_ptr(), len(data), columns, element
        contents = data.numpy().tobytes(), scales.numpy().T.tobytes()
        entry = self._entries.get(place)
        if entry is not None and entry[:2] == contents:
            return entry[2]
        values = dequantise(data, scales, element, columns)
        size = 0 if entry else values.untyped_storage().nbytes() + sum(map(len, contents)) + _ENTRY_BYTES
        if size <= self._room:
            self._room -= size
            self._entries[place] = *contents, values
        return values


class Operands:
    """Reads and writes a range of rows of a checked slot."""

    def __init__(self, hbm: np.ndarray, cache: DecodedCache) -> None:
        self._cache = cache
        self._bytes = torch.from_numpy(hbm)
        self._floats = {
            Format.F32: self._bytes.view(torch.float32),
            Format.BF16: self._bytes.view(torch.bfloat16),
        }

    def view(self, slot: SlotState, rows: range) -> Tensor:
        """An `f32` or `bf16` slot's elements, in place."""
        memory = self._floats[slot.format]
        size = memory.itemsize
        strides = (slot.stride // size, 0 if slot.broadcast else 1)
        return memory.as_strided(
            (len(rows), slot.columns), strides, slot.address // size + rows.start * strides[0]
        )

    def mx_views(self, slot: SlotState, rows: range) -> tuple[Tensor, Tensor]:
        """An MX slot's packed bytes [row, byte] and scale bytes [row, block], in place."""
        first, count = rows.start, len(rows)
        return (
            self._bytes.as_strided(
                (count, slot.elements.bytes), (slot.stride, 1), slot.address + first * slot.stride
            ),
            self._bytes.as_strided(
                (count, slot.scales.rows), (1, slot.scale_stride), slot.scale_address + first
            ),
        )

    def read(self, slot: SlotState, rows: range) -> Tensor:
        """As FP32."""
        if slot.format in self._floats:
            return self.view(slot, rows).float()
        if slot.format == Format.IMM:
            return _immediate(slot.address).expand(len(rows), slot.columns)
        return self._cache.dequantise(*self.mx_views(slot, rows), slot.format, slot.columns)

    def write(self, slot: SlotState, rows: range, values: Tensor) -> None:
        self.view(slot, rows).copy_(narrow(values) if slot.format == Format.BF16 else values)
