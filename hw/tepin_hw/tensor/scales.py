"""The memories of one operand's scales (TILE-3)."""

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import wiring
from amaranth.utils import exact_log2

from tepin_spec.isa import MX_BLOCK

from ..hierarchy import place
from ..lib.ram import Ram
from ..lib.select import mux_tree
from .elements import fields
from .reads import Region
from .stages import BeatStage
from .work import LINE_BITS, MAX_DEPTH, STEP_BUFFERS, Mode

_BLOCK_PAIRS = MAX_DEPTH // (2 * MX_BLOCK)


def read_scales(
    m: Module,
    fill: wiring.PureInterface,
    region: Region,
    *,
    reading: BeatStage,
    selecting: BeatStage,
    index: Value,
    count: int,
) -> list[Value]:
    """Stores a step's scales, and returns the `index`th run of `count` for each block of `selecting`.

    Only MXFP4 has a second block. Where there is none, its scales are zero (TU-3).
    """
    width = 8 * count << len(index)
    lines = max(1, width // LINE_BITS)
    blocks = []
    for parity, name in enumerate(("even_scales", "odd_scales")):
        granularity = LINE_BITS if lines > 1 else None
        ram = place(m, name, Ram, depth=STEP_BUFFERS * _BLOCK_PAIRS, width=width, granularity=granularity)
        writes = fill.valid & (fill.read.region == region) & (fill.read.run[0] == parity)
        m.d.comb += [
            ram.write_enable.eq(Cat(writes & (fill.read.piece == line) for line in range(lines))),
            ram.write_address.eq(Cat(fill.read.run[1], fill.buffer)),
            ram.write_data.eq(fill.data.replicate(lines)),
            ram.read_enable.eq(reading.is_scaled),
            ram.read_address.eq(Cat(reading.beat.position[-1], reading.beat.buffer)),
        ]
        blocks.append(mux_tree(index, fields(ram.read_data, 8 * count, 1 << len(index))))

    even, odd = blocks
    has_second = (selecting.mode == Mode.FP4) & (selecting.beat.left > MX_BLOCK)
    return [Mux(selecting.beat.position[exact_log2(MX_BLOCK)], odd, even), Mux(has_second, odd, 0)]
