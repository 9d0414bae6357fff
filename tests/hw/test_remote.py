"""A remote unit whose packets come back to it, so that it is both ends of each copy at once."""

import random
from collections import deque

import pytest
from amaranth import Module
from amaranth.lib import wiring

from tepin_hw.remote.unit import Remote
from tepin_spec.config import PRESETS
from tepin_spec.isa import RemoteOp
from tepin_spec.machine import Cause

CONFIG = PRESETS["tiny"]
L1_CYCLES = 4
MEMORY = random.Random(0).randbytes(4096)
SOURCE, DESTINATION, FLAG, VALUE = 3, 2049, 4000, 0x1234_5678


class L1:
    """Answers after `L1_CYCLES`, and fails each access that starts at `bad`."""

    def __init__(self, unit, readiness, bad):
        self.unit, self.readiness, self.bad = unit, readiness, bad
        self.memory, self.rng = bytearray(MEMORY), random.Random(1)
        self.reads, self.writes = deque(), deque()

    def step(self, ctx, cycle):
        unit = self.unit
        for response, queue in ((unit.read_resp, self.reads), (unit.write_resp, self.writes)):
            is_due = bool(queue) and queue[0][0] <= cycle
            ctx.set(response.valid, is_due)
            if is_due:
                ctx.set(response.payload, queue.popleft()[1])
        for request in (unit.read_req, unit.write_req):
            ctx.set(request.ready, self.rng.random() < self.readiness)
        if ctx.get(unit.read_req.valid & unit.read_req.ready):
            read = ctx.get(unit.read_req.payload)
            data = int.from_bytes(self.memory[read.address :][: read.size], "little")
            self.reads.append((cycle + L1_CYCLES, {"data": data, "error": read.address == self.bad}))
        if ctx.get(unit.write_req.valid & unit.write_req.ready):
            write = ctx.get(unit.write_req.payload)
            if write.address == FLAG:
                assert not self.writes, "GEN-9: the flag went before the data was answered"
            self.memory[write.address : write.address + write.size] = write.data.to_bytes(
                write.size, "little"
            )
            self.writes.append((cycle + L1_CYCLES, {"error": write.address == self.bad}))


def copy(simulate, op, rows, length, *, readiness=1.0, bad=None):
    """Gives the memory, the cause and the cycles of one command, whose strides are a little over `length`."""
    m = Module()
    m.submodules.unit = unit = Remote(CONFIG)
    wiring.connect(m, unit.request_tx, unit.request_rx)
    wiring.connect(m, unit.response_tx, unit.response_rx)
    l1, result = L1(unit, readiness, bad), []
    slots = {"a_address": SOURCE, "a_stride": length + 1, "d_address": DESTINATION, "d_stride": length + 2}

    async def bench(ctx):
        ctx.set(
            unit.cmd.payload,
            {"op": op, "m": rows, "n": length, "c_address": FLAG, "c_stride": VALUE, **slots},
        )
        for cycle in range(500):
            ctx.set(unit.cmd.valid, cycle == 0)
            l1.step(ctx, cycle)
            if ctx.get(unit.done.valid):
                assert not l1.reads and not l1.writes
                result.extend((l1.memory, ctx.get(unit.done.p.cause), cycle))
                return
            await ctx.tick()

    simulate(m, bench)
    return result


def copied(op, rows, length):
    memory = bytearray(MEMORY)
    for row in range(rows):
        start = DESTINATION + row * (length + 2)
        memory[start : start + length] = MEMORY[SOURCE + row * (length + 1) :][:length]
    if op == RemoteOp.PUT_FLAG:
        memory[FLAG : FLAG + 4] = VALUE.to_bytes(4, "little")
    return memory


@pytest.mark.parametrize("op", RemoteOp)
@pytest.mark.parametrize(("rows", "length"), [(14, 37), (2, 16), (3, 0), (0, 3)])
def test_a_copy_against_a_stalling_l1(simulate, op, rows, length):
    """GEN-1, GEN-10."""
    memory, cause, _ = copy(simulate, op, rows, length, readiness=0.4)
    assert (memory, cause) == (copied(op, rows, length), Cause.NONE)


@pytest.mark.parametrize("op", [RemoteOp.PUT, RemoteOp.GET])
def test_a_long_run_moves_a_packet_a_cycle(simulate, op):
    """GEN-10."""
    packets = 100
    assert copy(simulate, op, 1, packets * CONFIG.link_bytes_per_cycle)[2] < packets + 20


@pytest.mark.parametrize("op", [RemoteOp.PUT_FLAG, RemoteOp.GET])
@pytest.mark.parametrize("bad", [SOURCE, DESTINATION])
def test_a_failed_access_at_either_end_is_reported_and_shortens_nothing(simulate, op, bad):
    """GEN-2, GEN-9, PORT-7."""
    expected = copied(op, 2, 5)
    if bad == SOURCE:
        expected[DESTINATION : DESTINATION + 5] = bytes(5)
    assert copy(simulate, op, 2, 5, bad=bad)[:2] == [expected, Cause.BUS_ERROR]
