"""The control and status registers (ISA-5)."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from tepin_spec import isa
from tepin_spec.config import ChipConfig
from tepin_spec.isa import Csr
from tepin_spec.machine import Cause
from tepin_spec.ports import channels

from ..interfaces import members
from .decode import field, is_one_of
from .execution import EXECUTION


class CsrFile(wiring.Component):
    """Executes a Zicsr instruction in one cycle. `clear` zeroes `mscratch` (ISA-2)."""

    def __init__(self, config: ChipConfig) -> None:
        self._config = config
        table = channels("core", config)
        super().__init__(
            members(table["slice"], table["system"]) | {"execute": In(EXECUTION), "clear": In(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op = self.execute
        mscratch = Signal(32, reset_less=True)
        number = field(op.word, isa.CSR)
        read_only = {
            Csr.MHARTID: self.slice.index,
            Csr.GROUPS: self._config.groups,
            Csr.GROUPSIZE: self._config.slices_per_group,
            Csr.CHIPID: self.system.chip,
            Csr.CHIPS: self.system.last + 1,
        }
        with m.Switch(number):
            for csr, value in {Csr.MSCRATCH: mscratch, **read_only}.items():
                with m.Case(csr):
                    m.d.comb += op.result.eq(value)

        replaces = is_one_of(op.word, "csrrw csrrwi")
        writes = replaces | field(op.word, isa.UIMM).any()
        with m.If((number == Csr.MSCRATCH) | number.matches(*read_only) & ~writes):
            m.d.comb += op.done.eq(1)
        with m.Else():
            m.d.comb += op.cause.eq(Cause.ILLEGAL_INSTRUCTION)

        source = Mux(is_one_of(op.word, "csrrw csrrs csrrc"), op.rs1, field(op.word, isa.UIMM))
        with m.If(self.clear):
            m.d.sync += mscratch.eq(0)
        with m.Elif(op.valid & (number == Csr.MSCRATCH)):
            modified = Mux(is_one_of(op.word, "csrrs csrrsi"), mscratch | source, mscratch & ~source)
            m.d.sync += mscratch.eq(Mux(replaces, source, modified))
        return m
