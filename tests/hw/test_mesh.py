"""The mesh on a shape that no preset has: several groups, and routers without a slice."""

import random
from collections import defaultdict, deque
from dataclasses import replace

import pytest

from tepin_hw.mesh.mesh import Mesh
from tepin_spec.config import PRESETS

CHIP = 5


def ends(mesh, network):
    """Each slice's (tx, rx), and then the scale-up port's."""
    names = [f"{network}_{{}}{index}" for index in range(mesh.config.slices)] + [f"port_{network}_{{}}"]
    return [(mesh.port(name.format("tx")), mesh.port(name.format("rx"))) for name in names]


def packet(port, source, target, number):
    """A packet for another chip names a slice that this one has too."""
    return {
        "chip": CHIP + (target == port),
        "slice": target % port,
        "source_slice": source,
        "address": number,
    }


def deliver(simulate, config, network, traffic, readiness):
    """Sends (source, target) pairs. Gives the numbers that came for each pair, and the cycles it took."""
    mesh, port, rng = Mesh(config), config.slices, random.Random(0)
    links = ends(mesh, network)
    queues, arrived, cycles = defaultdict(deque), defaultdict(list), []
    for number, (source, target) in enumerate(traffic):
        queues[source].append(packet(port, source, target, number))

    async def bench(ctx):
        ctx.set(mesh.system.chip, CHIP)
        while len(cycles) < 400 and sum(map(len, arrived.values())) < len(traffic):
            for index, (tx, rx) in enumerate(links):
                ctx.set(rx.ready, rng.random() < readiness)
                ctx.set(tx.valid, bool(queues[index]))
                if queues[index]:
                    ctx.set(tx.payload, queues[index][0])
            for index, (tx, rx) in enumerate(links):
                if ctx.get(tx.valid) and ctx.get(tx.ready):
                    queues[index].popleft()
                if ctx.get(rx.valid) and ctx.get(rx.ready):
                    payload = ctx.get(rx.payload)
                    arrived[payload.source_slice, index].append(payload.address)
            cycles.append(await ctx.tick())

    simulate(mesh, bench)
    return arrived, len(cycles)


@pytest.mark.parametrize(("groups", "size", "network"), [(2, 5, "request"), (3, 1, "response")])
def test_every_end_reaches_every_other_in_order(simulate, groups, size, network):
    """GEN-13, GEN-14."""
    config = replace(PRESETS["tiny"], groups=groups, slices_per_group=size, link_bytes_per_cycle=8)
    everyone = range(config.slices + 1)
    traffic = [(source, target) for source in everyone for target in everyone if source != target] * 2
    random.Random(1).shuffle(traffic)
    expected = defaultdict(list)
    for number, pair in enumerate(traffic):
        expected[pair].append(number)
    assert deliver(simulate, config, network, traffic, readiness=0.7)[0] == expected


def test_a_lone_sender_moves_a_packet_a_cycle(simulate):
    """GEN-13: two routers and the switch take a cycle each."""
    arrived, cycles = deliver(simulate, PRESETS["tiny"], "request", [(1, 2)] * 40, readiness=1)
    assert (arrived, cycles) == ({(1, 2): list(range(40))}, 40 + 3)
