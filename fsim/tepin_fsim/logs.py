"""The storage of a log of accesses, which `native.accesses` fills and searches."""

import numpy as np

from .state import Access, LogState, Touch

FIRST_CAPACITY = 1024
# The most entries that one instruction adds: an all-gather's shares, and its other regions.
_HEADROOM = 256 + 8
_ACCESS = np.dtype(Access)


class Log:
    """Holds each slice's last access of each kind to each region, until all are ordered after it."""

    def __init__(self, state: LogState) -> None:
        self._state = state
        self._store(np.empty(0, _ACCESS))

    @property
    def is_full(self) -> bool:
        return self._state.count >= self._state.limit

    def prune(self, clocks: np.ndarray) -> None:
        """Drops what can race no more, and makes room. The log must then be indexed again."""
        entries = self._entries[: self._state.count]
        entries = entries[entries["rows"] > 0]
        owners, places = np.unique(entries["owner"], return_inverse=True)
        self._store(entries[entries["time"] > clocks[:, owners].min(axis=0)[places]])

    def plain_writes(self, address: int) -> list[tuple[int, int]]:
        """The owner and time of each write, other than a flag's, to some of the word at `address`."""
        entries = self._entries[: self._state.count]
        entries = entries[(entries["touch"] == Touch.WRITE) & (entries["rows"] > 0)]
        offset, stride = address - entries["address"], entries["stride"]
        last_run = np.minimum((offset + 3) // np.maximum(stride, 1), entries["rows"] - 1)
        entries = entries[(last_run >= 0) & (last_run * stride + entries["bytes"] > offset)]
        return list(zip(entries["owner"].tolist(), entries["time"].tolist(), strict=True))

    def _store(self, entries: np.ndarray) -> None:
        capacity = max(FIRST_CAPACITY, 2 * len(entries))
        self._entries = np.empty(capacity + _HEADROOM, _ACCESS)
        self._entries[: len(entries)] = entries
        self._table = np.zeros(2 << (len(self._entries) - 1).bit_length(), np.int32)
        state = self._state
        state.entries, state.count, state.limit = self._entries.ctypes.data, len(entries), capacity
        state.table, state.mask = self._table.ctypes.data, len(self._table) - 1
