"""The collective network's coverage (NET-3 to NET-6, NET-9)."""

from dataclasses import dataclass, field, fields
from functools import partial

from tepin_refmodel.collective import MISMATCH, Header, member_count, unpack
from tepin_spec.config import ChipConfig
from tepin_spec.isa import Collective, Scope

from ..kit.ports import Fields
from . import collector, floats, headers
from .group import Cross, Model, Point


def model(config: ChipConfig) -> Model:
    stages = (*["group"] * (config.slices_per_group > 1), *["root"] * (config.groups > 1))
    return (
        *headers.model(config),
        Point("root", range(config.slices)),
        Point("payload", ("before the status", "after the status")),
        Point("stage", stages),
        Point("differs", (each.name for each in fields(Header) if stages)),
        Cross("mismatch", ("stage", "differs")),
        Point("halt", ["meets a collective"] * bool(stages)),
        Point(
            "groups",
            ["run unlike collectives at once", "one runs while one waits at the root"] * (config.groups > 1),
        ),
        Point("sum", floats.SUMS * (config.slices > 1)),
        Point("order", floats.ORDERS * (config.slices > 1)),
        Point("result", floats.KINDS),
        Cross("op_x_result", ("op", "result"), lambda op, _: Collective[op] < Collective.BARRIER),
        Point("reset_while", ("waiting for members", "results come down", "dead")),
    )


@dataclass
class _Link:
    """The collective that one link is in the midst of."""

    header: Header | None = None
    payload: list[int] = field(default_factory=list)
    answer: list[int] = field(default_factory=list)


class Collector(collector.Collector):
    def forget(self) -> None:
        self._links = [_Link() for _ in range(self.config.slices)]

    def watch(self) -> None:
        for index in range(self.config.slices):
            self.wires.ports[f"up{index}"].listeners.append(partial(self._went_up, index))
            self.wires.ports[f"down{index}"].listeners.append(partial(self._came_down, index))

    def interrupted(self) -> None:
        answers = [link.answer for link in self._links if link.header]
        states = {
            "dead" if each == [MISMATCH] else "results come down" if each else "waiting for members"
            for each in answers
        }
        self.sample(reset_while=states)

    def _went_up(self, index: int, flit: Fields) -> None:
        link = self._links[index]
        if link.header is None:
            link.header = Header.from_flit(flit["data"])
            return
        if not link.payload:
            self.sample(payload="after the status" if link.answer else "before the status")
        link.payload.append(flit["data"])

    def _came_down(self, index: int, flit: Fields) -> None:
        link = self._links[index]
        if (header := link.header) is None:
            return
        link.answer.append(flit["data"])
        if link.answer[0] == MISMATCH:
            self._mismatched(index, header)
            return
        payloads = member_count(self.config, header.scope) if header.operation == Collective.ALLGATHER else 1
        if len(link.answer) == 1 + payloads * header.payload_flits(self.config):
            self._finished(index, header)
            self._links[index] = _Link()

    def _mismatched(self, index: int, header: Header) -> None:
        size = self.config.slices_per_group
        others = [(at // size, link.header) for at, link in enumerate(self._links) if link.header]
        rivals = {other for group, other in others if group == index // size and other != header}
        stage = "group" if rivals else "root"
        for other in rivals or {other for _, other in others if other != header}:
            differing = [
                each.name
                for each in fields(Header)
                if getattr(other, each.name) != getattr(header, each.name)
            ]
            if len(differing) == 1:
                self.sample(stage=stage, differs=differing)
            if other.operation == Collective.HALT:
                self.sample(halt="meets a collective")

    def _finished(self, index: int, header: Header) -> None:
        config, link = self.config, self._links[index]
        flits = header.payload_flits(config)
        results = floats.kinds(unpack(config, header, link.answer[1 : 1 + flits])) if flits else set()
        self.sample(**headers.bins(config, header), result=results)
        if flits and header.operation == Collective.BROADCAST and header.scope != Scope.GROUP:
            self.sample(root=header.k)
        size = config.slices_per_group
        if header.scope == Scope.GROUP:
            others = [each.header for at, each in enumerate(self._links) if at // size != index // size]
            for other in {other for other in others if other and other != header}:
                local = other.scope == Scope.GROUP
                self.sample(
                    groups="run unlike collectives at once"
                    if local
                    else "one runs while one waits at the root"
                )
        # Ranks 0 and 1 meet first in the tree (NET-3). Whichever ends first still sees the other's payload.
        pair = [
            each.payload for each in self._links[:2] if each.header == header and len(each.payload) == flits
        ]
        if index < 2 and flits and len(pair) == 2 and member_count(config, header.scope) > 1:
            a, b = (unpack(config, header, payload) for payload in pair)
            if header.operation == Collective.ALLREDUCE_SUM:
                self.sample(sum=floats.sums(floats.reals(a), floats.reals(b)))
            elif header.operation == Collective.ALLREDUCE_MAX:
                self.sample(order=floats.orders(a, b))
