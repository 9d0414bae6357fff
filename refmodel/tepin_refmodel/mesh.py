"""The mesh as its ends see it (GEN-13)."""

from .packet import Packet


def network(packet: Packet) -> str:
    """GEN-9: the network that carries a packet, as the pins name it."""
    return "request" if packet.is_request else "response"


def outlet(packet: Packet, chip: int) -> str:
    """GEN-13: the channel of `chip`'s mesh on which a packet comes out, unchanged."""
    if packet.chip == chip:
        return f"{network(packet)}_rx{packet.slice}"
    return f"port_{network(packet)}_rx"
