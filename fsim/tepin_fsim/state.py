"""A slice's state, laid out once for both Python and the compiled loop."""

from ctypes import Structure, c_int64
from enum import IntEnum

from tepin_spec import isa

WORD_MASK = 0xFFFF_FFFF
MAGNITUDE_MASK = 0x7FFF_FFFF
INFINITY_BITS = 0x7F80_0000
NAN_BITS = 0x7FC0_0000  # NUM-2
SCRATCH_BYTES = 4 << 20
D, A, B, C = (int(slot) for slot in isa.Slot)


class Stop(IntEnum):
    """Why the compiled loop returned. Its PC stays on the instruction concerned."""

    NONE = 0
    PAUSED = 1  # it has done its turn's work
    CHECKED = 2  # a tensor or vector instruction has passed its checks, and the caller computes it
    OBSERVED = 3  # a watched instruction has been computed
    COLLECTIVE = 4  # a collective or an `ecall` waits for its members
    TRAPPED = 5
    UNDEFINED = 6
    LIMIT = 7


class Undefined(IntEnum):
    """What a program did that the spec leaves undefined."""

    NONE = 0
    WRITES_TWICE = 1
    WRITES_SOURCE = 2
    RUNS_WRITTEN_WORD = 3


def _integers(names: str) -> list[tuple[str, type]]:
    return [(name, c_int64) for name in names.split()]


class RegionState(Structure):
    """TILE-4: `rows` runs of `bytes` bytes, `stride` apart. An empty one has no rows."""

    _fields_ = _integers("address stride rows bytes")


class SlotState(Structure):
    """A slot (TILE-1), and its part in the instruction that was checked last."""

    _fields_ = (
        *_integers("address stride format broadcast stream scale_address scale_stride"),
        *_integers("used rows columns"),
        ("elements", RegionState),
        ("scales", RegionState),
    )


class Core(Structure):
    """One slice during one run. Registers hold unsigned 32-bit values, and all start as zero (ISA-2)."""

    _fields_ = (
        # What a program sees.
        ("x", c_int64 * 32),
        ("slots", SlotState * len(isa.Slot)),
        *_integers("pc mscratch k"),
        # The chip.
        *_integers("index groups group_size hbm_bytes e5m2"),
        # Host addresses: the HBM, a byte for each of its words that is `epoch` if this run wrote the word
        # (MEM-4), and working space.
        *_integers("hbm written epoch scratch"),
        # The last tile instruction. `members` is the R of a collective.
        *_integers("word unit operation m n members"),
        # When to return. `watched` is the host address of sorted PCs; a count of -1 watches every PC.
        *_integers("computes retired max_instructions work pause_at abandon watched watched_count"),
        # The detail of a stop.
        *_integers("cause undefined"),
    )
