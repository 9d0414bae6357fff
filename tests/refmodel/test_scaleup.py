"""Frames, the window and faults, against cases worked from the spec."""

from dataclasses import replace

import pytest

from tepin_refmodel import scaleup
from tepin_refmodel.packet import Packet
from tepin_spec.config import PRESETS
from tepin_spec.machine import Cause
from tepin_spec.packets import Kind

CONFIG = replace(PRESETS["small"], link_bytes_per_cycle=8)
PUT = Packet(Kind.PUT, 1, 3, 2, 0, 0x1234_5678, 3, 0xCC_BBAA)
DATA = replace(PUT, kind=Kind.DATA, data=0, error=1)
GOOD, LATE = scaleup.frame_of(CONFIG, PUT, 0), scaleup.frame_of(CONFIG, PUT, 1)


def receiver():
    return scaleup.Receiver(CONFIG, chip=1, chips=3)


def ethernet_crc(data):
    """IEEE 802.3, a bit at a time."""
    crc = 0xFFFF_FFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0xEDB8_8320 if crc & 1 else 0)
    return crc ^ 0xFFFF_FFFF


@pytest.mark.parametrize(("width", "length"), [(8, 64), (32, 64), (64, 96)])
@pytest.mark.parametrize(("packet", "kind", "data"), [(PUT, "00", "aabbcc"), (DATA, "84", "")])
def test_a_frame_byte_by_byte(width, length, packet, kind, data):
    """ETH-3."""
    config = replace(CONFIG, link_bytes_per_cycle=width)
    text = f"025450000001 025450000002 88b5 0201 {kind} 03 03 00 78563412 00000000 00000000 {data}"
    blank = bytes.fromhex(text).ljust(length, b"\0")
    frame = blank[:28] + ethernet_crc(blank).to_bytes(4, "little") + blank[32:]
    assert scaleup.frame_of(config, packet, 0x1_0102) == frame
    assert scaleup.packet_of(config, frame) == packet


def test_the_window_is_shared_among_a_power_of_two():
    """ETH-4."""
    assert [scaleup.window(CONFIG, chips) for chips in (1, 2, 3, 4, 5, 256)] == [256, 128, 64, 64, 32, 1]


def test_each_pair_of_chips_has_one_sequence():
    sender = scaleup.Sender(CONFIG)
    frames = [sender.send(packet) for packet in (PUT, replace(PUT, chip=0), DATA)]
    assert [frame[14] for frame in frames] == [0, 0, 1]
    port, other = receiver(), replace(PUT, source_chip=0)
    frames.append(scaleup.frame_of(CONFIG, other, 0))
    assert [port.receive(frame, unanswered=1) for frame in frames] == [PUT, None, DATA, other]


def test_the_sequence_wraps():
    port = receiver()
    port.taken[2] = 0xFFFF
    assert [port.receive(frame) for frame in (scaleup.frame_of(CONFIG, PUT, 0xFFFF), GOOD)] == [PUT, PUT]


@pytest.mark.parametrize("frame", [GOOD[:13], b"\xff" * 6 + GOOD[6:], GOOD[:12] + b"\x08\x00" + GOOD[14:]])
def test_a_stranger_is_ignored_even_if_bad(frame):
    """ETH-6."""
    port = receiver()
    assert (port.receive(frame, bad=True), port.receive(GOOD, waiting=255)) == (None, PUT)


def test_a_lone_chip_ignores_everything():
    port = scaleup.Receiver(CONFIG, chip=0, chips=1)
    assert port.receive(scaleup.frame_of(CONFIG, replace(PUT, chip=0), 0)) is None


@pytest.mark.parametrize(
    ("frame", "state", "cause"),
    [
        (LATE, {"bad": True}, Cause.LINK_CORRUPT),
        (GOOD[:14], {}, Cause.LINK_CORRUPT),
        (scaleup.with_crc(GOOD + b"\0"), {}, Cause.LINK_CORRUPT),
        (GOOD[:-1] + b"\x01", {}, Cause.LINK_CORRUPT),
        (LATE, {"waiting": 256}, Cause.LINK_LOST),
        (GOOD, {"waiting": 256}, Cause.LINK_CORRUPT),
        (scaleup.frame_of(CONFIG, DATA, 0), {"unanswered": 0}, Cause.LINK_CORRUPT),
    ],
)
def test_the_first_fault_holds_and_drops_all_later_frames(frame, state, cause):
    """ETH-6, ETH-8."""
    port = receiver()
    assert port.receive(frame, **state) == cause
    assert (port.receive(GOOD), port.receive(LATE), port.fault) == (None, None, cause)
