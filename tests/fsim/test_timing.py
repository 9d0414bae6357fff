"""The timing model's mechanisms, on small programs. tests/verif/test_timing.py holds it to the RTL."""

from dataclasses import replace

import numpy as np
import pytest

from tepin_fsim.timing import TimingModel, uniform_route
from tepin_spec.config import ChipConfig
from tepin_spec.errors import ChipError, InputError
from tepin_spec.isa import Scope, encode
from tepin_spec.program import (
    CodeRange,
    ModelInterface,
    Operation,
    Program,
    Row,
    Segment,
    SliceImage,
    TensorInfo,
)

ONE = ChipConfig(groups=1, slices_per_group=1, hbm_mib=256)
FOUR = replace(ONE, groups=2, slices_per_group=2)
X, Y, WEIGHTS, FLAG = 0x10000, 0x80000, 0x100000, 0xF000
KIB = 1024


def program_of(*codes, config=ONE, chips=1, **tables):
    """One code for every slice, or one each, with an `ecall` after it."""
    images = []
    for index in range(chips * config.slices):
        words = np.array([*codes[index % len(codes)].words, encode("ecall")], np.uint32)
        images.append(SliceImage((Segment("code", 0, memoryview(words.tobytes())),), 1 << 24))
    return Program(config=config, entry=0, slices=tuple(images), chips=chips, **tables)


def timed(*codes, config=ONE, chips=1, **options):
    return TimingModel(program_of(*codes, config=config, chips=chips), **options).run()


