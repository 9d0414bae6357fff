"""Toggle counts are read and merged, and coverage is held against waivers and goals."""

import pytest

from tepin_spec.errors import ToolError
from tepin_verif.signoff.closure import Hole, functional_closure, toggle_closure
from tepin_verif.signoff.failures import signature
from tepin_verif.signoff.plans import Waiver
from tepin_verif.signoff.toggles import Signal, from_data, merged, read_toggles, to_data


def counts(path, *points):
    lines = (
        f"C '\x01f\x02m.v\x01t\x02toggle\x01page\x02v_toggle/{module}"
        f"\x01o\x02{edge}\x01h\x02{instance}' {count}\n"
        for module, edge, instance, count in points
    )
    path.write_text("# SystemC::Coverage-3\n" + "".join(lines))
    return from_data(to_data(read_toggles(path)))


def both(name, rises, falls, module="lane", instance="top.a"):
    return (module, f"{name}:0->1", instance, rises), (module, f"{name}:1->0", instance, falls)


def test_a_bit_counts_once_it_rose_and_fell_in_any_instance_of_any_run(tmp_path):
    first = counts(
        tmp_path / "first.dat",
        *both("sum[0]", 5, 5),
        *both("sum[0]", 0, 0, instance="top.b"),
        *both("sum[1]", 1, 0),
        *both("sum[2]", 1, 0),
        *both("sum[0]", 0, 0, module="tree"),
        *both("in___05Fword__02elow", 0, 3),
    )
    assert toggle_closure(first, []).hit == 1
    wider = counts(tmp_path / "second.dat", *both("sum[1]", 0, 1), *both("sum[3]", 0, 0))
    closure = toggle_closure(merged([first, wider]), [])
    assert (closure.hit, closure.total, closure.raw, closure.met) == (2, 6, 33.3, False)
    assert closure.holes == (Hole("lane:in__word.low", 1), Hole("lane:sum[3:2]", 2), Hole("tree:sum", 1))


def test_counts_without_a_direction_are_refused(tmp_path):
    with pytest.raises(ToolError, match="rises and falls"):
        counts(tmp_path / "old.dat", ("lane", "sum[0]", "top", 4))


@pytest.mark.parametrize(
    ("pattern", "waived", "hit"),
    [
        ("lane:sum", 8, 8),
        ("*:s?m[*]", 8, 8),
        ("lane:sum[15]", 1, 0),
        ("lane:sum[9:6]", 2, 2),
        ("lane:sum[1?]", 6, 0),
        ("lane:sum[1]", 0, 1),
        ("lane:su", 0, 0),
        ("lane:sum[99:16]", 0, 0),
    ],
)
def test_a_waiver_removes_only_the_holes_that_it_matches(pattern, waived, hit):
    signals = {"lane:sum": Signal(0xFFFF, 0x01FF, 0x00FF)}
    closure = toggle_closure(signals, [Waiver("toggles", (pattern,), "why"), Waiver("bins", ("*:*",), "why")])
    (use,) = closure.waivers
    assert (use.waived, use.hit, use.stale) == (waived, hit, not waived)
    assert (closure.raw, closure.waived, closure.percent) == (50, waived, 8000 // (16 - waived) / 10)


def test_overlapping_waivers_count_a_hole_once():
    closure = functional_closure(
        {"op:add": True, "op:a[0]": False, "op:mul": False}, [Waiver("bins", ("op:a*", "op:a[0]"), "why")]
    )
    assert (closure.waived, closure.percent, closure.holes) == (1, 50, (Hole("op:mul", 1),))


def test_goals_are_met_exactly_and_never_by_rounding():
    def toggled(bits):
        return toggle_closure({"m:s": Signal(2**10_000 - 1, 2**bits - 1, 2**bits - 1)}, [])

    assert [(each.percent, each.met) for each in map(toggled, (9499, 9500))] == [(94.9, False), (95, True)]
    assert not functional_closure({f"p:{index}": index > 0 for index in range(3000)}, []).met
    assert not functional_closure({"p:0": False}, [Waiver("bins", ("*:*",), "why")]).met


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("cycle 1,204: byte at 0x3f80 is 7f, not -1.5e-3\nsee 12.s", "cycle #: byte at # is #, not #"),
        ("TU-3: e4m3 × bf16 on l1 gave 3f800000 ffffffff", "TU-3: e4m3 × bf16 on l1 gave #"),
        ("lanes [1, 22, 3] of a dead add", "lanes [#] of a dead add"),
        ("", ""),
    ],
)
def test_a_signature_masks_numbers_and_keeps_names(message, expected):
    assert signature(message) == expected
