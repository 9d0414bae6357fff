"""Collectives: their headers (NET-4) and what they do to memory (NET-2, NET-3)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tepin_spec.isa import SCOPE_SHIFT, Collective

from .memory import SliceMemory
from .state import NAN_BITS, A, Core, D

Reducer = Callable[[np.ndarray, bool], np.ndarray]
"""Takes FP32 [group, slice, row, column] and whether to sum (else `max`), and gives [row, column]."""

_NAN = np.uint32(NAN_BITS).view(np.float32)
_CHUNK_ELEMENTS = 1 << 22


class Header(NamedTuple):
    operation: int
    scope: int
    m: int
    n: int
    k: int


def header_of(core: Core) -> Header:
    scope, operation = divmod(core.operation, 1 << SCOPE_SHIFT)
    uses_k = operation in (Collective.ALLGATHER, Collective.BROADCAST)
    return Header(operation, scope, core.m, core.n, core.k if uses_k else 0)


def _maximum(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """NUM-3. Equal values differ only as zeros, where the sign bit must be in both."""
    both = (left.view(np.uint32) & right.view(np.uint32)).view(np.float32)
    return np.where(left == right, both, np.maximum(left, right))


def _tree(values: np.ndarray, combine: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    while (count := len(values)) > 1:
        pairs = combine(values[0 : count - 1 : 2], values[1::2])
        values = np.concatenate([pairs, values[-1:]]) if count % 2 else pairs
    return values[0]


def reduce_in_tree(values: np.ndarray, sums: bool) -> np.ndarray:
    """NET-3. A NaN stays one at every level, so only the last needs NUM-2's bits."""
    combine = np.add if sums else _maximum
    with np.errstate(all="ignore"):
        result = _tree(_tree(values.swapaxes(0, 1), combine), combine)
    result[np.isnan(result)] = _NAN
    return result


def exchange(header: Header, members: Sequence[tuple[Core, SliceMemory]], reducer: Reducer) -> None:
    """Runs a matched collective over its members, which are in order of rank."""
    operation, _, m, n, k = header
    if m == 0 or n == 0:
        return

    def matrix(core: Core, memory: SliceMemory, index: int) -> np.ndarray:
        slot = core.slots[index]
        if index == D and operation == Collective.ALLGATHER:
            return memory.floats(slot.address, (m, len(members), n), (slot.stride, 4 * k, 4))
        return memory.floats(slot.address, (m, n), (slot.stride, 4))

    senders = members[k : k + 1] if operation == Collective.BROADCAST else members
    sources = [matrix(core, memory, A) for core, memory in senders]
    targets = [matrix(core, memory, D) for core, memory in members]
    step = max(1, _CHUNK_ELEMENTS // (len(senders) * n))
    for first in range(0, m, step):
        values = np.array([source[first : first + step] for source in sources])
        if operation == Collective.ALLGATHER:
            result = values.swapaxes(0, 1)
        elif len(senders) == 1:
            result = values[0]
        else:
            by_group = values.reshape(-1, members[0][0].group_size, *values.shape[1:])
            result = reducer(by_group, operation == Collective.ALLREDUCE_SUM)
        for target in targets:
            target[first : first + step] = result
