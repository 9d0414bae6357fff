"""What the coverage of the general network's IPs shares: the packets themselves (GEN-9)."""

from tepin_refmodel.packet import Packet
from tepin_spec.packets import Kind

from . import collector
from .group import Cross, Model, Point

_RESPONSES = (Kind.ACK.name, Kind.DATA.name)


def model(prefix: str) -> Model:
    """Each kind with each size that it can have, and each response with and without `error`."""
    kind, size, error = (f"{prefix}_{name}" for name in ("kind", "size", "error"))
    return (
        Point(kind, (each.name for each in Kind)),
        Point(size, ("1", "short", "full")),
        Point(error, (0, 1)),
        Cross(f"{kind}_x_size", (kind, size), lambda kind, size: kind != "FLAG" or size == "short"),
        Cross(f"{kind}_x_error", (kind, error), lambda kind, _: kind in _RESPONSES),
    )


class Collector(collector.Collector):
    def note_packet(self, prefix: str, packet: Packet) -> None:
        size = {1: "1", self.config.link_bytes_per_cycle: "full"}.get(packet.size, "short")
        bins = {"kind": Kind(packet.kind).name, "size": size, "error": packet.error}
        self.note(**{f"{prefix}_{point}": each for point, each in bins.items()})
