"""One slice's HBM, held sparsely (MEM-1)."""

import mmap
import sys

import numpy as np

from tepin_spec.errors import ToolError

from .state import SCRATCH_BYTES

# Python names the flag only from 3.13.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
_LAST_EPOCH = 255


def sparse_zeros(size: int) -> np.ndarray:
    """Zeroed bytes that take up the host's memory only where they are written."""
    try:
        return np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _NO_RESERVE), np.uint8)
    except OSError as error:
        raise ToolError(
            f"cannot map {size >> 20} MiB of address space for a slice ({error.strerror}). "
            "Raise `ulimit -v`, allow overcommit, or use fewer chips or a lower hbm_mib."
        ) from error


class SliceMemory:
    """The HBM, a record of the words that the present run has written (MEM-4), and working space."""

    def __init__(self, size: int) -> None:
        self.hbm = sparse_zeros(size)
        self.written = sparse_zeros(size // 4)
        self.scratch = sparse_zeros(SCRATCH_BYTES)
        self.epoch = 0
        self._words = self.hbm.data.cast("I")

    def next_epoch(self) -> None:
        """Forgets every mark in `written`: they carry another epoch."""
        if self.epoch == _LAST_EPOCH:
            self.written, self.epoch = sparse_zeros(len(self.written)), 0
        self.epoch += 1

    def word(self, address: int) -> int:
        """The unsigned word at an aligned address."""
        return self._words[address >> 2]

    def floats(self, address: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
        """A writable FP32 view. The strides are in bytes."""
        return np.ndarray(shape, np.float32, self.hbm, address, strides)
