"""Small kernels in the tile language, run on `fsim`."""

import inspect

import numpy as np
import pytest

from tepin_compiler import language as tl
from tepin_fsim import Simulator
from tepin_spec.config import PRESETS
from tepin_spec.isa import Format

SPILL, RANK, INPUT, OUTPUT, SCRATCH = 0x40000, 0x48000, 0x50000, 0x60000, 0x70000


def run(kernel, inputs, count, dtype=np.int32):
    """Each slice's first `count` words of output."""
    with tl.Trace() as trace:
        kernel()
    code = tl.generate(trace, 0, SPILL)
    with Simulator(PRESETS["tiny"], max_instructions=1_000_000) as chip:
        for index in range(2):
            chip.write(index, 0, code.data)
            chip.write(index, RANK, index.to_bytes(4, "little"))
            chip.write(index, INPUT, np.asarray(inputs, dtype).tobytes())
        assert chip.run(0).traps == ()
        return np.array([np.frombuffer(chip.read(index, OUTPUT, 4 * count), dtype) for index in range(2)])


def expressions(a, b):
    return [
        *(a + b, a - b, 7 - a, -a, 3 * a - 8 * b + 100_000, a * b, (a + b) - a, a - a),
        *(a // 8, a // 7, a // b, 1000 // b, (6 * a + 3) // 3, a % 16, a % 7, a % b),
        *(tl.ceil_divide(a, 5), tl.round_up(a, 32)),
    ]


@pytest.mark.parametrize(("a", "b"), [(1234, 17), (0, 5), (9, 9)])
def test_scalars_compute_what_python_does(a, b):
    def kernel():
        x, y = tl.load(INPUT), tl.load(INPUT + 4)
        values = [*expressions(x, y), tl.smaller(x - 20, y), tl.larger(x - 20, y), tl.smaller(x, x + 1)]
        for index, value in enumerate(values):
            tl.store(OUTPUT + 4 * index, value)
        for index, holds in enumerate([x == y, x != y, x < y, x <= y, x > y, x >= y, ~(x < y)], len(values)):
            with tl.when(holds):
                tl.store(OUTPUT + 4 * index, 1)

    expected = [*expressions(a, b), min(a - 20, b), max(a - 20, b), a]
    expected += [a == b, a != b, a < b, a <= b, a > b, a >= b, a >= b]
    assert run(kernel, [a, b], len(expected))[0].tolist() == expected


def test_loops_carry_more_values_than_there_are_registers_across_far_branches():
    count = 400

    def kernel():
        sums = [tl.Variable(index) for index in range(count)]
        scale = tl.load(RANK) + 2
        for outer in tl.range(tl.load(INPUT)):
            for inner in tl.range(outer, 6, 2):
                for index, total in enumerate(sums):
                    total.set(total.get() + inner * scale + index * outer)
        for index, total in enumerate(sums):
            tl.store(OUTPUT + 4 * index, total.get())

    expected = [
        [i + sum(b * scale + i * a for a in range(8) for b in range(a, 6, 2)) for i in range(count)]
        for scale in (2, 3)
    ]
    assert run(kernel, [8], count).tolist() == expected


def test_tiles_slice_broadcast_and_multiply_as_numpy_does():
    x = np.random.default_rng(0).integers(-4, 5, (6, 64)).astype(np.float32)

    def kernel():
        source, out = tl.Tile.dense(INPUT, 6, 64), tl.Tile.dense(OUTPUT, 7, 8)
        narrow = tl.Tile.dense(SCRATCH, 6, 64, Format.BF16)
        blocks = tl.Tile(SCRATCH + 1024, 6, 64, 64, Format.E4M3, tl.Scales(SCRATCH + 2048, 6))
        rank = tl.load(RANK)
        tl.prefetch(source)
        tl.copy(narrow, source)
        tl.quantize(blocks, source, "ceil")
        tl.matmul(out[:2, :3], blocks[rank : rank + 2, 32:], blocks[3:, 32 * rank : 32 * rank + 32].T)
        tl.matmul(out[:2, :3], narrow[:2, :6], narrow[:, 5:8], accumulate=True)
        tl.minimum(out[2:4], source[0, 8:16], source[4:, 1])
        tl.column_index(out[4])
        tl.equal(out[4], out[4], 3.0)
        tl.barrier()
        tl.all_gather(out[5], source[rank, :4])
        tl.broadcast(out[6], source[rank, :8], 1)

    for rank, result in enumerate(run(kernel, x, 56, np.float32).reshape(2, 7, 8)):
        product = x[rank : rank + 2, 32:] @ x[3:, 32 * rank : 32 * rank + 32].T + x[:2, :6] @ x[:, 5:8]
        assert (result[:2, :3] == product).all() and not result[:2, 3:].any()
        assert (result[2:4] == np.minimum(x[0, 8:16], x[4:, 1:2])).all()
        assert (result[4:] == [np.arange(8) == 3, x[:2, :4].ravel(), x[1, :8]]).all()


def test_code_leads_back_to_its_kernel_operation_and_line():
    @tl.kernel
    def double(tile):
        tl.add(tile, tile, tile)
        return inspect.currentframe().f_lineno - 1

    with tl.Trace() as trace, trace.attribute_to(5):
        line = double(tl.Tile.dense(64, 1, 1))
    first = tl.generate(trace, 0x100, SPILL).ranges[0]
    assert (first.start, first.operation, first.kernel) == (0x100, 5, "double")
    assert (first.file, first.line) == ("test_language.py", line)


def escape_from_a_loop():
    for index in tl.range(5):
        last = index
    tl.store(0, last)


def break_from_a_loop():
    for _ in tl.range(5):
        break


F32 = tl.Tile.dense(0, 4, 64)
MX = tl.Tile(0, 4, 64, 64, Format.E4M3, tl.Scales(0, 4))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda: tl.add(F32, F32[:2], 1.0), "rows differ: 2 and 4"),
        (lambda: tl.add(F32, MX, 1.0), "F32 or BF16"),
        (lambda: tl.matmul(F32[:, :4], F32, F32.T), "cannot multiply F32"),
        (lambda: tl.matmul(F32, MX[:, :4], MX), "cannot multiply E4M3 by E4M3"),
        (lambda: tl.matmul(F32[:, :4], MX[:, :32], MX.T), "depths differ"),
        (lambda: tl.copy(tl.Tile.dense(0, 1, 65536), 0.0), "limit"),
        (lambda: tl.quantize(MX, F32, "nearest"), "scale rule"),
        (lambda: F32[:5], "outside"),
        (lambda: MX[:, tl.load(0) :], "multiple of 32"),
        (lambda: F32[:, :32].split_rows(16), "dense"),
        (lambda: 1 if tl.load(0) < 3 else 2, "only at run time"),
        (lambda: tl.load(0) * 1.5, "integer"),
        (escape_from_a_loop, "Variable"),
        (break_from_a_loop, "break"),
    ],
)
def test_a_mistake_points_at_the_kernel(kernel, message):
    with pytest.raises(tl.KernelError, match=rf"^test_language.py:\d+: .*{message}"), tl.Trace():
        kernel()


def test_a_condition_known_at_compile_time_leaves_no_branch_and_no_stale_state():
    def kernel():
        out = tl.Tile.dense(OUTPUT, 1, 2)
        with tl.when(False):
            tl.copy(out[:, 0], 5.0)
            tl.copy(out[:, 1], 7.0)
        with tl.when(True):
            tl.copy(out[:, 1], 7.0)

    with tl.Trace() as trace:
        kernel()
    assert trace.issued == 1
    assert all(step.target is None for step in trace.steps)
    assert run(kernel, [0], 2, np.float32)[0].tolist() == [0, 7]
