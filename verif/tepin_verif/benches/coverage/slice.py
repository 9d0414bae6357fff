"""The slice's coverage: what a program does through the real L1, units and endpoint."""

from tepin_refmodel.collective import split_op
from tepin_spec.config import ChipConfig
from tepin_spec.isa import Collective, Scope

from ..kit.link import Flit
from ..stimulus.operations import COLLECTIVES
from . import Model, Point
from .programs import HBM_RESPONSES, ControlCollector, HbmWatch, control_model


def model(config: ChipConfig) -> Model:
    headers = [_header(op, scope) for op in COLLECTIVES for scope in Scope]
    return (
        *control_model(config),
        *HBM_RESPONSES,
        Point("header", (*headers, _header(Collective.HALT, Scope.CHIP))),
    )


def _header(op: int, scope: int) -> str:
    return f"{Collective(op).name}/{Scope(scope).name}"


class Collector(ControlCollector):
    def watch(self) -> None:
        super().watch()
        HbmWatch(self.wires, self.sample)

    def write(self, seen: object) -> None:
        super().write(seen)
        if isinstance(seen, Flit) and seen.place == 0:
            scope, op = split_op(seen.seen & 0x7F)
            self.sample(header=_header(op, scope))
