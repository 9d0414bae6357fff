"""The subscriber that samples a bench's coverage from what its monitors saw."""

from typing import Any

import pyuvm

from ..kit.wires import Wires
from . import HANDSHAKES, model_of
from .group import Covergroup, Hits


class Collector(pyuvm.uvm_subscriber):
    """Counts handshakes and resets. A subclass samples in `write`, or in listeners that `watch` adds."""

    def build_phase(self) -> None:
        context = pyuvm.ConfigDB().get(self, "", "context")
        self.config = context.config
        self.wires: Wires = context.wires
        self.rig: Any = pyuvm.ConfigDB().get(self, "", "rig")
        self._group = Covergroup(context.test, model_of(context.ip, context.config))
        self._reset_at: int | None = None
        self._noted: set[tuple[tuple[str, object], ...]] = set()

    def end_of_elaboration_phase(self) -> None:
        self.wires.watch_handshakes()
        self.wires.reset_hooks.append(self._reset)
        self.forget()
        self.watch()

    def watch(self) -> None:
        """Adds listeners to the ports, as in `self.wires.ports["cmd"].listeners.append(...)`."""

    def forget(self) -> None:
        """Clears the collector's picture of what is in flight. Called at the start and after each reset."""

    def interrupted(self) -> None:
        """Samples what was in flight at a reset, just before `forget`."""

    def write(self, seen: Any) -> None:
        """Hears whatever the bench's monitor publishes."""

    def sample(self, **values: object) -> None:
        """Counts a bin, or a list or set of bins, of each point named, and the crosses among those points."""
        self._group.sample(values)

    def note(self, **values: object) -> None:
        """Samples a combination once in a test, which is far quicker where it comes by the thousand."""
        if (key := tuple(values.items())) not in self._noted:
            self._noted.add(key)
            self.sample(**values)

    def hits(self) -> Hits:
        if self._reset_at is not None and self.wires.last_transfer > self._reset_at:
            self.sample(reset="traffic after")
        handshakes = {
            f"{name}/{kind}": count
            for name, seen in self.wires.handshakes.items()
            for kind, count in zip(HANDSHAKES, (seen.transfers, seen.stalls, seen.back_to_back), strict=True)
            if count
        }
        return {"handshake": handshakes, **self._group.hits()}

    def _reset(self) -> None:
        if (cycle := self.wires.cycle) > 0:
            if any(seen.last_offer == cycle for seen in self.wires.handshakes.values()):
                self.sample(reset="in traffic")
                self._reset_at = cycle
            self.interrupted()
        self.forget()
