"""Every trap that flat memory can raise, and the undefined behaviour that `fsim` refuses."""

import itertools
import random

import pytest

from tepin_spec.errors import ChipError
from tepin_spec.isa import Csr, Scope
from tepin_spec.machine import Cause, Trap

END = 1 << 20
ILLEGAL, MISALIGNED = Cause.ILLEGAL_INSTRUCTION, Cause.MISALIGNED
BAD_ADDRESS, BAD_OPERAND = Cause.BAD_ADDRESS, Cause.BAD_OPERAND


@pytest.fixture
def small(make_bench):
    return make_bench(hbm_mib=1, e5m2=False)


def assert_last_traps(bench, program, cause):
    assert bench.run(program) == ((Trap(0, cause, program.last_pc),) if cause else ())


def tile(code, name, m=2, n=2, k=2, **slots):
    """A legal instruction, but for what `slots` change."""
    program = code()
    for index, slot in enumerate("dabc"):
        element = "bf16" if name.startswith("mm") and slot != "d" else "f32"
        address = 0x10000 * (index + 1)
        scales = None if slot == "c" else (address + 0x8000, 16)
        program.slot(
            slot,
            **{"address": address, "stride": 256, "element": element, "scales": scales} | slots.get(slot, {}),
        )
    return program.tile(name, m, n, k)


@pytest.mark.parametrize(
    ("name", "base", "operands", "cause"),
    [
        ("ebreak", 0, {}, Cause.BREAKPOINT),
        ("csrrs", 0, {"csr": 0xC00}, ILLEGAL),
        ("csrrw", 0, {"csr": Csr.MHARTID}, ILLEGAL),
        ("csrrs", 0, {"csr": Csr.GROUPS, "rs1": 1}, ILLEGAL),
        ("csrrci", 0, {"csr": Csr.CHIPS, "uimm": 1}, ILLEGAL),
        ("lw", 2, {"rs1": 1}, MISALIGNED),
        ("sh", END + 1, {"rs1": 1}, MISALIGNED),
        ("lb", END, {"rs1": 1}, BAD_ADDRESS),
        ("sw", 0, {"rs1": 1, "imm": -4}, BAD_ADDRESS),
        ("sw", END - 4, {"rs1": 1}, None),
        ("lw", 0xFFFF_FFFC, {"rs1": 1, "imm": 8}, None),
        ("jal", 0, {"imm": 6}, MISALIGNED),
        ("jalr", END + 2, {"rs1": 1}, MISALIGNED),
        ("beq", 0, {"imm": 6}, MISALIGNED),
        ("bne", 0, {"imm": 6}, None),
    ],
)
def test_scalar_traps(small, code, name, base, operands, cause):
    assert_last_traps(small, code().li(1, base).op(name, **operands), cause)


@pytest.mark.parametrize(("entry", "cause"), [(2, MISALIGNED), (END + 2, MISALIGNED), (END, BAD_ADDRESS)])
def test_bad_entry(small, code, entry, cause):
    assert small.run(code(), entry=entry) == (Trap(0, cause, entry),)


def test_a_jump_past_the_hbm_traps_at_its_target(small, code):
    assert small.run(code().li(1, END).op("jalr", rs1=1)) == (Trap(0, BAD_ADDRESS, END),)


