"""A packet of the general network (GEN-9)."""

from dataclasses import dataclass

from tepin_spec.packets import Kind


@dataclass(frozen=True)
class Packet:
    """The fields of the pins, by name. `data` holds the byte for `address` in its low bits."""

    kind: int
    chip: int
    slice: int
    source_chip: int
    source_slice: int
    address: int
    size: int
    data: int = 0
    error: int = 0

    @property
    def is_request(self) -> bool:
        return self.kind in (Kind.PUT, Kind.FLAG, Kind.GET)

    @property
    def payload(self) -> bytes:
        """The `size` bytes that it carries."""
        return self.data.to_bytes(self.size, "little")
