"""The roofline and the stall breakdown in `verify`'s report."""

import json
import math
import re
from itertools import pairwise

import pytest

import tepin
from tepin_spec.config import PRESETS
from tepin_verif.reports.profile import ceilings, roofline, summarise
from tepin_verif.trace import OperationProfile, StepProfile

SMALL = ceilings(PRESETS["small"])


def operation(name, index=0, *, compute=0, memory=0, hbm_bytes=0, products=0):
    return OperationProfile(
        name=name,
        kind="linear",
        slice=index,
        cycles={"compute": compute, "memory": memory},
        hbm_bytes=hbm_bytes,
        instructions=1,
        unit_cycles={},
        bytes_read=0,
        bytes_written=0,
        products=products,
    )


def chart_of(*operations):
    return roofline(summarise(StepProfile(0, operations), 1), SMALL)


def test_the_ceilings_are_the_published_figures():
    full = ceilings(PRESETS["jalapeno"])
    assert 2 * full["products"]["MXFP4"] * 1.7e9 == pytest.approx(13.4e15, rel=0.005)
    assert 2 * full["products"]["BF16"] * 1.7e9 == pytest.approx(835e12, rel=0.005)
    assert (SMALL["hbm_bytes"], SMALL["products"]["MXFP8"]) == (256, 1024)


def test_cycles_are_a_mean_over_every_slice_and_work_is_a_sum():
    parts = (
        operation("shared", 0, compute=10, memory=30, products=7),
        operation("shared", 1, compute=20, products=5),
        operation("alone", 1, memory=40, hbm_bytes=64),
    )
    profile = summarise(StepProfile(60, parts), 2)
    shared, alone = profile["operations"]
    assert (shared["activities"], shared["products"]) == ({"compute": 15, "memory": 15}, 12)
    assert (alone["cycles"], profile["total"]["cycles"], profile["total"]["hbm_bytes"]) == (20, 50, 64)


def test_work_at_a_ceiling_is_drawn_on_it():
    chart = chart_of(
        operation("streaming", memory=100, hbm_bytes=25_600, products=12_800),
        operation("resident", compute=100, products=102_400),
        operation("norm", compute=100, hbm_bytes=64),
    )
    points = {point.name: point for point in chart.points}
    assert set(points) == {"streaming", "resident", "whole step"}
    (left, bottom), ridge, streaming = chart.foot, chart.roofs[-1], points["streaming"]
    slope = (ridge.y - bottom) / (ridge.x - left)
    assert streaming.y == pytest.approx(bottom + slope * (streaming.x - left), abs=0.2)
    assert points["resident"].y == next(roof.y for roof in chart.roofs if roof.mode == "MXFP8")
    assert (points["resident"].intensity, points["resident"].x) == (math.inf, chart.x.end)


@pytest.mark.parametrize("products", [1, 100_000])
def test_labels_of_points_in_one_place_stay_apart_and_inside(products):
    chart = chart_of(
        *(operation(str(name), compute=30, hbm_bytes=64, products=products) for name in range(14))
    )
    heights = [point.label_y for point in chart.points]
    assert all(lower - upper > 14 for upper, lower in pairwise(heights))
    assert chart.y.end <= heights[0] and heights[-1] <= chart.y.start


def test_verify_profiles_each_step(small_llama, tmp_path):
    tepin.verify(small_llama, out=tmp_path, only=["emulation"], config="tiny", tokens=[5, 17, 99])
    emulation = json.loads((tmp_path / "report.json").read_text())["comparisons"][-1]
    page, steps = (tmp_path / "report.html").read_text(), emulation["details"]["steps"]
    assert emulation["status"] == "passed" and page.count("<svg") == len(steps) == 2
    for step, section in zip(steps, page.split("<details")[1:], strict=True):
        operations = {each["name"]: each for each in step["profile"]["operations"]}
        assert step["profile"]["total"]["cycles"] == pytest.approx(step["cycles"], rel=0.01)
        # Two layers, with a hidden size of 64 and an FFN of 96.
        assert operations["model.layers.*.mlp.down_proj"]["products"] == step["rows"] * 2 * 64 * 96
        assert section.count('class="bar"') == len(operations) + 1
        assert section.count("<circle") == 1 + sum(each["products"] > 0 for each in operations.values())
        assert ">mlp.down_proj</text>" in section
    assert not re.search(r"<script|<link|src=|href=", page)
