"""What a C compiler needs to build for the chip: a header, start-up code and a linker script."""

from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from tepin_spec import isa
from tepin_spec.config import LINE_BYTES

SDK_FILES = ("tepin.h", "start.c", "tepin.ld")
EXIT_STATUS = "tepin_exit_status"
"""The symbol at which the start-up code leaves what `main` returned."""

_REGISTERS = (isa.RS1, isa.RS2)


@dataclass(frozen=True)
class _Macro:
    """`word` is the instruction with every register zero, as a C expression of the constant operands."""

    name: str
    parameters: tuple[str, ...]
    limits: dict[str, int]
    word: str
    registers: tuple[str, ...]


def sdk_files() -> dict[str, str]:
    """Text by file name. The header has a macro for each instruction that RISC-V does not define."""
    templates = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    values = {
        "macros": [_macro(each) for each in isa.INSTRUCTIONS.values() if each not in isa.SCALAR_INSTRUCTIONS],
        "enums": {"slot": isa.Slot, "format": isa.Format, "scope": isa.Scope},
        "csrs": {csr.name.lower(): isa.IMM_I.extract(isa.CSR.place(csr)) for csr in isa.Csr},
        "line_bytes": LINE_BYTES,
        "exit_status": EXIT_STATUS,
    }
    return {name: templates.get_template(f"{name}.j2").render(values) for name in SDK_FILES}


def _macro(instruction: isa.Instruction) -> _Macro:
    limits, terms = {}, [f"0x{instruction.match:08x}u"]
    for operand in (each for each in instruction.operands if each not in _REGISTERS):
        if operand == isa.RD or operand.signed or len(operand.pieces) > 1:
            raise NotImplementedError(f"the C header has no form for {operand.name} of {instruction.name}")
        ((at, width, _),) = operand.pieces
        limits[operand.name] = int(operand.count or 1 << width)
        terms.append(f"(unsigned)({operand.name}) << {at}")
    return _Macro(
        name=instruction.name.replace(".", "_"),
        parameters=tuple(operand.name for operand in instruction.operands),
        limits=limits,
        word=" | ".join(terms),
        registers=tuple(each.name for each in _REGISTERS if each in instruction.operands),
    )
