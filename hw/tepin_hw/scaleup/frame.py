"""A frame's layout and its CRC (spec: ETH-3)."""

import zlib
from typing import Any

from amaranth import Cat, Const, Value
from amaranth.hdl import ValueLike
from amaranth.lib import data

from tepin_spec.config import ChipConfig
from tepin_spec.packets import ETHERTYPE, MAC_BEAT_BYTES, MAC_PREFIX

BEAT_BITS = 8 * MAC_BEAT_BYTES
SEQUENCE_BITS = 16
CRC_BITS = 32

HEADER = data.StructLayout(
    {
        "prefix": 8 * len(MAC_PREFIX),
        "chip": 8,
        "source_prefix": 8 * len(MAC_PREFIX),
        "source_chip": 8,
        "ethertype": 16,
        "sequence": SEQUENCE_BITS,
        "kind": 3,
        "spare_bits": 4,
        "error": 1,
        "size": 8,
        "slice": 8,
        "source_slice": 8,
        "address": 32,
        "spare_word": 32,
        "crc": CRC_BITS,
    }
)
"""The first beat. A field that a packet has too has the same name there."""

PREFIX = int.from_bytes(MAC_PREFIX, "little")
SWAPPED_ETHERTYPE = int.from_bytes(ETHERTYPE.to_bytes(2, "big"), "little")


def frame_beats(config: ChipConfig) -> int:
    return 1 + max(1, config.link_bytes_per_cycle // MAC_BEAT_BYTES)


def frame_of(packet: Any, sequence: Value, crc: ValueLike, beats: int) -> Value:
    """The frame that carries `packet`."""
    fields = {name: packet[name] for name in packet.shape().members}
    fields |= {"prefix": PREFIX, "source_prefix": PREFIX, "ethertype": SWAPPED_ETHERTYPE}
    fields |= {"sequence": sequence, "crc": crc}
    header = (_widened(fields.get(name, 0), field.width) for name, field in HEADER)
    return Cat(*header, _widened(packet.data, (beats - 1) * BEAT_BITS))


def crc_of(frame: Value) -> Value:
    """The CRC-32 of a frame, with its own field taken as zero.

    For one length it is affine in the frame's bits, so each of its bits is the parity of some of them.
    """
    size = len(frame) // 8
    of_zeros = zlib.crc32(bytes(size))
    own_field = range(HEADER["crc"].offset, HEADER["crc"].offset + CRC_BITS)
    flips = {
        at: zlib.crc32((1 << at).to_bytes(size, "little")) ^ of_zeros
        for at in range(len(frame))
        if at not in own_field
    }
    masks = [sum(1 << at for at, flip in flips.items() if flip >> bit & 1) for bit in range(CRC_BITS)]
    return Cat((frame & Const(mask, len(frame))).xor() for mask in masks) ^ of_zeros


def _widened(value: ValueLike, width: int) -> Value:
    if isinstance(value, int):
        return Const(value, width)
    return Cat(value, Const(0, width - len(Value.cast(value))))
