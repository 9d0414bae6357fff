"""On a four-state simulator, refuses an X or a Z on any output that has a meaning (PORT-1, PORT-3)."""

from collections.abc import Iterator, Mapping
from typing import Any

from tepin_spec.ports import Channel

_AS_ONES = str.maketrans("XZ", "11")


def value_of(pin: Any) -> int:
    """A bit that is unknown, which `UnknownCheck` allows only where it means nothing, reads as 1."""
    bits = str(pin.value)
    try:
        return int(bits, 2)
    except ValueError:
        return int(bits.translate(_AS_ONES), 2)


class Unknown(AssertionError):
    """An output that means something is X or Z."""


class UnknownCheck:
    """Looks at every `valid`, `ready` and level that the IP drives, and at the fields of what it offers."""

    def __init__(self, dut: Any, channels: Mapping[str, Channel]) -> None:
        self._channels = [
            (
                channel,
                {
                    pin.name.removeprefix(channel.prefix): dut[pin.name]
                    for pin in channel.pins()
                    if pin.output
                },
            )
            for channel in channels.values()
        ]

    def check(self, cycle: int) -> None:
        for channel, pins in self._channels:
            for field, bits in _meaningful(channel.name, pins):
                if bits.strip("01"):
                    pin = channel.prefix + field
                    raise Unknown(f"cycle {cycle}: {pin} is {_brief(bits)}, and must be known (PORT-1)")


def _meaningful(name: str, pins: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each pin's bits, the highest first. Only `data` on an L1 port has bits that mean nothing."""
    if "valid" in pins and str(pins["valid"].value) == "0":
        return
    for field, pin in sorted(pins.items(), key=lambda item: item[0] == "data"):
        bits = str(pin.value)
        if field == "data" and name.endswith("_req"):  # PORT-5
            bits = bits[-8 * int(str(pins["size"].value), 2) :]
        if not (field == "data" and name.endswith("_resp") and str(pins["error"].value) == "1"):  # PORT-4
            yield field, bits


def _brief(bits: str) -> str:
    unknown = [index for index, bit in enumerate(reversed(bits)) if bit not in "01"]
    return bits if len(bits) <= 32 else f"unknown in {len(unknown)} of the bits {unknown[-1]}:{unknown[0]}"
