"""Where a line lives in the L1 (spec/memory.md, "Banks")."""

from collections import Counter
from functools import reduce
from itertools import combinations_with_replacement
from operator import xor

import pytest
from amaranth import Module, Signal

from tepin_hw.memory.geometry import OFFSET_BITS, Geometry
from tepin_spec.banks import bank_map
from tepin_spec.config import PRESETS


@pytest.mark.parametrize("preset", ["tiny", "slice"])
def test_address_inverts_the_hash(simulate, preset):
    geometry = Geometry.of(PRESETS[preset])
    m, line, place = Module(), Signal(26), Signal(geometry.lookup)
    m.d.comb += geometry.locate(line, place)

    async def testbench(ctx):
        for stride in (1, 2, 64, 4096, 65536):
            sets = set()
            for index in range(geometry.banks * geometry.sets):
                ctx.set(line, index * stride)
                assert ctx.get(geometry.address(place.bank, place.set, place.tag)) == index * stride * 64
                sets.add((ctx.get(place.bank), ctx.get(place.set)))
            assert len(sets) >= geometry.sets

    simulate(m, testbench, clocked=False)


@pytest.mark.parametrize("preset", ["tiny", "small", "slice"])
def test_the_banks_are_those_that_software_is_told(simulate, preset):
    config = PRESETS[preset]
    geometry, columns = Geometry.of(config), bank_map(config)
    m, address, place = Module(), Signal(32), Signal(geometry.lookup)
    m.d.comb += geometry.locate(address[OFFSET_BITS:], place)

    async def testbench(ctx):
        for bits in combinations_with_replacement(range(32), 2):
            ctx.set(address, sum({1 << bit for bit in bits}))
            assert ctx.get(place.bank) == reduce(xor, (columns[bit] for bit in set(bits)))

    simulate(m, testbench, clocked=False)


@pytest.mark.parametrize("stride", [1, 2, 4, 8, 16, 32, 64])
def test_rows_spread_over_the_banks_and_sets_of_a_full_size_slice(simulate, stride):
    """One line from each of as many rows as there are sets."""
    geometry = Geometry.of(PRESETS["slice"])
    m, line, place = Module(), Signal(26), Signal(geometry.lookup)
    m.d.comb += geometry.locate(line, place)
    rows, banks, sets = geometry.banks * geometry.sets, Counter(), Counter()

    async def testbench(ctx):
        for row in range(rows):
            ctx.set(line, row * stride)
            found = ctx.get(place)
            banks[found.bank] += 1
            sets[found.bank, found.set] += 1

    simulate(m, testbench, clocked=False)
    assert (len(banks), len(sets)) == (geometry.banks, rows)
