"""The ports of every IP, as data. `spec/ports.md` gives their protocols.

The hardware builds its signatures from these tables and the benches build their drivers from them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from .config import LINE_BYTES, ChipConfig
from .packets import MAC_BEAT_BYTES

AXI_ID_BITS = 16
HOST_ADDRESS_BITS = 16

Fields = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Pin:
    """One Verilog port."""

    name: str
    width: int
    output: bool


@dataclass(frozen=True)
class Channel:
    """Named fields that travel together, seen from the IP.

    A `stream` has `valid` and `ready`, a `pulse` has `valid` alone, and a `level` has neither. A pin's
    name is `prefix` followed by `valid`, `ready` or the field's name.
    """

    name: str
    kind: Literal["stream", "pulse", "level"]
    output: bool
    fields: Fields
    separator: str = "_"

    @property
    def prefix(self) -> str:
        return self.name + self.separator

    def flipped(self) -> "Channel":
        return replace(self, output=not self.output)

    def pins(self) -> Iterator[Pin]:
        if self.kind != "level":
            yield Pin(self.prefix + "valid", 1, self.output)
        if self.kind == "stream":
            yield Pin(self.prefix + "ready", 1, not self.output)
        for field, width in self.fields:
            yield Pin(self.prefix + field, width, self.output)


Channels = tuple[Channel, ...]


def _fields(**widths: int) -> Fields:
    return tuple(widths.items())


def _flipped(channels: Channels) -> Channels:
    return tuple(channel.flipped() for channel in channels)


def read_port(name: str, width: int = LINE_BYTES) -> Channels:
    """An L1 read port of `width` bytes, seen from its client (PORT-4)."""
    return (
        Channel(f"{name}_req", "stream", True, _fields(address=32, size=7, stream=1)),
        Channel(f"{name}_resp", "stream", False, _fields(data=8 * width, error=1)),
    )


def write_port(name: str, width: int = LINE_BYTES) -> Channels:
    """An L1 write port of `width` bytes, seen from its client (PORT-5)."""
    return (
        Channel(f"{name}_req", "stream", True, _fields(address=32, size=7, data=8 * width)),
        Channel(f"{name}_resp", "pulse", False, _fields(error=1)),
    )


def _slot(slot: str, *parts: str) -> Fields:
    widths = _fields(
        address=32, stride=32, format=3, broadcast=1, stream=1, scale_address=32, scale_stride=32
    )
    return tuple((f"{slot}_{part}", width) for part, width in widths if part in ("address", "stride", *parts))


_SCALES = ("scale_address", "scale_stride")
_VECTOR_SOURCE = ("format", "broadcast", "stream")

COMMAND_FIELDS = {
    "tensor": _fields(op=7, m=16, n=16, k=16)
    + _slot("d")
    + _slot("a", "format", "stream", *_SCALES)
    + _slot("b", "format", "stream", *_SCALES),
    "vector": _fields(op=7, m=16, n=16)
    + _slot("d", "format", *_SCALES)
    + _slot("a", *_VECTOR_SOURCE)
    + _slot("b", *_VECTOR_SOURCE)
    + _slot("c", *_VECTOR_SOURCE),
    "endpoint": _fields(op=7, m=16, n=16, k=16) + _slot("d") + _slot("a"),
    "remote": _fields(op=7, m=16, n=16, k=16) + _slot("d") + _slot("a") + _slot("c"),
}


def _unit_control(unit: str, prefix: str = "") -> Channels:
    """What joins a unit to the core, seen from the unit (PORT-7)."""
    work = (
        Channel(f"{prefix}cmd", "stream", False, COMMAND_FIELDS[unit]),
        Channel(f"{prefix}done", "pulse", True, _fields(cause=4)),
    )
    return work if unit == "remote" else (*work, Channel(f"{prefix}unit", "level", True, _fields(starved=1)))


def _link(config: ChipConfig, suffix: str = "") -> Channels:
    """A collective link, seen from its slice (NET-7)."""
    flit = _fields(data=8 * config.link_bytes_per_cycle)
    return Channel(f"up{suffix}", "stream", True, flit), Channel(f"down{suffix}", "stream", False, flit)


def packet_fields(config: ChipConfig) -> Fields:
    """A packet of the general network (GEN-9)."""
    route = _fields(chip=8, slice=8, source_chip=8, source_slice=8)
    return (
        _fields(data=8 * config.link_bytes_per_cycle, address=32) + route + _fields(size=7, kind=3, error=1)
    )


def _packets(config: ChipConfig, prefix: str = "", suffix: str = "") -> Channels:
    """The general network, seen from a slice or the scale-up port: `tx` goes into it (GEN-13)."""
    return tuple(
        Channel(f"{prefix}{network}_{way}{suffix}", "stream", way == "tx", packet_fields(config))
        for network in ("request", "response")
        for way in ("tx", "rx")
    )


_BEAT = _fields(data=8 * MAC_BEAT_BYTES, keep=MAC_BEAT_BYTES, last=1)
_MAC = (
    Channel("mac_tx_t", "stream", True, _BEAT, ""),
    Channel("mac_rx_t", "pulse", False, _BEAT + _fields(user=1), ""),
)


def axi_master(name: str) -> Channels:
    """An AXI4 master port to HBM, with the standard's signal names (MEM-9)."""
    address = _fields(id=AXI_ID_BITS, addr=32, len=8, size=3, burst=2)
    return (
        Channel(f"{name}_aw", "stream", True, address, ""),
        Channel(f"{name}_w", "stream", True, _fields(data=8 * LINE_BYTES, strb=LINE_BYTES, last=1), ""),
        Channel(f"{name}_b", "stream", False, _fields(id=AXI_ID_BITS, resp=2), ""),
        Channel(f"{name}_ar", "stream", True, address, ""),
        Channel(
            f"{name}_r", "stream", False, _fields(id=AXI_ID_BITS, data=8 * LINE_BYTES, resp=2, last=1), ""
        ),
    )


