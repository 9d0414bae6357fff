import random

import pytest
from amaranth import Module, Signal

from tepin_hw.lib.assertion import require
from tepin_hw.lib.queues import Fifo, RamFifo, SkidBuffer, Stage
from tepin_hw.lib.ram import Ram
from tepin_hw.lib.select import RoundRobin, index_of, lookup, lowest_set, mux_tree

QUEUES = {
    "stage": (lambda: Stage(16), 1),
    "skid": (lambda: SkidBuffer(16), 1),
    "fifo2": (lambda: Fifo(16, 2), 2),
    "fifo5": (lambda: Fifo(16, 5), 5),
    "ram4": (lambda: RamFifo(16, 4), 5),
    "ram7": (lambda: RamFifo(16, 7), 8),
}


async def exchange(ctx, queue, cycles, offer, take):
    """The count of payloads sent, and those received. Each payload is its own number."""
    rng, sent, received, offering = random.Random(1), 0, [], False
    for _ in range(cycles):
        offering = offering or rng.random() < offer
        ctx.set(queue.input.valid, offering)
        ctx.set(queue.input.payload, sent if offering else 0xFFFF)
        ctx.set(queue.output.ready, rng.random() < take)
        if ctx.get(queue.output.valid & queue.output.ready):
            received.append(ctx.get(queue.output.payload))
        if offering and ctx.get(queue.input.ready):
            sent, offering = sent + 1, False
        await ctx.tick()
    return sent, received


@pytest.mark.parametrize("name", QUEUES)
@pytest.mark.parametrize(
    ("offer", "take", "at_least"), [(1, 1, 198), (0.5, 0.9, 60), (0.9, 0.4, 60), (1, 0, 0)]
)
def test_a_queue_keeps_order_rate_and_capacity(simulate, name, offer, take, at_least):
    build, capacity = QUEUES[name]
    queue = build()

    async def testbench(ctx):
        sent, received = await exchange(ctx, queue, 200, offer, take)
        assert received == list(range(len(received)))
        assert len(received) >= at_least
        assert sent - len(received) <= capacity if take else sent == capacity

    simulate(queue, testbench)


def test_ram_masks_writes_and_reads_the_old_word(simulate):
    ram = Ram(depth=4, width=16, granularity=8)

    async def testbench(ctx):
        ctx.set(ram.read_address, 2)
        ctx.set(ram.write_address, 2)
        seen = []
        for mask, word, read in [(3, 0x1122, 0), (1, 0x3344, 1), (0, 0x5566, 0), (0, 0x5566, 1)]:
            ctx.set(ram.write_enable, mask)
            ctx.set(ram.write_data, word)
            ctx.set(ram.read_enable, read)
            await ctx.tick()
            seen.append(ctx.get(ram.read_data))
        assert seen[1:] == [0x1122, 0x1122, 0x1144]

    simulate(ram, testbench)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_round_robin_grants_the_next_requester_after_the_last(simulate, count):
    arbiter = RoundRobin(count)

    async def testbench(ctx):
        rng, last = random.Random(count), -1
        for _ in range(200):
            requests, advance = rng.getrandbits(count), rng.getrandbits(1)
            ctx.set(arbiter.requests, requests)
            ctx.set(arbiter.advance, advance)
            line = [(last + step) % count for step in range(1, count + 1)]
            winner = next((index for index in line if requests >> index & 1), None)
            assert ctx.get(arbiter.grant) == (0 if winner is None else 1 << winner)
            assert ctx.get(arbiter.index) == (winner or 0)
            if advance and winner is not None:
                last = winner
            await ctx.tick()

    simulate(arbiter, testbench)


def test_selections(simulate):
    m, index, table = Module(), Signal(3), [7, 1, 9, 4, 12]
    entry = lookup(m, index, table, 4)

    async def testbench(ctx):
        for position, value in enumerate(table):
            ctx.set(index, position)
            assert ctx.get(entry) == ctx.get(mux_tree(index, table)) == value
            assert ctx.get(index_of((1 << index)[:5])) == position
            assert ctx.get(lowest_set((0b1011 << index)[:5])) == position

    simulate(m, testbench, clocked=False)


def test_require_applies_only_in_its_branch(simulate):
    m, active = Module(), Signal()
    with m.If(active):
        require(m, 0, "planted")
    quiet_cycles = []

    async def testbench(ctx):
        await ctx.tick().repeat(3)
        quiet_cycles.append(3)
        ctx.set(active, 1)
        await ctx.tick()

    with pytest.raises(AssertionError, match="planted"):
        simulate(m, testbench)
    assert quiet_cycles == [3]
