"""The latency of an all-reduce over the 64 slices of `wide`, which no bench measures.

Slices that start together with equal data behave alike. So one endpoint stands for all the children of a
group's node, and that node for all the children of the root.
"""

import struct

from amaranth import Module

from tepin_hw.network.endpoint import Endpoint
from tepin_hw.network.link import WORD_BYTES, join
from tepin_hw.network.node import NetworkNode
from tepin_spec.config import PRESETS
from tepin_spec.isa import SCOPE_SHIFT, Collective, Scope
from tepin_spec.machine import Cause

WIDE = PRESETS["wide"]
VALUES = 64
L1_HIT_CYCLES = 4
# Of the 100 cycles that the whole all-reduce may take, the rest are left to the core and to L1 conflicts.
CYCLE_LIMIT = 70


def mirror(m, up, down, node):
    m.d.comb += join(up, node.ups[0]) + join(node.downs[0], down)
    for twin_up, twin_down in zip(node.ups[1:], node.downs[1:], strict=True):
        m.d.comb += [twin_up.valid.eq(up.valid), twin_up.payload.eq(up.payload)]
        m.d.comb += twin_down.ready.eq(down.ready)


def mirrored_chip():
    words, size = WIDE.link_bytes_per_cycle // WORD_BYTES, WIDE.slices_per_group
    m = Module()
    m.submodules.endpoint = endpoint = Endpoint(WIDE)
    m.submodules.group = group = NetworkNode(words=words, children=size, span=1, is_root=False)
    m.submodules.root = root = NetworkNode(words=words, children=WIDE.groups, span=size, is_root=True)
    mirror(m, endpoint.up, endpoint.down, group)
    mirror(m, group.parent_up, group.parent_down, root)
    return m, endpoint


async def cycles_until_done(ctx, endpoint, memory):
    """Plays an L1 in which every access hits."""
    reads, writes = [], []
    ctx.set(endpoint.read_req.ready, 1)
    ctx.set(endpoint.write_req.ready, 1)
    for cycle in range(2 * CYCLE_LIMIT):
        has_data = bool(reads) and reads[0][0] <= cycle
        ctx.set(endpoint.read_resp.valid, has_data)
        if has_data:
            ctx.set(endpoint.read_resp.p.data, reads[0][1])
            if ctx.get(endpoint.read_resp.ready):
                reads.pop(0)
        ctx.set(endpoint.write_resp.valid, cycle in writes)
        if ctx.get(endpoint.read_req.valid):
            read = ctx.get(endpoint.read_req.p)
            data = memory[read.address : read.address + read.size]
            reads.append((cycle + L1_HIT_CYCLES, int.from_bytes(data, "little")))
        if ctx.get(endpoint.write_req.valid):
            write = ctx.get(endpoint.write_req.p)
            memory[write.address : write.address + write.size] = write.data.to_bytes(write.size, "little")
            writes.append(cycle + L1_HIT_CYCLES)
        if ctx.get(endpoint.done.valid):
            assert ctx.get(endpoint.done.p.cause) == Cause.NONE
            return cycle
        await ctx.tick()
        ctx.set(endpoint.cmd.valid, 0)
    raise AssertionError("the all-reduce did not finish")


def test_an_all_reduce_over_64_slices_is_quick(simulate):
    chip, endpoint = mirrored_chip()
    memory = bytearray(struct.pack(f"<{VALUES}f", *range(VALUES)))

    async def testbench(ctx):
        op = Scope.CHIP << SCOPE_SHIFT | Collective.ALLREDUCE_SUM
        ctx.set(endpoint.cmd.payload, {"op": op, "m": 1, "n": VALUES})
        ctx.set(endpoint.cmd.valid, 1)
        assert await cycles_until_done(ctx, endpoint, memory) <= CYCLE_LIMIT

    simulate(chip, testbench)
    assert list(struct.unpack(f"<{VALUES}f", memory)) == [WIDE.slices * value for value in range(VALUES)]
