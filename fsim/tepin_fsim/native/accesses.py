"""Logs accesses, and finds the races among them (GEN-7).

fsim's order of execution agrees with happens-before, so an access races with an earlier one exactly if they
conflict and that one's time is above its owner's place in the later one's vector clock.
"""

from ctypes import sizeof

import numpy as np

from tepin_spec.isa import RemoteOp, Unit

from ..state import A, Access, D, Touch
from .aliasing import common_byte, reads_sources, shares_of_d
from .primitives import Record, access_at, compiled, inlined, pointer

ACCESS_BYTES = sizeof(Access)
_MIXER = 0x2545_F491_4F6C_DD1D


@inlined
def _address_of(log: Record, number: int) -> int:
    return log.entries + (number - 1) * ACCESS_BYTES


@inlined
def _entry(log: Record, number: int) -> Record:
    return access_at(_address_of(log, number))


@compiled
def _place(log: Record, access: Record) -> int:
    """Where the hash table has, or would have, an entry with the same owner, kind and region."""
    table = pointer(log.table, np.int32)
    key = (access.address * _MIXER + access.stride + (access.owner << 32) + access.touch) * _MIXER
    place = (key + access.bytes + (access.rows << 20)) * _MIXER >> 32 & log.mask
    while table[place]:
        other = _entry(log, table[place])
        if (
            other.address == access.address
            and other.stride == access.stride
            and other.rows == access.rows
            and other.bytes == access.bytes
            and other.touch == access.touch
            and other.owner == access.owner
        ):
            break
        place = place + 1 & log.mask
    return place


@compiled
def index_log(log: Record) -> None:
    """Fills the hash table and the list, after entries have moved."""
    table = pointer(log.table, np.int32)
    for place in range(log.mask + 1):
        table[place] = 0
    for number in range(1, log.count + 1):
        access = _entry(log, number)
        access.next_unseen = number - 1
        if access.rows:
            table[_place(log, access)] = number
    log.unseen = log.count


@inlined
def _draft(log: Record, core: Record, touch: int, address: int, stride: int, rows: int, size: int) -> int:
    """Writes an access just past the log's end, and gives its host address."""
    access = _entry(log, log.count + 1)
    access.address, access.stride, access.rows, access.bytes = address, stride, rows, size
    access.touch, access.owner, access.pc, access.word = touch, core.index, core.pc, core.word
    access.time = pointer(core.clock, np.int32)[core.index]
    return _address_of(log, log.count + 1)


@compiled
def _keep_draft(log: Record) -> None:
    """It supersedes an older one like it: whatever would race with that races with this."""
    access, table = _entry(log, log.count + 1), pointer(log.table, np.int32)
    place = _place(log, access)
    if table[place]:
        older = _entry(log, table[place])
        if older.time == access.time:
            return
        older.rows = 0
    log.count += 1
    access.next_unseen = log.unseen
    table[place] = log.unseen = log.count


@inlined
def _is_unordered(core: Record, access: Record) -> bool:
    return access.rows != 0 and access.time > pointer(core.clock, np.int32)[access.owner]


@compiled
def _conflicts(core: Record, earlier: int, later: int) -> bool:
    """Whether two unordered accesses, at these host addresses, race. The core keeps the details."""
    one, other = access_at(earlier), access_at(later)
    weaker, stronger = min(one.touch, other.touch), max(one.touch, other.touch)
    if stronger < Touch.WRITE.value or (weaker == Touch.WAIT and stronger == Touch.RAISING_FLAG):
        return False
    if one.rows > other.rows:
        one, other = other, one
    core.race_byte = common_byte(one, np.int64(0), np.int64(one.bytes), other, np.int64(other.bytes))
    core.race_earlier, core.race_later = earlier, later
    return core.race_byte >= 0


@compiled
def _note_own(core: Record, touch: int, address: int, stride: int, rows: int, size: int) -> bool:
    """Logs an access to the slice's own memory, or gives true for a race."""
    if rows == 0:
        return False
    own, foreign = core.own_log, core.foreign_log
    draft = _draft(own, core, touch, address, stride, rows, size)
    number, previous = foreign.unseen, np.int64(0)
    while number:
        other = _entry(foreign, number)
        if _is_unordered(core, other):
            if _conflicts(core, _address_of(foreign, number), draft):
                return True
            previous = number
        elif previous:
            _entry(foreign, previous).next_unseen = other.next_unseen
        else:
            foreign.unseen = other.next_unseen
        number = other.next_unseen
    _keep_draft(own)
    if own.count >= own.limit:
        core.pause_at = 0
    return False


@compiled
def note_foreign(core: Record, peer: Record, touch: int, region: Record) -> bool:
    """Logs an access to the peer's memory, or gives true for a race."""
    if region.rows == 0:
        return False
    own, foreign = peer.own_log, peer.foreign_log
    draft = _draft(foreign, core, touch, region.address, region.stride, region.rows, region.bytes)
    seen = pointer(core.clock, np.int32)[peer.index]
    for number in range(own.count, 0, -1):
        if _entry(own, number).time <= seen:
            break
        if _entry(own, number).rows and _conflicts(core, _address_of(own, number), draft):
            return True
    for number in range(1, foreign.count + 1):
        if _is_unordered(core, _entry(foreign, number)) and _conflicts(
            core, _address_of(foreign, number), draft
        ):
            return True
    _keep_draft(foreign)
    return False


@inlined
def note_scalar(core: Record, word: int, touch: int, address: int, size: int) -> bool:
    core.word = word
    return _note_own(core, np.int64(touch), address, np.int64(0), np.int64(1), size)


@inlined
def _note_region(core: Record, touch: Touch, region: Record) -> bool:
    return _note_own(core, np.int64(touch.value), region.address, region.stride, region.rows, region.bytes)


@compiled
def note_operands(core: Record) -> bool:
    """Logs what a checked tile instruction touches in its own slice. The write of `d` covers `mma`'s read."""
    d = core.slots[D]
    if core.unit == Unit.REMOTE:
        gets = core.operation == RemoteOp.GET
        return _note_region(core, Touch.WRITE if gets else Touch.READ, core.slots[D if gets else A].elements)
    if reads_sources(core):
        for index in range(A, 4):
            source = core.slots[index]
            if _note_region(core, Touch.READ, source.elements) or _note_region(
                core, Touch.READ, source.scales
            ):
                return True
    shares, pitch, size = shares_of_d(core)
    for share in range(shares):
        start = d.address + share * pitch
        if _note_own(core, np.int64(Touch.WRITE.value), start, d.stride, d.elements.rows, size):
            return True
    return _note_region(core, Touch.WRITE, d.scales)
