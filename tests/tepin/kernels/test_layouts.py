"""Layouts as linear maps over GF(2): the algebra, and what the compiler derives from it, on `fsim`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tepin import language as tl
from tepin_compiler.language.conversion import Storage, plan
from tepin_compiler.language.gf2 import BitMatrix
from tepin_compiler.language.layouts import Extent
from tepin_compiler.language.tiles import Tile
from tepin_compiler.launch import build
from tepin_spec.config import LINE_BYTES, PRESETS
from tepin_verif.backends import open_backend

TINY = PRESETS["tiny"]


def quick(examples):
    return settings(derandomize=True, max_examples=examples, deadline=None, database=None)


@st.composite
def invertible(draw, bits):
    """A permutation of bits, and then some additions of one column to another."""
    images = [1 << bit for bit in draw(st.permutations(range(bits)))]
    for _ in range(draw(st.integers(0, 4)) if bits > 1 else 0):
        a, b = draw(st.permutations(range(bits)))[:2]
        images[a] ^= images[b]
    return images


@st.composite
def layouts(draw, row_bits, column_bits):
    box = [1 << draw(st.integers(0, 5)) for _ in range(2)]
    images = draw(invertible(row_bits + column_bits))
    linear = tl.Linear(images[column_bits:], images[:column_bits])
    return draw(
        st.sampled_from(
            [tl.RowMajor(), tl.ColumnMajor(), tl.Blocked(*box), tl.Swizzled(*box), linear, linear]
        )
    )


def numbered(rows, columns):
    return np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)


def run_alone(kernel, *arguments):
    """Slice 0's memory of the result, and how many tile instructions that slice ran."""
    built, events = build(kernel, arguments, TINY), []
    with open_backend("fsim-rtl", TINY, built.program) as fsim:
        fsim.observe(events.append)
        assert not fsim.run(0).traps
        tile = built.results[0][0].tile
        memory = np.frombuffer(fsim.read(0, tile.address, 4 * tile.rows * tile.columns), np.float32)
    return memory, sum(event.slice == 0 for event in events)


@quick(100)
@given(st.integers(0, 9).flatmap(lambda bits: st.tuples(invertible(bits), invertible(bits))))
def test_composition_and_inverse_are_those_of_the_permutations(pair):
    a, b = (BitMatrix(tuple(images)) for images in pair)
    assert a.is_invertible
    assert np.array_equal((a @ b).table(), a.table()[b.table()])
    assert np.array_equal(a.inverse().table(), np.argsort(a.table()))


@quick(80)
@given(st.data(), st.integers(0, 4), st.integers(0, 6))
def test_a_conversion_puts_each_element_where_its_map_says(data, row_bits, column_bits):
    source, images = data.draw(layouts(row_bits, column_bits)), data.draw(invertible(row_bits + column_bits))
    wanted = tl.Linear(images[column_bits:], images[:column_bits])
    x = numbered(1 << row_bits, 1 << column_bits)

    def kernel(x: tl.Tensor[source]):
        return x.to(wanted)

    index_bits = np.arange(x.size)[:, None] >> np.arange(len(images)) & 1
    offsets = np.bitwise_xor.reduce(index_bits * np.array(images, int), axis=1)
    memory, executed = run_alone(kernel, x)
    assert np.array_equal(memory[offsets], x.ravel())
    extent, tile = Extent(row_bits, column_bits, 4, TINY), Tile.dense(0, *x.shape)
    planned = plan(Storage(tile, wanted.matrix(extent)), Storage(tile, source.matrix(extent)))
    assert executed == x.size >> len(planned.run) + len(planned.rows)


