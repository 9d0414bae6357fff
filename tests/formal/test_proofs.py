"""Each proof holds of the design, and fails on a fault that is planted in the generator."""

import re
from pathlib import Path

import pytest

from tepin_verif.formal import PROOFS, run_proof

QUEUES, QUANTISER = "lib/queues.py", "vector/quantiser.py"

# For each proof: the file, its text, the fault, and a pattern of the assertions that may catch it first.
FAULTS = {
    "stage": (
        QUEUES,
        "ready.eq(~self.output.valid | self.output.ready)",
        "ready.eq(1)",
        "in_order|capacity|holds|no_loss",
    ),
    "skid-buffer": (QUEUES, "Mux(full, caught, self.input.payload)", "self.input.payload", "in_order|holds"),
    "fifo": (
        QUEUES,
        "head = Signal(range(depth))",
        "head = Signal(range(depth), reset_less=True)",
        "in_order",
    ),
    "ram-fifo": (QUEUES, "eq((level != 0) & vacant)", "eq(level != 0)", "in_order|holds|empty"),
    "link-buffer": (
        QUEUES,
        "full.eq(self.output.valid &",
        "full.eq(self.input.valid &",
        "no_loss|in_order|capacity",
    ),
    "arbiter": (
        "lib/select.py",
        "after_last.eq(candidates ^ -candidates)",
        "after_last.eq(0)",
        "bounded_wait",
    ),
    "quantiser-e4m3": (QUANTISER, "largest=0x7E", "largest=0x7F", "at_most_the_largest|no_nearer_code_above"),
    "quantiser-e5m2": (QUANTISER, " | normal[:-_KEPT_BITS].any()", "", "no_nearer_code_above"),
    "quantiser-e2m1": (QUANTISER, "rounds_up(aligned, 2)", "aligned[1]", "no_nearer_code_below"),
    "streams-tensor": (
        "tensor/drain.py",
        "with m.If(self.write_req.ready):",
        "with m.If(1):",
        "write_req_holds",
    ),
    "streams-vector": (
        QUEUES,
        "If(fires(self.input)):\n            m.d.sync += held",
        "If(self.input.valid):\n            m.d.sync += held",
        "_req_holds",
    ),
    "streams-core": (
        "core/fetch.py",
        "with m.If(fires(request)):",
        "with m.If(request.valid):",
        "fetch_req_holds",
    ),
    "streams-l1": (QUEUES, "read.addr.eq(head)", "read.addr.eq(tail - 1)", "_resp_holds"),
    "streams-endpoint": (
        "network/endpoint.py",
        "valid.eq(reader.request.valid)",
        "valid.eq(reader.request.valid & self.read_req.ready)",
        "read_req_valid depends on read_req_ready",
    ),
    "streams-network": ("network/link.py", "owed.eq(refused)", "owed.eq(0)", r"down\d_holds"),
    "axi-hbm": (
        "memory/hbm.py",
        "lines.input.valid.eq(valid & ready)",
        "lines.input.valid.eq(valid)",
        "offered_together|address_follows",
    ),
    "axi-host": ("host/axi_lite.py", "has_address & has_data &", "has_address &", "follows_address_and_data"),
    "hazard-footprint": ("core/tile_rules.py", "columns + 1 >> 1", "columns >> 1", "_shape"),
    "hazard-scalar": (
        "core/load_store.py",
        "Mux(applies, address + size, 0)",
        "Mux(applies, address + 1, 0)",
        "was_outlined",
    ),
    "hazard-overlap": (
        "core/hazards.py",
        "new.strides[new_region] == old",
        "new.strides[new_region] >= old",
        "_conflicts",
    ),
    "hazard-window": ("core/window.py", "awaits & ~entering)", "0)", "never_starts_past_a_hazard"),
    "network-flits": (
        "network/link.py",
        "self.ends_row & (row == self.rows)",
        "self.ends_row",
        "copies_one|through_the_tree",
    ),
    "network-whole": (
        "network/link.py",
        "owed.eq(refused)",
        "owed.eq(owed)",
        "no_duplicate|flit_is_the_next",
    ),
}

# These take a few seconds each. `make regress` has the rest.
QUICK = {
    *("stage", "skid-buffer", "fifo", "ram-fifo", "link-buffer", "arbiter", "axi-host", "streams-endpoint"),
    *("quantiser-e4m3", "quantiser-e5m2", "quantiser-e2m1"),
}
NAMES = [pytest.param(name, marks=() if name in QUICK else pytest.mark.regress) for name in PROOFS]


@pytest.mark.parametrize("name", NAMES)
def test_holds(name, tmp_path):
    result = run_proof(PROOFS[name], tmp_path)
    assert (result.status, result.detail) == ("proved", "")
    assert result.assertions and result.covers


@pytest.mark.parametrize("name", NAMES)
def test_fails_on_a_planted_fault(name, prove_faulty):
    *fault, caught_by = FAULTS[name]
    result = prove_faulty(name, *fault)
    assert re.search(caught_by, result["detail"]), result["detail"]
    assert result["trace"] or "depends on" in result["detail"]


def test_the_manual_gives_every_proof_its_depth():
    rows = (Path(__file__).parents[2] / "docs" / "formal.md").read_text().splitlines()
    for name, proof in PROOFS.items():
        (row,) = (row for row in rows if row.startswith("| `") and f"`{name}`" in row.split("|")[1])
        assert row.endswith(f"| {proof.depth} cycles |" if proof.depth else "| unbounded |")
