"""`put`, `put.flag` and `get` (GEN-1)."""

import numpy as np

from tepin_spec.isa import RemoteOp

from ..state import A, C, D, Touch
from .accesses import note_foreign
from .aliasing import mark
from .primitives import Record, compiled, inlined, pointer


@compiled
def _copy_runs(source_hbm: int, source: Record, target_hbm: int, target: Record) -> None:
    for row in range(source.rows):
        old = pointer(source_hbm + source.address + row * source.stride, np.uint8)
        new = pointer(target_hbm + target.address + row * target.stride, np.uint8)
        for byte in range(source.bytes):
            new[byte] = old[byte]


@inlined
def run_remote(core: Record, peer: Record) -> bool:
    """Does a checked instruction whose local access is logged, or gives true for a race in the peer."""
    source, target, flag = core.slots[A].elements, core.slots[D].elements, core.slots[C].elements
    gets = core.operation == RemoteOp.GET
    if note_foreign(core, peer, Touch.READ.value if gets else Touch.WRITE.value, source if gets else target):
        return True
    _copy_runs(peer.hbm if gets else core.hbm, source, core.hbm if gets else peer.hbm, target)
    if not gets:
        mark(peer, target, np.int64(0), target.bytes)
    if flag.rows:
        word, value = pointer(peer.hbm + flag.address, np.uint32), core.slots[C].stride
        touch = Touch.RAISING_FLAG.value if value >= word[0] else Touch.LOWERING_FLAG.value
        if note_foreign(core, peer, touch, flag):
            return True
        word[0] = value
        mark(peer, flag, np.int64(0), flag.bytes)
    return False
