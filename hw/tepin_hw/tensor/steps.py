"""Cuts commands into steps."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.isa import Format
from tepin_spec.ports import COMMAND_FIELDS

from ..interfaces import layout
from ..lib.queues import fires
from .work import LINE_BF16, MAX_DEPTH, Mode, at_most, by_mode, operation_layout, step_layout

SOURCES = ("a", "b", "a_scale", "b_scale")
_DECODED = ("op", "a_format", "b_format")
SOURCE = wiring.Signature({"address": Out(32), "stride": Out(32), "stream": Out(1)})


class StepWalker(wiring.Component):
    """Offers each step of a command in turn, with where its operands and their scales start.

    It walks down a column of tiles before moving right, so B, usually the weights, is reused at once.
    """

    def __init__(self, config: ChipConfig) -> None:
        self._config = config
        super().__init__(
            {
                "command": In(stream.Signature(layout(COMMAND_FIELDS["tensor"]))),
                "step": Out(stream.Signature(step_layout(config))),
                **{name: Out(SOURCE) for name in SOURCES},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        tile_rows, tile_columns = self._config.tile_rows, self._config.tile_columns
        offered = self.command.p
        command = {
            name: Signal(width, reset_less=True, name=name)
            for name, width in COMMAND_FIELDS["tensor"]
            if name not in _DECODED
        }
        operation = Signal(operation_layout(self._config), reset_less=True)
        rows_left = Signal(16, reset_less=True)
        depth_left = Signal(16, reset_less=True)
        first = Signal(reset_less=True)
        # The command's own fields move along with the column of tiles. These move within it.
        tile = {name: Signal(32, reset_less=True, name=f"tile_{name}") for name in ("d", "a", "a_scale")}
        cursor = {name: Signal(32, reset_less=True, name=f"step_{name}") for name in SOURCES}

        full_depth = Signal(range(MAX_DEPTH + 1))
        last = Signal()
        bottom = Signal()
        rightmost = Signal()
        step = self.step.p
        m.d.comb += [
            full_depth.eq(
                by_mode(operation.mode, bf16=LINE_BF16, fp8=LINE_BYTES, mixed=MAX_DEPTH, fp4=MAX_DEPTH)
            ),
            last.eq(depth_left <= full_depth),
            bottom.eq(rows_left <= tile_rows),
            rightmost.eq(command["n"] <= tile_columns),
            self.command.ready.eq(~self.step.valid),
            step.d_address.eq(tile["d"]),
            step.d_stride.eq(command["d_stride"]),
            step.depth.eq(Mux(last, depth_left, full_depth)),
            step.rows.eq(at_most(rows_left, tile_rows)),
            step.columns.eq(at_most(command["n"], tile_columns)),
            step.operation.eq(operation),
            step.first.eq(first),
            step.last.eq(last),
            step.final.eq(last & bottom & rightmost),
        ]
        for name in SOURCES:
            source = getattr(self, name)
            m.d.comb += [
                source.address.eq(cursor[name]),
                source.stride.eq(command[f"{name}_stride"]),
                source.stream.eq(command[f"{name[0]}_stream"]),
            ]

        def start_tile(depth: Value, **addresses: Value) -> None:
            m.d.sync += [first.eq(1), depth_left.eq(depth)]
            m.d.sync += [register.eq(addresses[name]) for name, register in (*tile.items(), *cursor.items())]

        def stride(name: str, doublings: int) -> Value:
            return command[f"{name}_stride"].shift_left(doublings)

        starts = {name: command[f"{name}_address"] for name in ("d", *SOURCES)}
        with m.If(fires(self.command)):
            m.d.sync += [self.step.valid.eq(1), rows_left.eq(offered.m)]
            m.d.sync += [register.eq(offered[name]) for name, register in command.items()]
            self._decode(m, offered, operation)
            start_tile(offered.k, **{name: offered[f"{name}_address"] for name in starts})
        with m.Elif(fires(self.step)):
            with m.If(~last):
                m.d.sync += [first.eq(0), depth_left.eq(depth_left - full_depth)]
                two_blocks = operation.mode == Mode.FP8
                advances = {
                    "a": Mux(operation.mode == Mode.MIXED, MAX_DEPTH, LINE_BYTES),
                    "b": Mux(operation.nn, stride("b", exact_log2(LINE_BF16)), LINE_BYTES),
                    "a_scale": Mux(two_blocks, stride("a_scale", 1), stride("a_scale", 2)),
                    "b_scale": Mux(two_blocks, stride("b_scale", 1), stride("b_scale", 2)),
                }
                m.d.sync += [cursor[name].eq(cursor[name] + advances[name]) for name in SOURCES]
            with m.Elif(~bottom):
                below = {name: tile[name] + stride(name, exact_log2(tile_rows)) for name in ("d", "a")}
                below["a_scale"] = tile["a_scale"] + tile_rows
                m.d.sync += rows_left.eq(rows_left - tile_rows)
                start_tile(command["k"], **starts | below)
            with m.Elif(~rightmost):
                b_advance = Mux(operation.nn, 2 * tile_columns, stride("b", exact_log2(tile_columns)))
                beside = {
                    "d": starts["d"] + 4 * tile_columns,
                    "b": starts["b"] + b_advance,
                    "b_scale": starts["b_scale"] + tile_columns,
                }
                m.d.sync += [rows_left.eq(command["m"]), command["n"].eq(command["n"] - tile_columns)]
                m.d.sync += [starts[name].eq(address) for name, address in beside.items()]
                start_tile(command["k"], **starts | beside)
            with m.Else():
                m.d.sync += self.step.valid.eq(0)
        return m

    def _decode(self, m: Module, command: data.View, operation: data.View) -> None:
        """The core has refused every other pair of formats (TU-2)."""
        with m.If(command.a_format == Format.BF16):
            m.d.sync += operation.mode.eq(Mode.BF16)
        with m.Elif(command.a_format == Format.E2M1):
            m.d.sync += operation.mode.eq(Mode.FP4)
        with m.Elif(command.b_format == Format.E2M1):
            m.d.sync += operation.mode.eq(Mode.MIXED)
        with m.Else():
            m.d.sync += operation.mode.eq(Mode.FP8)
        m.d.sync += [operation.accumulate.eq(command.op[0]), operation.nn.eq(command.op[1])]
        if self._config.e5m2:
            m.d.sync += [
                operation.a_e5m2.eq(command.a_format == Format.E5M2),
                operation.b_e5m2.eq(command.b_format == Format.E5M2),
            ]
