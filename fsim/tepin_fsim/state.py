"""A slice's state, laid out once for both Python and the compiled loop."""

from ctypes import Structure, c_int32, c_int64, c_uint32
from enum import IntEnum

from tepin_spec import isa

WORD_MASK = 0xFFFF_FFFF
MAGNITUDE_MASK = 0x7FFF_FFFF
INFINITY_BITS = 0x7F80_0000
NAN_BITS = 0x7FC0_0000  # NUM-2
SCRATCH_BYTES = 4 << 20
ARGUMENT_REGISTER = 10  # ISA-2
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
    REMOTE = 8  # a remote instruction has passed its checks, and made its local access
    WAIT = 9  # a `wait` has passed its checks: `m` is its address and `n` its least value
    RACE = 10


class Undefined(IntEnum):
    """What a program did that the spec leaves undefined."""

    NONE = 0
    WRITES_TWICE = 1
    WRITES_SOURCE = 2
    RUNS_WRITTEN_WORD = 3


class Touch(IntEnum):
    """The kinds of access that GEN-7 tells apart."""

    READ = 0
    WAIT = 1
    WRITE = 2
    RAISING_FLAG = 3  # it leaves its word no lower
    LOWERING_FLAG = 4


def integers(names: str, kind: type = c_int64) -> list[tuple[str, type]]:
    """Fields of a `Structure`."""
    return [(name, kind) for name in names.split()]


class RegionState(Structure):
    """TILE-4: `rows` runs of `bytes` bytes, `stride` apart. An empty one has no rows."""

    _fields_ = integers("address stride rows bytes")


class SlotState(Structure):
    """A slot (TILE-1), and its part in the instruction that was checked last."""

    _fields_ = (
        *integers("address stride format broadcast stream scale_address scale_stride"),
        *integers("used rows columns"),
        ("elements", RegionState),
        ("scales", RegionState),
    )


class Access(Structure):
    """A region that the slice `owner` touched at its own `time`. One with no rows has been superseded."""

    _fields_ = (
        *integers("address stride"),
        *integers("rows bytes touch owner time next_unseen", c_int32),
        *integers("pc word", c_uint32),
    )


class LogState(Structure):
    """Accesses to one slice's memory, oldest first. They are numbered from 1, and 0 stands for none.

    `entries` and `table` are host addresses. The hash table has `mask` + 1 places, and finds an entry by all
    but its time and instruction. `unseen` heads a list of the entries that the memory's own slice may not
    be ordered after. The log needs room made once `count` reaches `limit`.
    """

    _fields_ = integers("entries count limit table mask unseen")


class Core(Structure):
    """One slice during one run. Registers hold unsigned 32-bit values, and all start as zero (ISA-2)."""

    _fields_ = (
        # What a program sees.
        ("x", c_int64 * 32),
        ("slots", SlotState * len(isa.Slot)),
        *integers("pc mscratch k"),
        # The system, through which `index` counts.
        *integers("index chips groups group_size hbm_bytes e5m2"),
        # Host addresses: the HBM, a byte for each of its words that is `epoch` if this run wrote the word
        # (MEM-4), and working space.
        *integers("hbm written epoch scratch"),
        # The last tile instruction. `members` is the R of a collective, and `peer` is an `index`.
        *integers("word unit operation m n members peer"),
        # When to return. `watched` is the host address of sorted PCs; a count of -1 watches every PC.
        *integers("computes retired max_instructions work pause_at abandon watched watched_count"),
        # For GEN-7: the host address of the slice's vector clock, or 0 in a run that needs none, and the
        # accesses to its memory.
        *integers("clock"),
        ("own_log", LogState),
        ("foreign_log", LogState),
        # The detail of a stop. A race has a byte, and the host addresses of two accesses.
        *integers("cause undefined race_byte race_earlier race_later"),
    )