@quick(60)
@given(st.data(), st.integers(0, 4), st.integers(0, 5), st.sampled_from([tl.f32, tl.bf16]))
def test_operations_give_the_same_in_any_layout(data, row_bits, column_bits, dtype):
    first, second, third = (data.draw(layouts(row_bits, column_bits)) for _ in range(3))
    x = numbered(1 << row_bits, 1 << column_bits) % 61

    def kernel(a: tl.Tensor[first, dtype], b: tl.Tensor[second], wide):
        out = tl.subtract(tl.empty(a.shape, third), a * a, b)
        inner = wide[:, 3 : 3 + a.columns].to(third)
        return out, out.T + 0, tl.reduce_sum(a), a.to(tl.bf16) @ b.to(tl.bf16, second).T, inner

    wide = numbered(len(x), x.shape[1] + 7)
    expected = [x * x - x[::-1], (x * x - x[::-1]).T, x.sum(1, keepdims=True), x @ x[::-1].T, wide[:, 3:-4]]
    for actual, wanted in zip(tl.run(kernel, x, x[::-1], wide, config="tiny").output, expected, strict=True):
        assert np.array_equal(actual, wanted)


@pytest.mark.parametrize(
    ("layout", "memory", "instructions"),
    [
        (tl.RowMajor(), lambda x: x, 1),
        (tl.ColumnMajor(), lambda x: x.T, 16),
        (tl.Blocked(16, 32), lambda x: x.reshape(16, 2, 32).transpose(1, 0, 2), 2),
        (tl.Blocked(4, 16), lambda x: x.reshape(4, 4, 4, 16).transpose(0, 2, 1, 3), 16),
        (tl.Swizzled(2, 32), lambda x: np.stack([x[::2], np.roll(x[1::2], 32, axis=1)], axis=1), 4),
    ],
)
def test_named_layouts_are_what_numpy_makes_them_in_few_instructions(layout, memory, instructions):
    x = numbered(16, 64)
    actual, executed = run_alone(lambda x: x.to(layout), x)
    assert np.array_equal(actual, memory(x).ravel())
    assert executed == instructions


def bank_of(address, banks):
    """From the spec's words: the exclusive or of the line number's digits."""
    line, bank = address // LINE_BYTES, 0
    while line:
        line, digit = divmod(line, banks)
        bank ^= digit
    return bank


@pytest.mark.parametrize("config", ["small", "slice"])
def test_a_swizzle_spreads_every_box_over_as_many_banks_as_it_has_lines(config):
    chip, improved = PRESETS[config], 0
    for column_bits in range(4, 11):
        extent = Extent(6, column_bits, 4, chip)
        for rows, columns in ((1 << r, 1 << c) for r in range(6) for c in range(4, min(column_bits, 8) + 1)):
            counts = []
            for layout in (tl.Swizzled(rows, columns), tl.RowMajor()):
                offsets = layout.matrix(extent).table().reshape(64, -1)
                assert (np.diff(offsets.reshape(-1, 16)) == 1).all()  # lines stay whole
                last_box = offsets[-rows:, -columns::16]
                counts.append(len({bank_of(4 * int(each), chip.l1_banks) for each in last_box.ravel()}))
            assert counts[0] == min(chip.l1_banks, rows * columns // 16)
            improved += counts[0] > counts[1]
    assert improved


def test_a_block_or_a_swizzled_box_is_used_where_it_lies():
    def by_blocks(x: tl.Tensor[tl.Blocked(4, 16)]):
        out = tl.empty(x.shape)
        for rows in tl.blocks(16, 4):
            for columns in tl.blocks(64, 16):
                out[rows, columns] = x[rows, columns]
        return out

    def one_box(x: tl.Tensor[tl.Swizzled(2, 32)]):
        return x[6:8, 32:] + 0

    x = numbered(16, 64)
    for kernel, expected, instructions in ((by_blocks, x, 16), (one_box, x[6:8, 32:], 1)):
        memory, executed = run_alone(kernel, x)
        assert np.array_equal(memory, expected.ravel())
        assert executed == instructions


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (1, 5), (5, 1)])
def test_any_shape_can_be_transposed(shape):
    x = numbered(*shape)
    memory, _ = run_alone(lambda x: x.T.to(tl.RowMajor()), x)
    assert np.array_equal(memory, x.T.ravel())
