"""The order of a graph's independent operations."""

from ..graph import Attention, GatedSilu, Node, in_order
from ..schedule import Schedule


def _inputs(node: Node, schedule: Schedule) -> tuple[Node, ...]:
    if isinstance(node, Attention):
        return tuple(getattr(node, name) for name in schedule.qkv_order)
    if isinstance(node, GatedSilu):
        return tuple(getattr(node, name) for name in schedule.ffn_order.split("-"))
    return node.inputs


def ordered(result: Node, schedule: Schedule) -> list[Node]:
    return in_order(result, lambda node: _inputs(node, schedule))