FP8, FP4, WIDE = {"element": "e4m3"}, {"element": "e2m1"}, {"element": "e5m2"}


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("vadd", {"m": 65536}, BAD_OPERAND),
        ("vadd", {"m": 0, "n": 65536}, BAD_OPERAND),
        ("vadd", {"k": 65536, "c": FP8}, None),
        ("mm.nt", {"k": 65536}, BAD_OPERAND),
        ("allgather", {"k": 65536}, BAD_OPERAND),
        ("allreduce.sum", {"k": 65536}, None),
        ("broadcast", {"m": 0, "k": 1}, BAD_OPERAND),
        ("allreduce.max", {"a": {"element": "bf16"}}, BAD_OPERAND),
        ("allreduce.max", {"a": {"broadcast": True}}, BAD_OPERAND),
        ("mm.nt", {"a": {"broadcast": True}}, BAD_OPERAND),
        ("mm.nt", {"d": {"element": "bf16"}}, BAD_OPERAND),
        ("mm.nt", {"a": FP8, "b": WIDE}, BAD_OPERAND),
        ("vquant.ceil", {"d": WIDE}, BAD_OPERAND),
        ("vquant.ceil", {}, BAD_OPERAND),
        ("vmov", {"a": FP8}, BAD_OPERAND),
        ("vmov", {"d": {"broadcast": True}}, BAD_OPERAND),
        ("vmov", {"d": {"element": "imm"}}, BAD_OPERAND),
        ("vsel", {"c": FP4}, BAD_OPERAND),
        ("vredsum", {"d": {"element": "bf16"}}, BAD_OPERAND),
        ("viota", {"a": FP8}, None),
        ("vadd", {"d": {"address": END + 1}, "b": FP8}, BAD_OPERAND),
        ("vadd", {"d": {"address": END}, "b": {"address": 2}}, MISALIGNED),
        ("vmov", {"m": 0, "a": {"stride": 2}}, MISALIGNED),
        ("mm.nt", {"k": 0, "b": {"address": 1}}, MISALIGNED),
        ("vmov", {"a": {"element": "imm", "address": 0xFFFF_FFFF, "stride": 0xFFFF_FFFF}}, None),
        ("vmov", {"n": 0, "a": {"address": END + 4}}, None),
        ("vredsum", {"n": 0, "d": {"address": END}}, None),
        ("mm.nt", {"k": 0, "a": {"address": END + 4}}, None),
        ("mm.nt", {"m": 0, "b": {"address": END}}, None),
        ("vmov", {"a": {"address": END - 264}}, None),
        ("vmov", {"a": {"address": END - 260}}, BAD_ADDRESS),
        ("vmov", {"a": {"address": END - 260, "broadcast": True}}, None),
        ("vredmax", {"d": {"address": END - 260}}, None),
        ("vmov", {"a": {"stride": 0xFFFF_FFFC}}, BAD_ADDRESS),
        ("mm.nn", {"k": 3, "b": {"address": END - 514}}, BAD_ADDRESS),
        ("mm.nt", {"k": 3, "b": {"address": END - 514}}, None),
        ("vquant.floor", {"n": 3, "d": FP4 | {"address": END - 258}}, None),
        ("vquant.floor", {"n": 3, "d": FP4 | {"address": END - 257}}, BAD_ADDRESS),
        ("mm.nt", {"k": 33, "a": FP8, "b": FP4 | {"scales": (END - 18, 16)}}, None),
        ("mm.nt", {"k": 33, "a": FP8, "b": FP4 | {"scales": (END - 17, 16)}}, BAD_ADDRESS),
        ("prefetch", {"m": 1 << 20, "a": {"address": END + 1}}, None),
    ],
    ids=str,
)
def test_tile_checks(small, code, name, changes, cause):
    """TILE-5."""
    assert_last_traps(small, tile(code, name, **changes), cause)


@pytest.mark.parametrize("name", ["mm.nt", "mma.nn"])
def test_tensor_format_pairs(make_bench, code, name):
    """TU-2."""
    legal = {("bf16", "bf16")}
    if name == "mm.nt":
        legal |= {("e2m1", "e2m1"), *itertools.product(["e4m3", "e5m2"], ["e4m3", "e5m2", "e2m1"])}
    for a, b in itertools.product(["f32", "bf16", "e4m3", "e5m2", "e2m1", "imm"], repeat=2):
        program = tile(code, name, a={"element": a}, b={"element": b})
        assert_last_traps(make_bench(), program, None if (a, b) in legal else BAD_OPERAND)


def test_every_reachable_trap_is_reported_and_the_chip_stays_trapped(make_bench, code):
    """TRAP-3, TRAP-4. One slice loops for ever, and one waits for the others."""
    bench = make_bench(groups=2, slices_per_group=2, max_instructions=None)
    late = code().li(1, 100_000).op("addi", rd=1, rs1=1, imm=-1).op("bne", rs1=1, imm=-4).word(0)
    traps = bench.run(code().op("jal"), code().op("ebreak"), late, code().op("barrier", scope=Scope.CHIP))
    assert traps == (Trap(1, Cause.BREAKPOINT, 0), Trap(2, ILLEGAL, late.last_pc))
    with pytest.raises(ChipError, match=r"slice 1: breakpoint.*TRAP-3"):
        bench.run(code())


SAME = {"address": 0x10000}


