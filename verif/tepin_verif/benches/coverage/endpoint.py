"""The endpoint's coverage (NET-1, NET-2, NET-5, NET-7 to NET-10)."""

from tepin_refmodel import collective
from tepin_refmodel.command import Command
from tepin_refmodel.endpoint import header_of
from tepin_spec.config import ChipConfig
from tepin_spec.isa import Collective, Unit
from tepin_spec.machine import Cause

from ..kit.ports import Fields
from . import headers, unit
from .group import Cross, Model, Point


def model(config: ChipConfig) -> Model:
    several = config.slices > 1
    return (
        *unit.model(("d", "a"), (Cause.NONE, Cause.BUS_ERROR, Cause.COLLECTIVE_MISMATCH)),
        *headers.model(config),
        Point("slice", ("first", *["last"] * several)),
        Cross("op_x_slice", ("op", "slice")),
        Point("role", ("root", *["listener"] * several)),
        Cross(
            "scope_x_role",
            ("scope", "role"),
            lambda scope, role: role == "root" or scope != "GROUP" or config.slices_per_group > 1,
        ),
        Point("pitch", ("dense", "padded", "over 1024")),
        Point("in_place", ("ALLREDUCE_SUM", "ALLREDUCE_MAX", "BROADCAST")),
        Point("mismatched", (op.name for op in Collective)),
        Point("link", ("down while up is stalled", "payload before the status")),
    )


class Collector(unit.Collector):
    unit = Unit.COLLECTIVE

    def forget(self) -> None:
        super().forget()
        self._ups = self._downs = 0

    def watch(self) -> None:
        ports = self.wires.ports
        ports["up"].listeners.append(self._went_up)
        ports["down"].listeners.append(self._came_down)
        ports["done"].listeners.append(self._ended)
        super().watch()

    def _went_up(self, fields: Fields) -> None:
        if not self._ups:
            self._header = collective.Header.from_flit(fields["data"])
        elif self._ups == 1 and not self._downs:
            self.sample(link="payload before the status")
        self._ups += 1

    def _came_down(self, fields: Fields) -> None:
        if not self._downs and fields["data"] == collective.MISMATCH:
            self.sample(mismatched=self._header.operation.name)
        if self._downs == 1 and self.rig.link.up.waiting:
            self.sample(link="down while up is stalled")
        self._downs += 1

    def _ended(self, fields: Fields) -> None:
        if fields["cause"] != Cause.COLLECTIVE_MISMATCH:
            self._ups = self._downs = 0

    def finished(self, command: Command) -> None:
        config, header, index = self.config, header_of(command), self.rig.identity.get("index")
        ends = {name for name, end in (("last", config.slices - 1), ("first", 0)) if index == end}
        self.sample(**headers.bins(config, header), slice=ends if config.slices > 1 else "first")
        if not header.payload_flits(config):
            return
        self.sample_region("d", command.d.elements(header.m, header.n))
        self.sample_region("a", command.a.elements(header.m, header.n))
        if header.operation == Collective.BROADCAST:
            is_root = collective.rank(config, header.scope, index) == header.k
            self.sample(scope=header.scope.name, role="root" if is_root else "listener")
        if header.operation == Collective.ALLGATHER:
            self.sample(
                pitch="dense" if header.k == header.n else "padded" if header.k <= 1024 else "over 1024"
            )
        elif command.a.address == command.d.address:
            self.sample(in_place=header.operation.name)
