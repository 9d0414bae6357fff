"""The files of a design that do not come from Amaranth."""

from collections.abc import Iterable

from .library import Entry

WAIVERS = {
    "WIDTHEXPAND": "Yosys leaves Verilog to extend operands; Amaranth has already fixed every width.",
    "WIDTHTRUNC": "Amaranth truncates on assignment by design.",
    "CASEINCOMPLETE": "Every block assigns its default before its case statement.",
    "UNUSEDSIGNAL": "Named aliases remain for waveforms, and sums keep their unused carry bits.",
    "PROCASSINIT": "Yosys may declare a helper of a combinational block with a value.",
    "DECLFILENAME": "A flow may join the files into one.",
}


def verilator_configuration(entries: Iterable[Entry], prefix: str) -> str:
    """Lint waivers, and what lets Verilator compile a replicated module once."""
    lines = ["`verilator_config", ""]
    for rule, reason in WAIVERS.items():
        lines += [f"// {reason}", f'lint_off -rule {rule} -file "*{prefix}*.v"']
    for entry in entries:
        if entry.placements > 1 and not entry.inline:
            lines += ["", "// With its inputs kept as variables, every instance shares one copy of the code."]
            lines.append(f'no_inline -module "{entry.name}"')
            lines += [f'public_flat_rd -module "{entry.name}" -var "{pin}"' for pin in entry.inputs]
    return "\n".join(lines) + "\n"


def assertion_checker(name: str) -> str:
    """The module behind `require`. It is empty in synthesis.

    The message has no instance path, which would give every instance its own copy of the simulator's code.
    """
    return f"""\
module {name}(clk, rst, violated);
  parameter MESSAGE = "";
  input clk;
  input rst;
  input violated;
`ifdef FORMAL
  always @(posedge clk) if (!rst) assert (!violated);
`elsif SYNTHESIS
`else
  always @(posedge clk)
    if (!rst && violated) begin
      $display("assertion failed: %0s", MESSAGE);
      $stop;
    end
`endif
endmodule
"""
