"""The checks of the general network's benches can fail, and GEN-14's routes are read rightly."""

import re
from dataclasses import replace

import pytest

from tepin_spec.config import PRESETS
from tepin_verif.benches import run_bench
from tepin_verif.benches.kit.mesh_routes import PORT, rounds, route

TINY = PRESETS["tiny"]
GRID = replace(TINY, groups=2, slices_per_group=5)


@pytest.mark.parametrize(
    ("bench", "test", "pin", "message"),
    [
        ("remote", "Copies", "request_tx_data", "the reference sends"),
        ("remote", "Copies", "response_tx_error", "the unit answers with"),
        ("remote", "Copies", "write_req_data", "the reference has"),
        ("remote", "Empty", "write_req_address", "outside the regions"),
        ("remote", "BusErrors", "done_cause", "the cause"),
        ("mesh", "AllToAll", "request_rx1_data", "request_rx1 gave .* but next is"),
        ("mesh", "AllToAll", "port_response_rx_source_chip", "its sender has none on the way"),
        ("scaleup", "Traffic", "mac_tx_tdata", "byte 0 of the frame"),
        ("scaleup", "Traffic", "mac_tx_tlast", "a frame's length"),
        ("scaleup", "Traffic", "mac_tx_tkeep", "must be all ones"),
        ("scaleup", "Traffic", "response_tx_address", "response_tx gave .* but next is"),
        ("scaleup", "Foreign", "fault_cause", "fault_cause"),
    ],
)
def test_a_misread_bit_fails_the_bench(bench, test, pin, message, tmp_path):
    result = run_bench(bench, TINY, seed=1, test=test, corrupt=pin, out_dir=tmp_path)
    assert re.search(message, result.failures[0].message)


@pytest.mark.regress
def test_sequence_numbers_wrap(tmp_path):
    options = {"frames": 2**16 + 100}
    result = run_bench("scaleup", TINY, seed=1, test="Sequences", options=options, out_dir=tmp_path)
    assert result.passed and result.compared > 2 * 2**16


@pytest.mark.parametrize(
    ("sender", "receiver", "ways"),
    [
        (0, 4, "in east south out"),
        (3, 2, "in east east north out"),
        (4, 7, "in west north up down east east out"),
        (2, PORT, "in west west up out"),
        (PORT, 8, "in down south out"),
    ],
)
def test_a_route_goes_along_the_row_and_leaves_by_the_corner(sender, receiver, ways):
    assert [link.way for link in route(GRID, sender, receiver)] == ways.split()


def test_a_senders_share_halves_at_each_link_that_it_competes_for():
    assert rounds(GRID, [0, 1, 2, 5], PORT) == {5: 2, 0: 4, 1: 8, 2: 8}
