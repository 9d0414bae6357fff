"""What kernels count on beyond the spec: the vector unit's latency, its rate on short rows, whole lines."""

from collections import deque
from dataclasses import dataclass

import pytest

from tepin_hw.vector.unit import VectorUnit
from tepin_spec.config import LINE_BYTES, PRESETS
from tepin_spec.isa import Format, VectorOp

CONFIG = PRESETS["tiny"]
HIT_LATENCY = 4
ROWS = 4
SHORT_ROWS = {
    "vadd": {"op": VectorOp.VADD, "n": 32},
    "vmul by row to bf16": {"op": VectorOp.VMUL, "n": 32, "b_broadcast": 1, "d_format": Format.BF16},
    "vexp2": {"op": VectorOp.VEXP2, "n": 32},
    "vredmax": {"op": VectorOp.VREDMAX, "n": 32},
    "vredsum": {"op": VectorOp.VREDSUM, "n": 64},
    "vquant": {"op": VectorOp.VQUANT_CEIL, "n": 64, "d_format": Format.E4M3},
}


@dataclass
class Run:
    cycles: int
    write_sizes: list[int]


async def run(ctx, unit, command, repeats=1):
    """Gives a command `repeats` times to a unit whose L1 always hits."""
    reads, writes = deque(), deque()
    sizes, sent, done, cycle = [], 0, 0, 0
    ctx.set(unit.cmd.payload, command)
    while done < repeats:
        assert cycle < 1000
        ctx.set(unit.cmd.valid, sent < repeats)
        ctx.set(unit.read0_resp.valid, bool(reads) and reads[0] <= cycle)
        ctx.set(unit.write0_resp.valid, bool(writes) and writes[0] <= cycle)
        sent += ctx.get(unit.cmd.valid & unit.cmd.ready)
        done += ctx.get(unit.done.valid)
        if ctx.get(unit.read0_resp.valid) and ctx.get(unit.read0_resp.ready):
            reads.popleft()
        if ctx.get(unit.write0_resp.valid):
            writes.popleft()
        if ctx.get(unit.read0_req.valid):
            reads.append(cycle + HIT_LATENCY)
        if ctx.get(unit.write0_req.valid):
            writes.append(cycle + HIT_LATENCY)
            sizes.append(ctx.get(unit.write0_req.p.size))
        await ctx.tick()
        cycle += 1
    return Run(cycle - 1, sizes)


@pytest.fixture(scope="module")
def runs(simulate):
    """Every run, from one simulation, since building it takes most of the time."""
    unit = VectorUnit(CONFIG)
    found = {}

    async def bench(ctx):
        ctx.set(unit.read0_req.ready, 1)
        ctx.set(unit.write0_req.ready, 1)
        for name, command in SHORT_ROWS.items():
            found[name, "beat"] = await run(ctx, unit, command | {"m": 1, "n": CONFIG.vector_lanes})
            found[name, "row"] = await run(ctx, unit, command | {"m": 1})
            found[name, "rows"] = await run(ctx, unit, command | {"m": ROWS})
            found[name, "commands"] = await run(ctx, unit, command | {"m": 1}, repeats=ROWS)

    simulate(unit, bench)
    return found


@pytest.mark.parametrize("name", SHORT_ROWS)
@pytest.mark.parametrize("form", ["rows", "commands"])
def test_short_rows_leave_no_bubble(runs, name, form):
    beats = SHORT_ROWS[name]["n"] // CONFIG.vector_lanes
    assert runs[name, form].cycles - runs[name, "row"].cycles == (ROWS - 1) * beats


@pytest.mark.parametrize("name", SHORT_ROWS)
def test_a_short_command_is_done_soon(runs, name):
    assert runs[name, "beat"].cycles <= (55 if name == "vredsum" else 25)


def test_aligned_rows_are_written_in_whole_lines(runs):
    assert runs["vadd", "row"].write_sizes == [LINE_BYTES] * 2
    assert runs["vmul by row to bf16", "row"].write_sizes == [LINE_BYTES]
    assert runs["vquant", "row"].write_sizes == [1, 1, LINE_BYTES]
