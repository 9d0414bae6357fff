"""The collective network: a node for each group, and a root over them (NET-3, NET-4, NET-6, NET-9)."""

from collections import deque
from collections.abc import Callable, Sequence

from tepin_spec.config import ChipConfig
from tepin_spec.isa import Collective, Scope

from . import fp32
from .collective import MATCH, MISMATCH, Header, Message, pack, unpack
from .fp32 import Words

_COMBINE = {Collective.ALLREDUCE_SUM: fp32.add, Collective.ALLREDUCE_MAX: fp32.maximum}


def _tree(combine: Callable[[int, int], int], values: list[Words]) -> Words:
    """NET-3: one node's balanced tree."""
    while len(values) > 1:
        pairs = [fp32.each(combine, values[i], values[i + 1]) for i in range(0, len(values) - 1, 2)]
        values = pairs + values[2 * len(pairs) :]
    return values[0]


def _results(config: ChipConfig, header: Header, payloads: list[list[int]]) -> list[int]:
    """NET-3, NET-9: what every member gets, from each rank's payload."""
    if header.operation not in _COMBINE:
        # An all-gather's payloads come in turn. Only the root of a broadcast has one, and a barrier has none.
        return [flit for payload in payloads for flit in payload]
    combine, size = _COMBINE[header.operation], config.slices_per_group
    matrices = [unpack(config, header, payload) for payload in payloads]
    groups = [_tree(combine, matrices[start : start + size]) for start in range(0, len(matrices), size)]
    return pack(config, _tree(combine, groups))


def answers(config: ChipConfig, waiting: Sequence[Message | None]) -> dict[int, Message]:
    """NET-4: the answer for each slice that gets one now, given every slice's next message or None."""
    answered: dict[int, Message] = {}
    at_root: dict[int, Message] = {}
    for first in range(0, config.slices, config.slices_per_group):
        members = range(first, first + config.slices_per_group)
        group = {index: message for index in members if (message := waiting[index])}
        if len(group) < len(members):
            continue
        if _agree(group) and Header.from_flit(group[first][0]).scope != Scope.GROUP:
            at_root |= group
        else:
            answered |= _match(config, group)
    if len(at_root) == config.slices:
        answered |= _match(config, at_root)
    return answered


def _agree(messages: dict[int, Message]) -> bool:
    return len({message[0] for message in messages.values()}) == 1


def _match(config: ChipConfig, messages: dict[int, Message]) -> dict[int, Message]:
    if not _agree(messages):
        return {index: [MISMATCH] for index in messages}
    ranked = list(messages.values())
    results = _results(config, Header.from_flit(ranked[0][0]), [message[1:] for message in ranked])
    return {index: [MATCH, *results] for index in messages}


def exchange(config: ChipConfig, ups: Sequence[Sequence[Message]]) -> list[list[Message]]:
    """Each slice's messages down, for those up. They end at a mismatch or where a member never joins."""
    queues = [deque(messages) for messages in ups]
    downs: list[list[Message]] = [[] for _ in ups]
    while answered := answers(config, [queue[0] if queue else None for queue in queues]):
        for index, message in answered.items():
            downs[index].append(message)
            queues[index].popleft()
            if message[0] == MISMATCH:
                queues[index].clear()  # NET-9: the link is dead
    return downs
