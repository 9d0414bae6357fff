"""Cover points count what was sampled, and only that."""

from dataclasses import replace

import numpy as np
import pytest

from tepin_spec.config import PRESETS
from tepin_spec.ports import IPS
from tepin_verif.benches import coverage, run_bench
from tepin_verif.benches.coverage import Cross, Point, floats
from tepin_verif.benches.coverage.group import Covergroup

TINY = PRESETS["tiny"]
MODEL = (
    Point("op", ("add", "copy")),
    Point("size", (1, 2)),
    Cross("op_x_size", ("op", "size"), lambda op, size: (op, size) != ("copy", "2")),
)


def hits(bench, test, folder):
    return run_bench(bench, TINY, seed=1, test=test, out_dir=folder).coverage


def test_a_cross_counts_only_possible_bins_sampled_together():
    group = Covergroup("together", MODEL)
    group.sample({"op": "add"})
    group.sample({"size": 2})
    group.sample({"op": "copy", "size": [1, 2]})
    assert group.hits() == {"op": {"add": 1, "copy": 1}, "size": {"1": 1, "2": 2}, "op_x_size": {"copy/1": 1}}


def test_an_unknown_bin_is_refused():
    with pytest.raises(ValueError, match="size has no bin '3'"):
        Covergroup("unknown", MODEL).sample({"size": 3})


@pytest.mark.parametrize(
    ("exact", "bins"),
    [
        (1.5, {"exact"}),
        (1 + 2**-25, {"down"}),
        (1 + 2**-24, {"tie down"}),
        (1 + 3 * 2**-24, {"tie up"}),
        (1 + 2**-24 + 2**-40, {"up", "just over a tie"}),
        (2 - 2**-26, {"up", "carry"}),
        (2.0**128 - 2.0**103, {"overflow"}),
        (3 * 2.0**-149, {"exact", "subnormal"}),
        (2.0**-150, {"tie down", "to zero"}),
    ],
)
def test_a_rounding_falls_in_its_own_bins(exact, bins):
    """NUM-1."""
    assert floats.roundings(np.array([exact, -exact])) == bins


@pytest.mark.parametrize("ip", IPS)
def test_every_preset_has_a_model(ip):
    for config in PRESETS.values():
        assert all(len(bins) == len(set(bins)) > 0 for bins in coverage.points(ip, config).values())


def test_a_bin_exists_only_on_a_chip_that_can_reach_it():
    assert "e5m2xe2m1" not in coverage.points("tensor", TINY)["mode"]
    assert "e5m2xe2m1" in coverage.points("tensor", replace(TINY, e5m2=True))["mode"]
    assert coverage.points("network", TINY)["stage"] == ("group",)
    assert coverage.points("network", PRESETS["small"])["stage"] == ("group", "root")


@pytest.mark.parametrize(
    ("bench", "point", "name", "without", "within"),
    [
        ("tensor", "cause", "BUS_ERROR", "Forms", "BusErrors"),
        ("vector", "value", "nan", "SpecialFunctions", "Reductions"),
        ("l1", "fill", "SLVERR", "OnePort", "BusErrors"),
        ("endpoint", "reset", "in traffic", "Empty", "Resets"),
        ("network", "handshake", "down0/stalled", "Rates", "Collectives"),
    ],
)
def test_a_bin_stays_empty_without_its_stimulus(bench, point, name, without, within, tmp_path):
    absent, present = (hits(bench, test, tmp_path) for test in (without, within))
    assert absent and name not in absent.get(point, {})
    assert present[point][name] > 0
    model = coverage.points(bench, TINY)
    assert all(set(bins) <= set(model[each]) for each, bins in present.items())
