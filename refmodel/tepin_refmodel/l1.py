"""The L1 as its ports see it: a flat memory in front of HBM (MEM-5 to MEM-7, PORT-4, PORT-5)."""

from collections.abc import Iterable

from tepin_spec.config import LINE_BYTES, ChipConfig

from .memory import BusError, Memory, Storage, line_pieces


class L1:
    """A write-back cache that never evicts, so `hbm` is up to date only after `flush`.

    `bad_lines` are the addresses of lines whose reads from HBM fail. Such a line is readable once it has been
    written whole; in the hardware that lasts only until the line is evicted.
    """

    def __init__(self, config: ChipConfig, hbm: Storage, bad_lines: Iterable[int] = ()) -> None:
        self.hbm = hbm
        self.bad_lines = set(bad_lines)
        self._written = Memory(config.hbm_bytes)

    @property
    def dirty(self) -> set[int]:
        """The address of each line written since the last flush."""
        return set(self._written.lines)

    def read(self, address: int, size: int) -> bytes:
        """PORT-4."""
        return b"".join(self._line(line)[at : at + count] for line, at, count in line_pieces(address, size))

    def write(self, address: int, data: bytes) -> None:
        """PORT-5."""
        for line, _, count in line_pieces(address, len(data)):
            if count < LINE_BYTES:  # MEM-6: a write of a whole line fetches nothing
                self._written.write(line, self._line(line))
        self._written.write(address, data)

    def flush(self) -> None:
        """MEM-5: writes every dirty line back, and keeps none."""
        for line, data in self._written.lines.items():
            self.hbm.write(line, bytes(data))
        self._written.lines.clear()

    def _line(self, line: int) -> bytes:
        if line in self._written.lines:
            return self._written.read(line, LINE_BYTES)
        if line in self.bad_lines:
            raise BusError(f"HBM cannot read the line at {line:#x}")  # MEM-7
        return self.hbm.read(line, LINE_BYTES)
