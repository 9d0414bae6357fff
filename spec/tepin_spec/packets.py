"""The general network's packets and frames, as data: `spec/remote.md` and `spec/scaleup.md`."""

from enum import IntEnum

MAC_PREFIX = bytes.fromhex("0254500000")
ETHERTYPE = 0x88B5
MAC_BEAT_BYTES = 32


class Kind(IntEnum):
    """What a packet asks or answers (GEN-9)."""

    PUT = 0
    FLAG = 1
    GET = 2
    ACK = 3
    DATA = 4
