"""Collectives and their matching (NET-1 to NET-6)."""

import numpy as np
import pytest

from tepin_spec.isa import Scope
from tepin_spec.machine import Cause, Trap

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

M, N, PITCH = 3, 5, 7
each_chip = pytest.mark.parametrize(("groups", "size"), [(1, 1), (2, 3), (8, 8), (5, 7)])
each_scope = pytest.mark.parametrize("scope", Scope)


def tree(values, combine):
    """NET-3."""
    while len(values) > 1:
        values = [
            combine(*values[i : i + 2]) if i + 1 < len(values) else values[i]
            for i in range(0, len(values), 2)
        ]
    return values[0]


def add(a, b):
    return np.where(np.isnan(a + b), np.float32("nan"), a + b)


def larger(a, b):
    return np.where(
        np.isnan(a) | np.isnan(b), np.float32("nan"), np.where((a > b) | (a == b) & np.signbit(b), a, b)
    )


def run(bench, code, name, scope, sources, columns, k=None):
    """Each slice has addresses of its own. Gives each D, which starts as ones."""
    d = np.ones((M, columns), np.float32)
    places = [bench.put(d, index) for index in range(len(sources))]
    programs = [
        code().slot("d", *places[index]).slot("a", *bench.put(source, index)).tile(name, M, N, k, scope=scope)
        for index, source in enumerate(sources)
    ]
    assert not bench.run(*programs)
    return [bench.get(place, d, index) for index, place in enumerate(places)]


def random_sources(rng, slices):
    sources = np.ldexp(rng.normal(size=(slices, M, N)), rng.integers(-8, 8, (slices, M, N))).astype(
        np.float32
    )
    sources[:, 0, :2] = -0.0
    sources[-1, 0, 1] = 0
    sources[0, 0, 2], sources[-1, 0, 2] = np.inf, -np.inf
    sources.view(np.uint32)[-1, 0, 3] = 0xFF80_0001
    return sources


def members_of(sources, index, size, scope):
    return sources[index // size * size :][:size] if scope == Scope.GROUP else sources


@each_chip
@each_scope
@pytest.mark.parametrize(("name", "combine"), [("allreduce.sum", add), ("allreduce.max", larger)])
def test_all_reduce(make_bench, code, rng, groups, size, scope, name, combine):
    sources = random_sources(rng, groups * size)
    by_group = [tree(group, combine) for group in sources.reshape(groups, size, M, N)]
    results = run(make_bench(groups=groups, slices_per_group=size), code, name, scope, sources, N)
    whole = tree(by_group, combine)
    for index, result in enumerate(results):
        assert result.tobytes() == (by_group[index // size] if scope == Scope.GROUP else whole).tobytes()


@each_chip
@each_scope
def test_all_gather_and_broadcast(make_bench, code, rng, mode, groups, size, scope):
    bench, sources = (
        make_bench(mode, groups=groups, slices_per_group=size),
        random_sources(rng, groups * size),
    )
    count = size if scope == Scope.GROUP else groups * size
    for index, result in enumerate(run(bench, code, "allgather", scope, sources, count * PITCH, PITCH)):
        expected = np.ones((M, count, PITCH), np.float32)
        expected[:, :, :N] = members_of(sources, index, size, scope).swapaxes(0, 1)
        assert result.tobytes() == expected.tobytes()
    for index, result in enumerate(run(bench, code, "broadcast", scope, sources, N, count - 1)):
        assert result.tobytes() == members_of(sources, index, size, scope)[-1].tobytes()


@pytest.mark.parametrize(("name", "combine"), [("allreduce.sum", add), ("allreduce.max", larger)])
def test_torch_mode_reduces_alike(make_bench, code, rng, name, combine):
    sources = random_sources(rng, 6)
    for result in run(make_bench("torch", groups=2, slices_per_group=3), code, name, Scope.CHIP, sources, N):
        np.testing.assert_allclose(result, tree(sources, combine), atol=1e-4)


@pytest.fixture
def chip(make_bench):
    return make_bench(groups=2, slices_per_group=3)


def collective(code, name="allgather", m=1, n=2, k=2, scope=Scope.CHIP):
    return code().slot("d", 0x1000, 256).slot("a", 0x2000, 256).tile(name, m, n, k, scope=scope)


def mismatches(programs, slices):
    return tuple(Trap(index, Cause.COLLECTIVE_MISMATCH, programs[index].last_pc) for index in slices)


@pytest.mark.parametrize(
    "change", [{"name": "broadcast"}, {"m": 0}, {"n": 1}, {"k": 3}, {"scope": Scope.SYSTEM}], ids=str
)
@pytest.mark.parametrize(("odd", "trapped"), [([4], range(3, 6)), ([3, 4, 5], range(6))])
def test_mismatch_in_a_group_or_at_the_root(chip, code, change, odd, trapped):
    programs = [collective(code, **(change if index in odd else {})) for index in range(6)]
    assert chip.run(*programs) == mismatches(programs, trapped)


def test_an_unused_k_is_not_matched(chip, code):
    assert not chip.run(*(collective(code, "allreduce.sum", k=index) for index in range(6)))


def test_a_halt_is_matched_like_a_collective(chip, code):
    """NET-5."""
    barrier = code().op("barrier", scope=Scope.GROUP)
    assert chip.run(barrier, barrier, code(), barrier, barrier, barrier) == mismatches(
        [barrier] * 3, range(3)
    )


def test_groups_run_independently(chip, code):
    """NET-6."""
    busy = (
        collective(code, scope=Scope.GROUP).op("barrier", scope=Scope.GROUP).op("barrier", scope=Scope.CHIP)
    )
    assert not chip.run(*[busy] * 3, *[code().op("barrier", scope=Scope.CHIP)] * 3)


def test_only_the_root_of_a_broadcast_reads_a(make_bench, code):
    root, overlapping = (
        code().slot("d", 0x1000, 0).slot("a", a, 0).tile("broadcast", 1, 4, 1) for a in (0x2000, 0x1004)
    )
    assert not make_bench(slices_per_group=2).run(overlapping, root)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_many_rounds_on_any_number_of_threads(make_bench, code, threads):
    """Each round adds 1 on every slice and takes the mean over a group, and then over the chip."""
    bench = make_bench(groups=4, slices_per_group=2, threads=threads)
    program = code().li(1, 100).slot("d", 0x1000, 0).slot("a", 0x1000, 0)
    start = len(program.words)
    program.slot("b", 0x3F80_0000, 0, "imm").tile("vadd", 1, 9)
    program.tile("allreduce.sum", 1, 9, scope=Scope.GROUP).tile("allreduce.sum", 1, 9, scope=Scope.CHIP)
    program.slot("b", 0x3D80_0000, 0, "imm").tile("vmul", 1, 9).op("addi", rd=1, rs1=1, imm=-1)
    assert not bench.run(program.op("bne", rs1=1, imm=4 * (start - len(program.words))))
    for index in range(8):
        assert bench.chip.read(index, 0x1000, 40) == np.float32([100] * 9 + [0]).tobytes()