def read(code, address, size, stream=False):
    return code.slot("a", address, 0, stream=stream).slot("d", FLAG, 0).tile("vredmax", 1, size // 4)


def product(code, m, n, k, part=0):
    code.slot("a", X, 2 * k, "bf16").slot("b", WEIGHTS + part * 2 * n * k, 2 * k, "bf16", stream=True)
    return code.slot("d", Y + part * 4 * m * n, 4 * n).tile("mm.nt", m, n, k)


def spin(code, turns):
    return code.li(5, turns).op("addi", rd=5, rs1=5, imm=-1).op("bne", rs1=5, imm=-4)


def all_reduce(code, columns, scope=Scope.CHIP):
    return code.slot("a", X, 0).slot("d", X, 0).tile("allreduce.sum", 1, columns, scope=scope)


def test_a_product_takes_its_arithmetic_or_its_bytes(code):
    square = timed(product(code(), 64, 64, 256))
    arithmetic = 64 * 64 * 256 // (4 * ONE.tensor_lanes)  # TU-2
    assert square.unit_cycles["tensor"] == arithmetic < square.cycles < 1.05 * arithmetic
    assert square.products == {"bf16": 64 * 64 * 256, "mxfp8": 0, "mxfp8_mxfp4": 0, "mxfp4": 0}
    assert max(square.activity, key=square.activity.get) == "compute"

    row = timed(product(code(), 1, 1024, 512), config=replace(ONE, hbm_bytes_per_cycle=16))
    assert 2 * 1024 * 512 < row.hbm_bytes < 1.01 * 2 * 1024 * 512
    assert row.hbm_bytes / 16 < row.cycles < 1.1 * row.hbm_bytes / 16
    assert max(row.activity, key=row.activity.get) == "memory"
    assert sum(row.activity.values()) == pytest.approx(row.cycles, abs=3)


@pytest.mark.parametrize(
    ("key", "worse"),
    [
        ("tensor_units", 1),
        ("tensor_lanes", 4),
        ("vector_lanes", 4),
        ("l1_kib", 8),
        ("issue_window", 1),
        ("hbm_bytes_per_cycle", 16),
        ("hbm_latency", 1000),
        ("link_bytes_per_cycle", 8),
        ("prefetch", False),
    ],
)
def test_every_key_acts(code, key, worse):
    work = spin(code().slot("a", WEIGHTS, 0).tile("prefetch", 1, 32 * KIB), 300)
    for _ in range(2):
        read(work, WEIGHTS, 32 * KIB).load(FLAG)
    product(product(work, 16, 32, 128), 16, 32, 128, part=1)
    all_reduce(work, 2048)
    assert timed(work, config=replace(FOUR, **{key: worse})).cycles > 1.02 * timed(work, config=FOUR).cycles


def test_a_stream_leaves_other_lines_in_the_l1(code):
    """MEM-6."""

    def moved(stream):
        return timed(read(read(read(code(), X, 16 * KIB), WEIGHTS, 200 * KIB, stream), X, 16 * KIB)).hbm_bytes

    assert moved(stream=False) - moved(stream=True) == pytest.approx(16 * KIB, abs=KIB)


@pytest.mark.parametrize("size", [4 * KIB, 200 * KIB])
def test_written_lines_leave_once_and_are_never_fetched(code, size):
    """MEM-5, MEM-6."""
    fill = code().slot("a", 0, 0, "imm").slot("d", X, 0).tile("vmov", 1, size // 4)
    assert timed(fill).hbm_bytes - timed(code()).hbm_bytes == size


def test_only_a_hazard_holds_an_instruction_back(code):
    """TILE-8: column strips of one matrix are told apart."""

    def cycles(offset):
        work = code().slot("a", X, 256, "bf16").slot("b", WEIGHTS, 256, "bf16")
        for address in (Y, Y + offset):
            work.slot("d", address, 512).tile("mm.nt", 16, 32, 512)
        return timed(work).cycles

    assert cycles(124) > 1.7 * cycles(128)


def test_a_collective_waits_for_its_own_members(code):
    """NET-6."""

    def cycles(scope):
        late, early = all_reduce(spin(code(), 2000), 16, scope), all_reduce(code(), 16, scope)
        return timed(late, late, *[spin(early.load(X), 2000)] * 2, config=FOUR).cycles

    assert cycles(Scope.CHIP) > 1.8 * cycles(Scope.GROUP)


def test_a_wait_ends_when_its_flag_lands(code):
    sender, receiver = spin(code(), 2000).flag(1, FLAG, 1), spin(code().wait(FLAG, 1), 2000)
    near = timed(sender, receiver, config=replace(ONE, slices_per_group=2)).cycles
    far = timed(spin(code(), 2000).flag(1 << 8, FLAG, 1), receiver, chips=2).cycles
    assert 2 * 3 * 2000 < near < far - 50


def swaps(code, config, chips, size):
    """Each slice exchanges bytes with its like in the next chip."""
    for index in range(chips * config.slices):
        chip, lane = divmod(index, config.slices)
        swap = code().remote("put.flag", (chip ^ 1) << 8 | lane, (X, 0), (Y, 0), 1, size, (FLAG, 1))
        yield all_reduce(swap.wait(FLAG, 1), 16)


@pytest.mark.parametrize("chips", [2, 16])
@pytest.mark.parametrize("sample", [[0], [0, 3], [1, 4, 6]])
def test_a_sample_stands_for_the_system(code, chips, sample):
    program = program_of(*swaps(code, FOUR, chips, 8 * KIB), config=FOUR, chips=chips)
    whole, sampled = TimingModel(program).run(), TimingModel(program, sample=sample).run()
    assert whole.cycles > 2 * 2 * FOUR.slices * 8 * KIB / 32  # requests and responses share the port
    assert sampled.cycles == pytest.approx(whole.cycles, rel=0.05)
    assert (sampled.hbm_bytes, sampled.link_bytes) == (whole.hbm_bytes, whole.link_bytes)
    only = replace(program, slices=tuple(program.slices[index] for index in sample))
    assert TimingModel(only, sample=sample).run() == sampled


def test_a_flag_from_outside_the_sample_is_not_late(code):
    codes = code().wait(FLAG, 1), spin(code(), 2000).flag(0, FLAG, 1)
    config = replace(ONE, slices_per_group=2)
    assert timed(*codes, config=config, sample=[0]).cycles < 1000 < timed(*codes, config=config).cycles


@pytest.mark.parametrize("sample", [[], [4], [1, 0], [-1]])
def test_a_bad_sample_is_refused(code, sample):
    with pytest.raises(InputError, match="a sample must be slices from 0 to 3"):
        timed(code(), config=FOUR, sample=sample)


def test_faults_are_reported(code):
    with pytest.raises(ChipError, match="slice 0: breakpoint at pc 0x00000000"):
        timed(code().op("ebreak"))
    with pytest.raises(ChipError, match="bad address"):
        timed(read(code(), ONE.hbm_bytes - 4, 8))
    with pytest.raises(ChipError, match=r"deadlocked .* waits for a flag"):
        timed(code().wait(FLAG, 1))
    with pytest.raises(ChipError, match="has not halted after 1,000 instructions"):
        timed(code().op("jal"), max_instructions=1000)


def test_collectives_match_by_their_whole_header(code):
    """NET-4."""

    def collective(name, n, k):
        return code().slot("a", X, 0).slot("d", Y, 0).tile(name, 1, n, k)

    assert timed(collective("allreduce.sum", 4, 0), collective("allreduce.sum", 4, 1), config=FOUR).cycles
    for n, k in ((8, 0), (4, 1)):
        with pytest.raises(ChipError, match=r"do not match .* waits for a collective"):
            timed(collective("broadcast", 4, 0), collective("broadcast", n, k), config=FOUR)


def test_only_a_word_that_the_same_run_wrote_may_not_run(code):
    """MEM-4. With an argument, the program writes an `ecall`. It jumps there unless the argument is 1."""
    work = code().op("beq", rs1=10, imm=24).store(0x400, encode("ecall")).li(7, 1)
    model = TimingModel(program_of(work.op("beq", rs1=10, rs2=7, imm=8).op("jalr", imm=0x400)))
    assert model.run(1).cycles and model.run(0).cycles
    with pytest.raises(ChipError, match="runs a word that it wrote, at pc 0x00000400"):
        model.run(2)


def test_a_prefetch_ignores_what_lies_past_the_hbm(code):
    """TILE-7."""
    work = code().slot("a", ONE.hbm_bytes - KIB, KIB).tile("prefetch", 100, 4 * KIB)
    work.slot("a", 0xFFFF_0000, 0).tile("prefetch", 1, KIB)
    assert timed(work).hbm_bytes - timed(code()).hbm_bytes == KIB


@pytest.fixture
def routed(code):
    """A model that chooses 2 of 64 experts, and then loops 1,000 times for each unit of the second id."""
    work = read(code(), X, 256)
    chosen = work.last_pc + 4
    work.load(Y + 4).li(6, 1000).op("mul", rd=7, rs1=7, rs2=6)
    work.op("addi", rd=7, rs1=7, imm=-1).op("bge", rs1=7, imm=-4)
    piece = {"layer": None, "slice": 0, "kind": "activation", "origin": (0, 0)}
    tensors = tuple(
        TensorInfo(
            name=name, format=format, address=at, shape=shape, logical_shape=shape, strides=strides, **piece
        )
        for name, format, at, shape, strides in (
            ("scores", "fp32", X, (4, 64), (64, 1)),
            ("gate:experts", "u32", Y, (4, 2), (2, 1)),
        )
    )
    sizes = dict.fromkeys(("layers", "vocab_size", "max_context", "max_sequences", "max_rows"), 1)
    addresses = {"request_address": 0x8000, "argmax_address": 0x9000, "layer_address": 0xA000}
    model = ModelInterface(
        name="m", precision="bf16", end_tokens=(), has_weights=False, logits=(), **sizes, **addresses
    )
    return TimingModel(
        program_of(
            work,
            model=model,
            tensors=tensors,
            operations=(Operation(name="gate", kind="top_k", inputs=("scores",), outputs=("gate:experts",)),),
            code_ranges=((CodeRange(0, chosen, 0, "gate", "gate.py", 1),),),
        )
    )


def test_scalar_code_follows_the_route(routed):
    rows = [Row(0, 0, 0)]
    low, high = (routed.step(rows, route=lambda *_, id=id: np.array([[0, id]])) for id in (1, 11))
    assert high.cycles - low.cycles == 10 * 1000 * 3
    assert [operation.name for operation in low.operations] == ["(control)", "gate"]
    assert routed.step(rows, seed=1) == routed.step(rows, seed=1) != routed.step(rows, seed=2)
    with pytest.raises(InputError, match="1 rows of 2 expert ids, each below 64"):
        routed.step(rows, route=lambda *_: np.array([[0, 64]]))
    with pytest.raises(InputError, match="needs rows"):
        routed.run()


def test_the_default_route_is_uniform_and_distinct():
    ids = uniform_route(np.random.default_rng(0), 4000, 3, 8)
    assert all(len(set(row)) == 3 for row in ids.tolist())
    assert np.bincount(ids.ravel()) == pytest.approx([1500] * 8, rel=0.1)
