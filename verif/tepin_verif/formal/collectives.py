"""That the collective network neither loses nor duplicates a flit."""

from dataclasses import replace

from .designs import CHIP, ip
from .handshakes import streams
from .proof import Case, Proof


def _case(groups: int, size: int, assumed: str = "1", **options) -> Case:
    config = replace(CHIP, groups=groups, slices_per_group=size)
    return Case(
        f"tepin_network, {groups} × {size}",
        ip("network", config),
        "network.sv.j2",
        {"config": config, "patience": 12, "assumed": assumed},
        free_wires=("dut.*.adder?.result",),
        **options,
    )


PROOFS = (
    streams("network", replace(CHIP, groups=2, slices_per_group=2)),
    Proof(
        "network-flits",
        "each member of a collective gets its status and each flit of the result once, in order",
        ("NET-7", "NET-8", "NET-9"),
        (_case(1, 2), _case(1, 3), _case(2, 2)),
    ),
)
