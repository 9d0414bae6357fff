"""A product shared among a grid of units has the bits of one instruction (TU-3)."""

from dataclasses import replace

import numpy as np
import pytest

from tepin_compiler import language as tl
from tepin_compiler.kernels.matmul import Units, parallel_matmul
from tepin_compiler.quantize import to_bf16
from tepin_fsim import Simulator
from tepin_spec.config import PRESETS
from tepin_spec.isa import Format

CONFIG = replace(PRESETS["tiny"], slices_per_group=1, tensor_units=15)
COLUMNS, DEPTH = 118, 8
ROWS_AT, SPILL, A, B, SHARED, WHOLE = (n << 18 for n in range(1, 7))


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(("rows", "bands"), [(0, 0), (16, 1), (17, 3), (48, 3), (49, 5), (239, 5)])
def test_every_unit_gets_one_part(rows, bands, known):
    with tl.Trace() as trace:
        count = rows if known else tl.load(ROWS_AT)
        a, b = tl.Tile.dense(A, count, DEPTH, Format.BF16), tl.Tile.dense(B, COLUMNS, DEPTH, Format.BF16)
        parallel_matmul(tl.Tile.dense(SHARED, count, COLUMNS), a, b.T, Units.of(CONFIG))
        tl.matmul(tl.Tile.dense(WHOLE, count, COLUMNS), a, b.T)
    fsim, generator, parts = Simulator(CONFIG, "rtl"), np.random.default_rng(0), []
    fsim.write(0, 0, tl.generate(trace, 0, SPILL).data)
    fsim.write(0, ROWS_AT, rows.to_bytes(4, "little"))
    for address in (A, B):
        fsim.write(0, address, to_bf16(generator.standard_normal(256 * DEPTH, np.float32)).tobytes())
    fsim.observe(lambda event: parts.extend(region.rows for region in event.writes if region.rows))
    assert fsim.run(0).traps == ()

    shared, whole = (fsim.read(0, address, 4 * (rows + 1) * COLUMNS) for address in (SHARED, WHOLE))
    assert shared == whole
    if rows:
        assert any(whole)
        assert (len(parts[:-1]), max(parts[:-1])) == (15, -(-rows // bands))
