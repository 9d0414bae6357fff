"""The in-order scalar pipeline: fetch, decode and register read, execute (spec/isa.md)."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tepin_spec import isa
from tepin_spec.config import ChipConfig
from tepin_spec.machine import Cause
from tepin_spec.ports import channels

from ..interfaces import members
from .alu import Alu
from .csr import CsrFile
from .decode import CONTROL, Kind, decode_into, field
from .execution import CAUSE_BITS, EXECUTION
from .fetch import INSTRUCTIONS
from .multiply_divide import ScalarDivider, ScalarMultiplier
from .register_file import RegisterFile

_ARGUMENT_REGISTER = 10
_OUTER_BLOCKS = {
    "load": Kind.LOAD,
    "store": Kind.STORE,
    "wait": Kind.WAIT,
    "tile_setup": Kind.TILE_SETUP,
    "tile": Kind.TILE,
    "prefetch": Kind.PREFETCH,
    "halt": Kind.HALT,
}


class Pipeline(wiring.Component):
    """Runs an instruction a cycle while `enable` is high, and loses one cycle to a taken branch.

    An instruction stays in the execute stage until it is done, and nothing before that stage has an effect.
    So `pc` is always the next instruction to finish. If that one faults, `fault` gives the cause and nothing
    more executes. Instructions that reach past the scalar registers leave on the `EXECUTION` members.
    """

    def __init__(self, config: ChipConfig) -> None:
        self._config = config
        table = channels("core", config)
        super().__init__(
            {
                **members(table["slice"], table["system"], table["start"]),
                **{name: Out(EXECUTION) for name in _OUTER_BLOCKS},
                "instructions": In(INSTRUCTIONS),
                "enable": In(1),
                "pc": Out(32),
                "retired": Out(1),
                "fault": Out(CAUSE_BITS),
            }
        )
        self._occupied = Signal(name="occupied")
        self._word = Signal(32, name="word", reset_less=True)
        self._control = Signal(CONTROL, name="control")
        self._immediate = Signal(32, name="immediate", reset_less=True)
        self._fetch_cause = Signal(CAUSE_BITS, name="fetch_cause")
        self._executing = Signal(name="executing")
        self._done = Signal(name="done")
        self._cause = Signal(CAUSE_BITS, name="cause")
        self._result = Signal(32, name="result")
        self._taken = Signal(name="taken")
        self._target = Signal(32, name="target")

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.registers = registers = RegisterFile()
        self._decode(m, registers)
        self._execute(m, registers)
        self._retire(m, registers)
        return m

    def _decode(self, m: Module, registers: RegisterFile) -> None:
        fetched = self.instructions
        m.d.comb += [
            fetched.ready.eq(self.enable & ~self._occupied | self.retired),
            registers.read.eq(fetched.valid & fetched.ready),
            registers.rs1_index.eq(field(fetched.word, isa.RS1)),
            registers.rs2_index.eq(field(fetched.word, isa.RS2)),
        ]
        with m.If(fetched.jump):
            m.d.sync += self._occupied.eq(0)
        with m.Elif(fetched.ready):
            m.d.sync += self._occupied.eq(fetched.valid)
        with m.If(registers.read):
            m.d.sync += [self._word.eq(fetched.word), self._fetch_cause.eq(fetched.cause)]
            with m.If(fetched.cause.any()):
                m.d.sync += self._control.as_value().eq(0)
            with m.Else():
                decode_into(m, fetched.word, self._control, self._immediate)

    def _execute(self, m: Module, registers: RegisterFile) -> None:
        control, immediate = self._control, self._immediate
        m.submodules.alu = alu = Alu()
        m.d.comb += [
            self._executing.eq(self._occupied & self.enable & (self.fault == Cause.NONE)),
            alu.word.eq(self._word),
            alu.alternate.eq(control.alternate),
            alu.left.eq(registers.rs1),
            alu.right.eq(Mux(control.reads_rs2, registers.rs2, immediate)),
        ]
        address_sum = Signal(32)
        m.d.comb += [
            address_sum.eq(Mux(control.kind == Kind.JALR, registers.rs1, self.pc) + immediate),
            self._target.eq(address_sum[1:] << 1),
        ]
        blocks = self._blocks(m, registers)
        results = {Kind.FENCE: 0, Kind.ARITHMETIC: alu.result, Kind.LUI: immediate, Kind.AUIPC: address_sum}
        with m.Switch(control.kind):
            for kind, result in results.items():
                with m.Case(kind):
                    m.d.comb += [self._done.eq(1), self._result.eq(result)]
            with m.Case(Kind.JAL, Kind.JALR, Kind.BRANCH):
                m.d.comb += [
                    self._taken.eq((control.kind != Kind.BRANCH) | alu.condition),
                    self._result.eq(self.pc + 4),
                ]
                with m.If(self._taken & self._target[1]):  # ISA-7
                    m.d.comb += self._cause.eq(Cause.MISALIGNED)
                with m.Else():
                    m.d.comb += self._done.eq(1)
            for kind, block in blocks.items():
                with m.Case(kind):
                    m.d.comb += [
                        self._done.eq(block.done),
                        self._result.eq(block.result),
                        self._cause.eq(block.cause),
                    ]
            with m.Case(Kind.BREAKPOINT):
                m.d.comb += self._cause.eq(Cause.BREAKPOINT)
            with m.Default():
                unfetched = self._fetch_cause.any()
                m.d.comb += self._cause.eq(Mux(unfetched, self._fetch_cause, Cause.ILLEGAL_INSTRUCTION))

    def _blocks(self, m: Module, registers: RegisterFile) -> dict[Kind, Any]:
        """Offers the instruction to the block for its kind."""
        m.submodules.multiplier = multiplier = ScalarMultiplier()
        m.submodules.divider = divider = ScalarDivider()
        m.submodules.csrs = csrs = CsrFile(self._config)
        m.d.comb += csrs.clear.eq(self.start.valid)
        wiring.connect(m, wiring.flipped(self.slice), csrs.slice)
        wiring.connect(m, wiring.flipped(self.system), csrs.system)
        blocks = {Kind.MULTIPLY: multiplier.execute, Kind.DIVIDE: divider.execute, Kind.CSR: csrs.execute}
        blocks |= {kind: getattr(self, name) for name, kind in _OUTER_BLOCKS.items()}
        for kind, block in blocks.items():
            m.d.comb += [
                block.valid.eq(self._executing & (self._control.kind == kind)),
                block.word.eq(self._word),
                block.rs1.eq(registers.rs1),
                block.rs2.eq(registers.rs2),
                block.immediate.eq(self._immediate),
            ]
        return blocks

    def _retire(self, m: Module, registers: RegisterFile) -> None:
        start = self.start
        m.d.comb += [
            self.retired.eq(self._executing & self._done),
            self.instructions.jump.eq(start.valid | self.retired & self._taken),
            self.instructions.target.eq(Mux(start.valid, start.p.entry, self._target)),
            registers.clear.eq(start.valid),
            registers.write.eq(start.valid | self.retired & self._control.writes_rd),
            registers.write_index.eq(Mux(start.valid, _ARGUMENT_REGISTER, field(self._word, isa.RD))),
            registers.write_data.eq(Mux(start.valid, start.p.argument, self._result)),
        ]
        with m.If(self.instructions.jump):
            m.d.sync += self.pc.eq(self.instructions.target)
        with m.Elif(self.retired & ~self.halt.valid):  # A halted slice shows the PC of its `ecall`.
            m.d.sync += self.pc.eq(self.pc + 4)
        with m.If(self._executing):
            m.d.sync += self.fault.eq(self._cause)
