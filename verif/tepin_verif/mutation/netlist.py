"""An IP with its mutants, flattened to gates by Yosys."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tepin_spec.ports import IPS

from ..build.cache import cached, digest
from ..build.hierarchy import block_module, modules_of, reachable
from ..formal.session import Session
from ..progress import silent

SELECT_MODULE = "tepin_mutant_select"
_KEPT_WORDS = 8
_FLATTEN_SECONDS = 1800


@dataclass(frozen=True)
class Netlist:
    """Literals as in AIGER. Ports go by name, with the lowest bit first.

    The select input, each deep memory and each IP inside this one are cut out. Their pins are ports named
    `instance.pin`.
    """

    inputs: dict[str, list[int]]
    outputs: dict[str, list[int]]
    following: dict[int, int]
    """Each register's next value."""
    words: dict[int, str]
    """The signal to which each register belongs, under a name that no port has."""
    gates: dict[int, tuple[int, int]]
    """By node, in an order in which they can be evaluated."""


def netlist_of(verilog: Mapping[str, str], ip: str) -> Netlist:
    modules, top = modules_of(verilog), f"tepin_{ip}"
    inner = {module for other in IPS if (module := block_module(modules, other))} - {top}
    cut = sorted({SELECT_MODULE, *inner})
    own = sorted(reachable(modules, [top], without=cut))
    script = [
        "read_verilog -lib cut.v",
        "read_verilog own.v",
        f"hierarchy -top {top}",
        *("proc -norom", "opt_clean", "wreduce -keepdc", "memory_collect"),
        f"memory_map t:$mem_v2 r:SIZE<={_KEPT_WORDS} %i",
        "setundef -undriven -zero",
        *("flatten -noscopeinfo", "opt_expr -keepdc", "opt_clean"),
        "expose -evert t:$mem_v2 " + " ".join(f"t:{module}" for module in cut),
        # The proofs take one step for each edge of one clock.
        "select -assert-none t:$dff w:clk %a %co:+$dff[CLK] %d",
        *("aigmap", "techmap", "aigmap", "setundef -undriven -zero", "opt_clean"),
        "write_aiger -ascii -symbols gates.aag",
    ]
    files = {
        name: "".join(modules[each] for each in names) for name, names in (("cut.v", cut), ("own.v", own))
    }

    def flatten(scratch: Path) -> Path:
        for name, text in files.items():
            (scratch / name).write_text(text)
        Session(scratch, _FLATTEN_SECONDS).yosys(*script)
        return scratch / "gates.aag"

    return _read(cached("gates", f"{ip}-{digest(files, script)}", flatten, silent).read_text())


def _read(aiger: str) -> Netlist:
    lines = iter(aiger.splitlines())
    counts = [int(count) for count in next(lines).split()[2:6]]
    inputs, latches, outputs, gates = ([next(lines).split() for _ in range(count)] for count in counts)
    literals = {"i": inputs, "l": latches, "o": outputs}
    bits: dict[str, dict[str, dict[int, int]]] = {kind: defaultdict(dict) for kind in literals}
    words = {}
    for line in lines:
        if line == "c":
            break
        symbol, *names = line.split()
        literal = int(literals[symbol[0]][int(symbol[1:])][0])
        for name, bit in map(_split, names):
            bits[symbol[0]][name][bit] = literal
            if symbol[0] == "l":
                words[literal] = name
    ports = {
        kind: {name: [found[bit] for bit in range(len(found))] for name, found in bits[kind].items()}
        for kind in "io"
    }
    following = {int(latch[0]): int(latch[1]) for latch in latches}
    return Netlist(
        ports["i"],
        ports["o"],
        following,
        {latch: f"register {words.get(latch, latch)}" for latch in following},
        {int(output) >> 1: (int(left), int(right)) for output, left, right in gates},
    )


def _split(symbol: str) -> tuple[str, int]:
    name, bracket, bit = symbol.rpartition("[")
    return (name, int(bit[:-1])) if bracket and symbol.endswith("]") else (symbol, 0)
