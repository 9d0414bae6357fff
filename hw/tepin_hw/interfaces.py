"""Amaranth signatures for the spec's port tables, and the Verilog pins that they become."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from amaranth import Const, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import ChipConfig
from tepin_spec.ports import Channel, Fields, channels

_WORD_BITS = 32


def layout(fields: Fields) -> data.StructLayout:
    """A channel's payload. Whole words come first, so a simulator moves them without shifting."""
    return data.StructLayout(dict(sorted(fields, key=lambda field: field[1] % _WORD_BITS != 0)))


def signature(channel: Channel) -> wiring.Signature:
    """A channel as its source sees it. A pulse is a stream that is always ready."""
    if channel.kind == "level":
        return wiring.Signature({name: Out(width) for name, width in channel.fields})
    return stream.Signature(layout(channel.fields), always_ready=channel.kind == "pulse")


def members(*table: Channel) -> dict[str, wiring.Member]:
    """Signature members for channels, each under its own name."""
    return {channel.name: (Out if channel.output else In)(signature(channel)) for channel in table}


class IP(wiring.Component):
    """A component whose members are the channels of one of the spec's port tables."""

    def __init__(self, ip: str, config: ChipConfig) -> None:
        self.config = config
        self.channels = channels(ip, config)
        super().__init__(members(*self.channels.values()))

    def port(self, name: str) -> Any:
        """The channel with a computed name, such as `f"tensor{unit}_cmd"`."""
        return getattr(self, name)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


@dataclass(frozen=True)
class Terminal:
    """One Verilog port, and the part of a component that it carries."""

    name: str
    value: Value
    output: bool


def terminals(component: wiring.Component) -> Iterator[Terminal]:
    """A component's Verilog ports, less `clk` and `rst`: an IP has exactly the spec's pins."""
    if isinstance(component, IP):
        for channel in component.channels.values():
            yield from _channel_terminals(channel, component.port(channel.name))
        return
    for path, member, value in component.signature.flatten(component):
        value = Value.cast(value)
        if len(value) and not isinstance(value, Const):
            yield Terminal("_".join(map(str, path)), value, member.flow == Out)


def _channel_terminals(channel: Channel, port: Any) -> Iterator[Terminal]:
    for pin in channel.pins():
        name = pin.name.removeprefix(channel.prefix)
        is_direct = channel.kind == "level" or name in ("valid", "ready")
        yield Terminal(pin.name, getattr(port, name) if is_direct else port.payload[name], pin.output)
