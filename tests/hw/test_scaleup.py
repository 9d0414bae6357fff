"""The scale-up port against frames that are built here from ETH-3's table."""

import struct
import zlib
from collections import deque
from dataclasses import dataclass, field, replace

import pytest

from tepin_hw.scaleup.port import ScaleUp
from tepin_spec.config import PRESETS
from tepin_spec.machine import Cause
from tepin_spec.packets import MAC_BEAT_BYTES, MAC_PREFIX, Kind

CHIP, PEER = 1, 2
NETWORKS = ("request", "response")


def packet(kind, address=0, *, chip=CHIP, source=PEER):
    route = {"chip": chip, "slice": 1, "source_chip": source, "source_slice": 0}
    return {**route, "kind": kind, "error": kind == Kind.ACK, "size": 3, "address": address, "data": 0xABCDEF}


def outgoing(kind, address=0, chip=PEER):
    return packet(kind, address, chip=chip, source=CHIP)


def frame(p, sequence, size=64):
    head = MAC_PREFIX + bytes([p["chip"]]) + MAC_PREFIX + bytes([p["source_chip"]]) + b"\x88\xb5"
    fields = (sequence, p["kind"] | p["error"] << 7, p["size"], p["slice"], p["source_slice"], p["address"])
    head += struct.pack("<HBBBBI4x", *fields)
    body = p["data"].to_bytes(size - 32, "little")
    return head + struct.pack("<I", zlib.crc32(head + bytes(4) + body)) + body


@dataclass
class Seen:
    sent: bytes = b""
    beats: list = field(default_factory=list)
    packets: list = field(default_factory=list)
    fault: tuple = (Cause.NONE, None)


def run(simulate, *, sends=(), frames=(), link=16, last=2, timeout=1000, cycles=30, drains=True):
    """The mesh offers `sends` from the first cycle, and the MAC gives `frames` from the sixth."""
    port, seen = ScaleUp(replace(PRESETS["tiny"], link_bytes_per_cycle=link)), Seen()
    queues = [deque(p for p in sends if (p["kind"] >= Kind.ACK) == index) for index in range(2)]
    beats = deque(
        (one[at : at + MAC_BEAT_BYTES], at + MAC_BEAT_BYTES >= len(one))
        for one in frames
        for at in range(0, len(one), MAC_BEAT_BYTES)
    )

    async def bench(ctx):
        for signal, value in (
            (port.system.chip, CHIP),
            (port.system.last, last),
            (port.link.timeout, timeout),
        ):
            ctx.set(signal, value)
        ctx.set(port.mac_tx_t.ready, 1)
        for cycle in range(cycles):
            ctx.set(port.mac_rx_t.valid, cycle >= 5 and bool(beats))
            if cycle >= 5 and beats:
                data, is_last = beats.popleft()
                beat = {"data": int.from_bytes(data, "little"), "keep": 2 ** len(data) - 1, "last": is_last}
                ctx.set(port.mac_rx_t.payload, beat)
            for network, queue in zip(NETWORKS, queues, strict=True):
                ctx.set(port.port(f"{network}_tx").ready, drains)
                ctx.set(port.port(f"{network}_rx").valid, bool(queue))
                if queue:
                    ctx.set(port.port(f"{network}_rx").payload, queue[0])
            for network, queue in zip(NETWORKS, queues, strict=True):
                if ctx.get(port.port(f"{network}_rx").ready):
                    queue.popleft()
                if drains and ctx.get(port.port(f"{network}_tx").valid):
                    payload = ctx.get(port.port(f"{network}_tx").payload)
                    seen.packets.append({name: payload[name] for name in payload.shape().members})
            if ctx.get(port.mac_tx_t.valid):
                seen.sent += ctx.get(port.mac_tx_t.p.data).to_bytes(MAC_BEAT_BYTES, "little")
                seen.beats.append(cycle)
            if ctx.get(port.fault.cause) != seen.fault[0]:
                seen.fault = (ctx.get(port.fault.cause), cycle)
            await ctx.tick()

    simulate(port, bench)
    return seen


@pytest.mark.parametrize(("link", "size"), [(16, 64), (64, 96)])
def test_frames_go_both_ways_at_full_rate(simulate, link, size):
    """ETH-3 to ETH-5: requests and responses take turns, and each chip has a sequence of its own."""
    sends = [outgoing(Kind.PUT), outgoing(Kind.ACK), outgoing(Kind.FLAG, chip=0), outgoing(Kind.DATA, 8)]
    arrivals = [packet(Kind.GET), packet(Kind.ACK), packet(Kind.PUT, source=0), packet(Kind.PUT, 4)]
    numbers = (0, 1, 0, 2)
    frames = [frame(p, number, size) for p, number in zip(arrivals, numbers, strict=True)]
    seen = run(simulate, sends=sends, frames=frames, link=link)
    assert seen.sent == b"".join(frame(p, number, size) for p, number in zip(sends, numbers, strict=True))
    assert seen.beats[-1] - seen.beats[0] + 1 == len(seen.beats)
    assert (seen.packets, seen.fault[0]) == (arrivals, Cause.NONE)


GOOD = frame(packet(Kind.PUT, 4), 1)


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        (frame(packet(Kind.PUT, chip=0), 1), Cause.NONE),
        (GOOD[:13], Cause.NONE),
        (GOOD[:14], Cause.LINK_CORRUPT),
        (GOOD + bytes(128), Cause.LINK_CORRUPT),
        (GOOD[:-1] + b"\x80", Cause.LINK_CORRUPT),
        (frame(packet(Kind.PUT), 2), Cause.LINK_LOST),
        (frame(packet(Kind.ACK), 1), Cause.LINK_CORRUPT),
    ],
    ids=["foreign", "runt", "short", "long", "crc", "gap", "unasked"],
)
def test_a_frame_is_ignored_or_ends_the_link(simulate, odd, cause):
    """ETH-6, ETH-8."""
    seen = run(simulate, frames=[frame(packet(Kind.PUT), 0), odd, GOOD])
    assert (seen.fault[0], len(seen.packets)) == (cause, 1 if cause else 2)


def test_the_window_closes_and_silence_is_a_fault(simulate):
    """ETH-4, ETH-7: 100 chips have a window of two, and one response opens it for a third request."""
    answer, arrival, timeout = frame(packet(Kind.DATA), 0), 6, 15
    seen = run(simulate, sends=[outgoing(Kind.GET)] * 5, frames=[answer], last=99, timeout=timeout)
    cause, cycle = seen.fault
    assert (len(seen.sent), cause) == (3 * 64, Cause.LINK_LOST)
    assert 0 < cycle - (arrival + timeout) <= 16


def test_one_request_more_than_the_port_stores_is_a_fault(simulate):
    """ETH-5, ETH-6."""
    count = PRESETS["tiny"].scale_up_packets + 1
    frames = [frame(packet(Kind.PUT), number) for number in range(count)]
    seen = run(simulate, frames=frames, cycles=2 * count + 10, drains=False)
    assert seen.fault == (Cause.LINK_CORRUPT, 5 + 2 * count + 1)