_HOST_PORT = (
    Channel("host_aw", "stream", False, _fields(addr=HOST_ADDRESS_BITS), ""),
    Channel("host_w", "stream", False, _fields(data=32, strb=4), ""),
    Channel("host_b", "stream", True, _fields(resp=2), ""),
    Channel("host_ar", "stream", False, _fields(addr=HOST_ADDRESS_BITS), ""),
    Channel("host_r", "stream", True, _fields(data=32, resp=2), ""),
)
_GATE = Channel("gate", "level", True, _fields(enable=1))
_IDENTITY = Channel("slice", "level", False, _fields(index=8))
_SYSTEM = Channel("system", "level", False, _fields(chip=8, last=8))


def _slice_control(config: ChipConfig) -> Channels:
    """What joins a slice to the host registers, seen from the slice (PORT-8)."""
    return (
        _IDENTITY,
        _SYSTEM,
        Channel("start", "pulse", False, _fields(entry=32, argument=32)),
        Channel("control", "level", False, _fields(stop=1, fuse=config.built_tensor_units)),
        Channel("status", "level", True, _fields(state=3, cause=4, pc=32, activity=3, retired=1)),
    )


def _hbm(config: ChipConfig, prefix: str = "hbm") -> Channels:
    return tuple(channel for port in range(config.hbm_ports) for channel in axi_master(f"{prefix}{port}"))


_CORE_MEMORY = (
    *read_port("fetch"),
    *read_port("load", 4),
    *write_port("store", 4),
    Channel("prefetch", "stream", True, _fields(address=32, stream=1)),
    Channel("flush_req", "stream", True, ()),
    Channel("flush_resp", "pulse", False, ()),
    Channel("writeback", "level", False, _fields(error=1)),
)


def _tensor_memory(prefix: str = "") -> Channels:
    return *read_port(f"{prefix}read"), *write_port(f"{prefix}write")


def _vector_memory(config: ChipConfig, prefix: str = "") -> Channels:
    reads = (read_port(f"{prefix}read{port}") for port in range(config.vector_read_ports))
    writes = (write_port(f"{prefix}write{port}") for port in range(config.vector_write_ports))
    return tuple(channel for port in (*reads, *writes) for channel in port)


def _link_memory(config: ChipConfig, prefix: str = "") -> Channels:
    width = config.link_bytes_per_cycle
    return *read_port(f"{prefix}read", width), *write_port(f"{prefix}write", width)


def _tensor(config: ChipConfig) -> Channels:
    return *_unit_control("tensor"), _GATE, *_tensor_memory()


def _vector(config: ChipConfig) -> Channels:
    return *_unit_control("vector"), _GATE, *_vector_memory(config)


def _endpoint(config: ChipConfig) -> Channels:
    return _IDENTITY, *_unit_control("endpoint"), _GATE, *_link_memory(config), *_link(config)


def _remote(config: ChipConfig) -> Channels:
    return _IDENTITY, _SYSTEM, *_unit_control("remote"), *_link_memory(config), *_packets(config)


def _core(config: ChipConfig) -> Channels:
    units = [("tensor", f"tensor{unit}_") for unit in range(config.built_tensor_units)]
    units += [("vector", "vector_"), ("endpoint", "endpoint_"), ("remote", "remote_")]
    controls = tuple(channel for unit in units for channel in _unit_control(*unit))
    return *_slice_control(config), *_CORE_MEMORY, *_flipped(controls)


def _l1(config: ChipConfig) -> Channels:
    tensors = (_tensor_memory(f"tensor{unit}_") for unit in range(config.built_tensor_units))
    clients = (
        _CORE_MEMORY,
        *tensors,
        _vector_memory(config, "vector_"),
        _link_memory(config, "endpoint_"),
        _link_memory(config, "remote_"),
    )
    return *(channel.flipped() for client in clients for channel in client), *_hbm(config)


def _network(config: ChipConfig) -> Channels:
    return tuple(channel.flipped() for index in range(config.slices) for channel in _link(config, str(index)))


def _mesh(config: ChipConfig) -> Channels:
    ends = (
        *(_packets(config, suffix=str(index)) for index in range(config.slices)),
        _packets(config, "port_"),
    )
    return _SYSTEM, *(channel.flipped() for end in ends for channel in end)


def _scaleup(config: ChipConfig) -> Channels:
    timeout = Channel("link", "level", False, _fields(timeout=32))
    return _SYSTEM, timeout, Channel("fault", "level", True, _fields(cause=4)), *_packets(config), *_MAC


def _slice(config: ChipConfig) -> Channels:
    return *_slice_control(config), *_link(config), *_packets(config), *_hbm(config)


def _top(config: ChipConfig) -> Channels:
    memories = (channel for index in range(config.slices) for channel in _hbm(config, f"slice{index}_hbm"))
    return *_HOST_PORT, Channel("chip", "level", True, _fields(done=1, trap=1)), *_MAC, *memories


_TABLES: dict[str, Callable[[ChipConfig], Channels]] = {
    "tensor": _tensor,
    "vector": _vector,
    "core": _core,
    "l1": _l1,
    "endpoint": _endpoint,
    "network": _network,
    "remote": _remote,
    "mesh": _mesh,
    "scaleup": _scaleup,
    "slice": _slice,
    "top": _top,
}
IPS = tuple(_TABLES)


def channels(ip: str, config: ChipConfig) -> dict[str, Channel]:
    """An IP's channels by name. Every IP also has the inputs `clk` and `rst`."""
    return {channel.name: channel for channel in _TABLES[ip](config)}
