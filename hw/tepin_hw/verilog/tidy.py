"""Splits Yosys's output into modules with plain names, and rewrites registers in their usual form."""

import re
from collections import Counter

_MODULE = re.compile(r"^module (\S+?) ?\(.*?^endmodule\n", re.MULTILINE | re.DOTALL)
# Yosys wakes each `always @*` at time zero through an initialised register. Nothing here needs it.
_WAKE_UP = re.compile(r"^ *(reg|if \()\s*\\\$auto\$verilog_backend.*\n", re.MULTILINE)

_NAME = r"(?:\\\S+ |[A-Za-z_][\w$]*)"
_FLIP_FLOP = re.compile(rf"^  always @\(posedge clk\)\n    ({_NAME}) <= (_\d+_);\n", re.MULTILINE)
_PROCESS = re.compile(r"^  always @\* begin\n(    (_\d+_) = .*\n(?:    .*\n)*)  end\n", re.MULTILINE)
_TEMPORARY = re.compile(r"^  reg (?:\[\d+:0\] )?(_\d+_);\n", re.MULTILINE)
_ALIAS = re.compile(r"^  (?:wire (?:\[\d+:0\] )?|assign )(\\\S*\$\S*) (?:;| = .*;)\n", re.MULTILINE)
_ZERO_WIDTH = re.compile(r"^  (wire|reg) \[-1:0\] .*\n", re.MULTILINE)


def split_modules(verilog: str) -> dict[str, str]:
    """Each module's text by its name. Amaranth's `parent.child` becomes `parent_child`."""
    verilog = _ZERO_WIDTH.sub("", _WAKE_UP.sub("", verilog))
    # Yosys writes the AND of no bits, which is 1, as the AND of one zero.
    verilog = verilog.replace("= & 1'h0;", "= 1'h1;")
    nested = {match[1] for match in _MODULE.finditer(verilog) if match[1].startswith("\\")}
    for name in nested:
        plain = re.sub(r"\W+", "_", name[1:])
        verilog = verilog.replace(f"module {name} (", f"module {plain}(").replace(f"{name} ", plain)
    return {match[1]: _drop_aliases(_fold_registers(match[0])) for match in _MODULE.finditer(verilog)}


def _fold_registers(module: str) -> str:
    """Turns `next = q; if (enable) next = d;` and `q <= next;` into `if (enable) q <= d;`.

    A simulator then spends nothing on a register that holds, nor on the logic that only feeds it.
    """
    register_of = {match[2]: match[1] for match in _FLIP_FLOP.finditer(module)}
    uses = Counter(re.findall(r"\b_\d+_\b", module))
    folded = set()

    def fold(process: re.Match[str]) -> str:
        body, temporary = process[1], process[2]
        if temporary not in register_of:
            return process[0]
        register = register_of[temporary]
        clocked, writes = re.subn(
            rf"^( +){temporary}(\[[\d:]+\])? = ",
            lambda write: f"{write[1]}{register}{write[2] or ''} <= ",
            body,
            flags=re.MULTILINE,
        )
        # Its declaration and the flip-flop are the only other mentions, unless something else reads it.
        if uses[temporary] != writes + 2 or " = " in clocked:
            return process[0]
        folded.add(temporary)
        changes = clocked.removeprefix(f"    {register} <= {register};\n")
        return f"  always @(posedge clk) begin\n{changes or clocked}  end\n"

    module = _PROCESS.sub(fold, module)
    module = _FLIP_FLOP.sub(lambda match: "" if match[2] in folded else match[0], module)
    return _TEMPORARY.sub(lambda match: "" if match[1] in folded else match[0], module)


def _drop_aliases(module: str) -> str:
    """Removes the wires that Amaranth had to number, such as `valid$7`, if nothing reads them."""
    uses = Counter(re.findall(r"\\\S+", module))
    own_lines = Counter(match[1] for match in _ALIAS.finditer(module))
    return _ALIAS.sub(lambda match: "" if uses[match[1]] == own_lines[match[1]] else match[0], module)