@pytest.mark.parametrize(
    ("name", "changes", "defined"),
    [
        ("vadd", {"a": SAME, "b": SAME}, True),
        ("vadd", {"m": 1, "b": SAME | {"stride": 8}}, True),
        ("vadd", {"b": SAME | {"stride": 8}}, False),
        ("vadd", {"n": 1, "b": SAME | {"broadcast": True}}, True),
        ("vadd", {"b": SAME | {"broadcast": True}}, False),
        ("vsel", {"c": SAME | {"element": "bf16"}}, False),
        ("vmov", {"a": SAME | {"element": "imm"}, "b": {"address": 0x10004}}, True),
        ("vmov", {"d": {"stride": 4}}, False),
        ("vredsum", {"n": 1, "a": SAME}, False),
        ("vquant.ceil", {"d": FP8 | {"scales": (0x10001, 16)}}, False),
        ("vquant.ceil", {"d": FP8 | {"scales": (0x10002, 16)}}, True),
        ("vquant.ceil", {"d": FP8 | {"scales": (0x20007, 16)}}, False),
        ("vquant.ceil", {"n": 33, "d": FP8 | {"scales": (0x18000, 1)}}, False),
        ("mma.nt", {"b": SAME}, False),
        ("mm.nt", {"k": 0, "b": SAME}, True),
        ("mm.nt", {"a": FP8 | {"scales": (0x10107, 0)}, "b": FP8}, False),
        ("allreduce.sum", {"a": SAME}, True),
        ("allreduce.sum", {"a": {"address": 0x10004}}, False),
        ("broadcast", {"k": 0, "a": SAME}, True),
        ("allgather", {"a": SAME}, False),
    ],
    ids=str,
)
def test_overlaps(make_bench, code, mode, name, changes, defined):
    """TILE-6."""
    bench, program = make_bench(mode), tile(code, name, **changes)
    if defined:
        assert not bench.run(program)
    else:
        with pytest.raises(ChipError, match=rf"slice 0: .* pc {program.last_pc:#010x}: .*TILE-6"):
            bench.run(program)


@pytest.mark.parametrize("name", ["vmov", "allgather"])
def test_overlaps_are_found_exactly(make_bench, code, name):
    """Against sets of words, where rows and shares interleave."""
    bench, rng, outcomes = make_bench(slices_per_group=3), random.Random(1), set()
    for _ in range(600):
        m, n, k = rng.randint(1, 4), rng.randint(1, 3), rng.randint(0, 9)
        d, a = ((0x4000 + rng.randint(0, 24), rng.randint(0, 14)) for _ in range(2))
        starts = [0, k, 2 * k] if name == "allgather" else [0]
        written = [d[0] + row * d[1] + start + c for row in range(m) for start in starts for c in range(n)]
        read = {a[0] + row * a[1] + c for row in range(m) for c in range(n)}
        in_place = name == "vmov" and (a == d or (m, a[0]) == (1, d[0]))
        defined = len(set(written)) == len(written) and (in_place or read.isdisjoint(written))
        outcomes.add(defined)
        program = code().slot("d", 4 * d[0], 4 * d[1]).slot("a", 4 * a[0], 4 * a[1]).tile(name, m, n, k)
        if defined:
            assert not bench.run(program)
        else:
            with pytest.raises(ChipError, match="TILE-6"):
                bench.run(program)
    assert outcomes == {True, False}


@pytest.mark.parametrize("writer", ["sb", "vmov", "allreduce.sum", "vquant.ceil"])
def test_running_a_written_word_is_refused(bench, code, writer):
    """MEM-4."""
    program = code().slot("a", 0x1000, 0)
    if writer == "sb":
        program.op("sb", imm=0x403)
    elif writer == "vquant.ceil":
        program.slot("d", 0x2000, 0, "e4m3", scales=(0x402, 0)).tile(writer, 1, 1)
    else:
        program.slot("d", 0x3F0, 12).tile(writer, 2, 2)
    with pytest.raises(ChipError, match=r"slice 0: .* pc 0x00000400: .*MEM-4"):
        bench.run(program.op("jalr", imm=0x400))


def test_a_later_run_may_execute_what_an_earlier_one_wrote(rtl, code):
    assert not rtl.run(code().li(1, code().op("ecall").words[0]).op("sw", rs2=1, imm=0x400))
    for _ in range(600):  # more runs than a byte can number
        assert not rtl.chip.run(0x400).traps
