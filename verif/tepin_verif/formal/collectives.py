"""That the collective network neither loses nor duplicates a flit."""

from dataclasses import replace

from .designs import CHIP, block, ip
from .handshakes import streams
from .proof import Case, Proof

_RULES = ("NET-7", "NET-8", "NET-9")
_TWO_STAGES = replace(CHIP, groups=2, slices_per_group=2)


def _node(*, span: int, is_root: bool) -> Case:
    return Case(
        f"NetworkNode as {'the root of 3 groups of 2' if is_root else 'the second group of 3'}",
        block("network.node.NetworkNode", words=2, children=3, span=span, is_root=is_root),
        "network_node.sv.j2",
        {"span": span, "is_root": is_root},
        free_wires=tuple(
            f"dut.combiner?.{pin}" for pin in ("left_ready", "right_ready", "result_valid", "result_payload")
        ),
    )


PROOFS = (
    streams("network", _TWO_STAGES),
    Proof(
        "network-flits",
        "a node sends exactly the flits of each collective, and its buffers lose and repeat none",
        _RULES,
        (
            _node(span=1, is_root=False),
            _node(span=2, is_root=True),
            Case(
                "Fanout(1, 3)",
                block("network.link.Fanout", 1, 3),
                "network_fanout.sv.j2",
                {"capacity": 2, "room": 1, "latency": 2},
            ),
            Case(
                "FlitCombiner(2)",
                block("network.combiner.FlitCombiner", 2),
                "network_combiner.sv.j2",
                {"capacity": 3, "room": 1, "latency": 3},
            ),
        ),
    ),
    Proof(
        "network-whole",
        "through both stages, a member gets a status and then only its result's flits, in order",
        _RULES,
        (
            Case(
                "tepin_network, 2 × 2",
                ip("network", _TWO_STAGES),
                "network.sv.j2",
                {"config": _TWO_STAGES},
                free_wires=("dut.*.combiner?.result_payload",),
                depth=10,
                cover_depth=10,
            ),
        ),
    ),
)
