"""Shares the window's commands among the units (TILE-8, HOST-7)."""

from operator import or_
from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import ChipConfig
from tepin_spec.isa import Unit
from tepin_spec.ports import Channel, channels

from ..hierarchy import place
from ..interfaces import members
from ..lib.select import reduce_tree
from .unit_port import UnitPort
from .window import UNITS, issue_signature

# The commands that a unit may have at once. A second one hides a tensor unit's start, and a third could wait
# there while another unit idles. There is only one vector unit, and its instructions are short.
_DEPTHS = {"tensor": 2, "vector": 4, "endpoint": 1, "remote": 1}


def unit_channels(config: ChipConfig) -> list[Channel]:
    """The core's channels to and from its units."""
    return [channel for name, channel in channels("core", config).items() if name.startswith(tuple(_DEPTHS))]


class Issue(wiring.Component):
    """A tensor command goes to an idle unit if there is one, and never to one whose `fuse` bit is set.

    It has a `UnitPort` for each unit, and offers a command two cycles after the `window` claims it.
    `computing`, `starved` and `communicating` are HOST-6's conditions on the units.
    """

    def __init__(self, config: ChipConfig) -> None:
        self._config = config
        super().__init__(
            {
                **members(*unit_channels(config)),
                "window": In(issue_signature(config.issue_window)),
                "enable": In(1),
                "fuse": In(config.built_tensor_units),
                "computing": Out(1),
                "starved": Out(1),
                "communicating": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        names = [f"tensor{unit}" for unit in range(self._config.built_tensor_units)]
        tensors = [self._port(m, name, "tensor") for name in names]
        vector = self._port(m, "vector", "vector")
        endpoint = self._port(m, "endpoint", "endpoint")
        remote = self._port(m, "remote", "remote")
        ports = (*tensors, vector, endpoint, remote)

        free, idle, candidates, chosen = (
            Signal(len(tensors), name=f"{name}_tensors") for name in ("free", "idle", "candidate", "chosen")
        )
        window = self.window
        claims = dict(zip(UNITS, window.claim, strict=True))
        m.d.comb += [
            free.eq(Cat(port.free for port in tensors) & ~self.fuse),
            idle.eq(Cat(port.idle for port in tensors) & free),
            candidates.eq(Mux(idle.any(), idle, free)),
            chosen.eq(Mux(claims[Unit.TENSOR], candidates & -candidates, 0)),
            Cat(port.claim for port in tensors).eq(chosen),
            vector.claim.eq(claims[Unit.VECTOR]),
            endpoint.claim.eq(claims[Unit.COLLECTIVE]),
            remote.claim.eq(claims[Unit.REMOTE]),
            window.free.eq(Cat(free.any(), vector.free, endpoint.free, remote.free)),
            window.finished.eq(reduce_tree(or_, [port.finished for port in ports])),
            window.failed.eq(reduce_tree(or_, [port.failed for port in ports])),
            window.mismatched.eq(endpoint.mismatched),
        ]

        working = Cat(port.working for port in (*tensors, vector))
        starved = Cat(self._channel(f"{name}_unit").starved for name in (*names, "vector"))
        m.d.comb += [
            self.computing.eq((working & ~starved).any()),
            self.starved.eq((working & starved).any()),
            self.communicating.eq(endpoint.working | remote.working),
        ]
        return m

    def _channel(self, name: str) -> Any:
        return getattr(self, name)

    def _port(self, m: Module, name: str, ip: str) -> UnitPort:
        port = place(m, name, UnitPort, self._config, ip, depth=_DEPTHS[ip])
        wiring.connect(m, wiring.flipped(self._channel(f"{name}_cmd")), port.cmd)
        wiring.connect(m, wiring.flipped(self._channel(f"{name}_done")), port.done)
        m.d.comb += [
            port.enable.eq(self.enable),
            port.entry.eq(self.window.entry),
            port.command.eq(self.window.command),
        ]
        return port
