"""Checks a tensor, vector, collective or remote instruction and puts it in the window (TILE-5)."""

from dataclasses import dataclass

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import ChipConfig
from tepin_spec.isa import SCOPE_SHIFT, Collective, RemoteOp, Scope, Unit
from tepin_spec.machine import Cause
from tepin_spec.ports import channels

from ..interfaces import members
from .command import COMMAND, ENTRY
from .decode import funct3, funct7
from .execution import CAUSE_BITS, EXECUTION
from .footprint import FOOTPRINT, Region
from .tile_rules import (
    DIMENSION_BITS,
    Rules,
    collective_rules,
    in_peer,
    remote_rules,
    tensor_rules,
    too_large,
    vector_rules,
)
from .tile_state import TILE_STATE

_HALT = Scope.CHIP << SCOPE_SHIFT | Collective.HALT
_RUN_BITS = DIMENSION_BITS + 8 + 2  # An all-gather's row holds 4-byte elements from up to 256 ranks.


@dataclass(frozen=True)
class _Extent:
    """One region's registers, on the way to its end."""

    used: Signal
    stride: Signal
    last_row: Signal
    size: Signal
    end: Signal
    first_run_end: Signal
    second_run_start: Signal

    @classmethod
    def create(cls, region: Region) -> "_Extent":
        widths = {"used": 1, "stride": 32, "last_row": DIMENSION_BITS, "size": _RUN_BITS, "end": 49}
        widths |= {"first_run_end": 33, "second_run_start": 33}
        prefix = region.name.lower()
        return cls(**{k: Signal(width, name=f"{prefix}_{k}", reset_less=True) for k, width in widths.items()})


class TileDispatch(wiring.Component):
    """Takes four cycles: operand checks, region ends, the address check with the hazard `probe`, and entry.

    The instruction stays in the pipeline meanwhile, so its operands and the tile state need no copy.
    While `join` is high, `entry` offers the collective that halts the slice instead (NET-5).
    """

    def __init__(self, config: ChipConfig) -> None:
        self._config = config
        table = channels("core", config)
        super().__init__(
            {
                **members(table["slice"], table["system"]),
                "execute": In(EXECUTION),
                "state": In(TILE_STATE),
                "join": In(1),
                "footprint": Out(FOOTPRINT),
                "probe": Out(1),
                "entry": Out(ENTRY),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op = self.execute
        extents = [_Extent.create(region) for region in Region]
        cause = Signal(CAUSE_BITS)
        has_work = Signal(reset_less=True)
        is_empty = Signal()
        m.d.comb += [op.cause.eq(cause), is_empty.eq((op.rs1 == 0) | (op.rs2 == 0))]
        is_remote = funct3(op.word) == Unit.REMOTE
        elsewhere = in_peer(funct7(op.word))
        for region, extent in zip(Region, extents, strict=True):
            local_end = (
                Mux(is_remote & elsewhere[region], 0, extent.end) if region in elsewhere else extent.end
            )
            m.d.comb += [
                self.footprint.ends[region].eq(local_end),
                self.footprint.strides[region].eq(extent.stride),
                self.footprint.first_run_ends[region].eq(extent.first_run_end),
                self.footprint.second_run_starts[region].eq(extent.second_run_start),
            ]

        with m.FSM():
            with m.State("OPERANDS"), m.If(op.valid):
                # PORT-7: only the endpoint and the remote unit get empty commands.
                m.d.sync += has_work.eq(~is_empty | funct3(op.word).matches(Unit.COLLECTIVE, Unit.REMOTE))
                self._apply_rules(m, extents, cause, is_empty)
                m.next = "ENDS"
            with m.State("ENDS"):
                for extent, start in zip(extents, self.footprint.starts, strict=True):
                    end = extent.last_row * extent.stride + start + extent.size
                    m.d.sync += [
                        extent.end.eq(Mux(extent.used, end, 0)),
                        extent.first_run_end.eq(start + extent.size),
                        extent.second_run_start.eq(start + extent.stride),
                    ]
                m.next = "ADDRESSES"
            with m.State("ADDRESSES"), m.If(op.valid):
                m.d.comb += self.probe.eq(1)
                with m.If(Cat(extent.end > self._config.hbm_bytes for extent in extents).any()):
                    m.d.sync += cause.eq(Cause.BAD_ADDRESS)
                m.next = "ENTER"
            with m.State("ENTER"), m.If(op.valid & (cause == Cause.NONE)):
                m.d.comb += [self.entry.valid.eq(has_work), op.done.eq(~has_work | self.entry.ready)]
                with m.If(op.done):
                    m.next = "OPERANDS"
        self._command(m)
        return m

    def _rules(self) -> dict[Unit, Rules]:
        op = self.execute
        given = self._config, self.state, funct7(op.word), op.rs1[:DIMENSION_BITS], op.rs2[:DIMENSION_BITS]
        return {
            Unit.TENSOR: tensor_rules(*given),
            Unit.VECTOR: vector_rules(*given),
            Unit.COLLECTIVE: collective_rules(*given, system=self.system),
            Unit.REMOTE: remote_rules(*given, system=self.system, own_slice=self.slice.index),
        }

    def _apply_rules(self, m: Module, extents: list[_Extent], cause: Signal, is_empty: Signal) -> None:
        """TILE-5's first two checks, and each region's shape."""
        op = self.execute
        m.d.sync += [extent.used.eq(0) for extent in extents]
        with m.Switch(funct3(op.word)):
            for unit, rules in self._rules().items():
                with m.Case(unit):
                    with m.If(rules.bad_operand | too_large(op.rs1 | op.rs2)):
                        m.d.sync += cause.eq(Cause.BAD_OPERAND)
                    with m.Elif(rules.misaligned):
                        m.d.sync += cause.eq(Cause.MISALIGNED)
                    m.d.sync += self.footprint.writes_scales.eq(rules.writes_scales)
                    for region, runs in rules.regions.items():
                        used = runs.used if runs.is_flag else runs.used & runs.rows.any() & ~is_empty
                        m.d.sync += [
                            self.footprint.starts[region].eq(runs.address),
                            extents[region].used.eq(used),
                            extents[region].stride.eq(runs.stride),
                            extents[region].last_row.eq(runs.rows - 1),
                            extents[region].size.eq(runs.size),
                        ]

    def _command(self, m: Module) -> None:
        op = self.execute
        values = {"op": Mux(self.join, _HALT, funct7(op.word)), "m": op.rs1, "n": op.rs2}
        values |= {"_".join(path): value for path, _, value in TILE_STATE.flatten(self.state)}
        m.d.comb += [self.entry.command[name].eq(values[name]) for name in COMMAND.members]
        m.d.comb += self.entry.unit.eq(Mux(self.join, Unit.COLLECTIVE, funct3(op.word)))
        # GEN-5. An `ecall` has zeros in both fields, so it is neither.
        unit, operation = funct3(op.word), funct7(op.word)
        is_barrier = (unit == Unit.COLLECTIVE) & (operation[:SCOPE_SHIFT] == Collective.BARRIER)
        m.d.comb += [
            self.entry.acquires.eq(is_barrier),
            self.entry.releases.eq(is_barrier | (unit == Unit.REMOTE) & (operation == RemoteOp.PUT_FLAG)),
        ]
        with m.If(self.join):
            m.d.comb += self.entry.valid.eq(1)
