"""Chooses the signals whose toggles a bench's build counts, and when it starts to count."""

import re
from collections.abc import Mapping

from tepin_spec.ports import IPS

from .hierarchy import block_module, modules_of, reachable

# Verilator leaves out names that start with an underscore, as Yosys's temporaries do.
TOGGLE_FLAGS = ("--coverage-toggle", "--coverage-max-width", str(2**16))

_MEMORY = r"reg (?:\[\d+:0\] )?\S+ +\[\d+:\d+\];"
_NUMBERED_ALIAS = r"(?:wire|reg) (?:signed )?(?:\[\d+:0\] )?\\\S*\$"
_FUNCTION = r"(?:function|  input) "
_NOT_COUNTED = re.compile(rf"  (?:{_MEMORY}|{_NUMBERED_ALIAS}|{_FUNCTION})")
_START = """\
module toggle_start(input clk, input rst);
  logic was_reset = 0, counting = 0;
  always @(posedge clk) begin
    if (rst) was_reset <= 1;
    if (was_reset && !rst && !counting) begin
      counting <= 1;
      $c("Verilated::threadContextp()->coveragep()->zero();");
    end
  end
endmodule

bind {top} toggle_start toggle_start(.clk(clk), .rst(rst));
"""


def toggle_files(files: Mapping[str, str], ip: str, top: str) -> dict[str, str]:
    """Files to add to a build. A block that has a bench of its own counts only in that bench."""
    modules = modules_of(files)
    others = {name for other in IPS if other != ip and (name := block_module(modules, other))}
    counted = reachable(modules, [top], without=others)
    lines = ["`verilator_config", 'coverage_off -file "toggle_start.sv"', 'coverage_off -file "*assertion.v"']
    lines += [f'coverage_off -file "own/{other}/*"' for other in IPS if other != ip]
    for name, text in modules.items():
        if name not in counted:
            lines.append(f'coverage_off -file "{name}.v"')
            continue
        for number, line in enumerate(text.splitlines(), 1):
            if _NOT_COUNTED.match(line):
                lines.append(f'coverage_off -file "{name}.v" -lines {number}')
    return {"toggles.vlt": "\n".join(lines) + "\n", "toggle_start.sv": _START.format(top=top)}
