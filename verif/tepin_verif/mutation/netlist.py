"""An IP with its mutants, as gates. Yosys lowers each module once, and its instances are joined here."""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

from tepin_spec.errors import ToolError
from tepin_spec.ports import IPS

from ..build.cache import cached, digest
from ..build.hierarchy import block_module, modules_of, reachable
from ..formal.session import Session
from ..progress import silent
from .graph import FALSE, Graph

SELECT_MODULE = "tepin_mutant_select"
_ASSERTION_MODULE = "tepin_assertion"
_KEPT_WORDS = 8
_LOWERING_SECONDS = 180
_DEEPEST_PATH = 100_000
# Yosys gives such a memory a port of its whole width for each part of a word, and takes minutes over them.
_MASKED_RAM = re.compile(r"tepin_ram_\d+x\d+_mask\d+")
_INSTANCE = re.compile(r"^  (\w+) +\\?(\S+) +\(", re.MULTILINE)


@dataclass(frozen=True)
class Netlist:
    """Literals as in AIGER. Ports go by name, with the lowest bit first.

    The select input, each deep or masked memory and each IP inside this one are cut out. Their pins are
    ports named `instance.pin`.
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
    """Only what can reach an output, or an input of something that was cut out."""
    modules, top = modules_of(verilog), f"tepin_{ip}"
    inner = {module for other in IPS if (module := block_module(modules, other))} - {top}
    cut = sorted({SELECT_MODULE, *inner, *filter(_MASKED_RAM.fullmatch, modules)})
    own = sorted(reachable(modules, [top], without=[*cut, _ASSERTION_MODULE]))
    instances = {
        module: {name: kind for kind, name in _INSTANCE.findall(modules[module]) if kind in own}
        for module in own
    }
    lowered = json.loads(_lower(modules, instances, cut, ip).read_text())
    design = {module: _Module(_read(lowered[module]), instances[module]) for module in own}
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(_DEEPEST_PATH)
    try:
        return _Flattening(design).of(top)
    finally:
        sys.setrecursionlimit(usual)


def _lower(
    modules: Mapping[str, str], instances: Mapping[str, Mapping[str, str]], cut: list[str], ip: str
) -> Path:
    """A file of each module's gates, in which the pins of its instances are ports."""
    kinds = {module: sorted(set(placed.values())) for module, placed in instances.items()}
    parents_first = [*TopologicalSorter(kinds).static_order()][::-1]
    script = [
        "read_verilog -lib cut.v",
        "read_verilog own.v",
        f"delete t:{_ASSERTION_MODULE}",
        *("proc -norom", "opt_clean", "wreduce -keepdc", "memory_collect"),
        f"memory_map t:$mem_v2 r:SIZE<={_KEPT_WORDS} %i",
        *("setundef -undriven -zero", "opt_expr -keepdc", "opt_clean"),
        *(
            "expose -evert " + " ".join(f"{module}/t:{kind}" for kind in ("$mem_v2", *kinds[module], *cut))
            for module in parents_first
        ),
        # The proofs take one step for each edge of one clock.
        "select -assert-none t:$dff w:clk %a %co:+$dff[CLK] %d",
        *("aigmap", "techmap", "aigmap", "setundef -undriven -zero"),
        # Yosys checks its whole design after each command, so each module is written from one of its own.
        "design -stash all",
        *(
            f"design -copy-from all {module}; write_aiger -ascii -symbols {module}.aag; design -reset"
            for module in kinds
        ),
    ]
    files = {
        name: "".join(modules[each] for each in names) for name, names in (("cut.v", cut), ("own.v", kinds))
    }

    def lower(scratch: Path) -> Path:
        for name, text in files.items():
            (scratch / name).write_text(text)
        Session(scratch, _LOWERING_SECONDS).yosys(*script)
        gates = {module: (scratch / f"{module}.aag").read_text() for module in kinds}
        (scratch / "gates").write_text(json.dumps(gates))
        return scratch / "gates"

    return cached("gates", f"{ip}-{digest(files, script)}", lower, silent)


class _Module:
    def __init__(self, netlist: Netlist, instances: Mapping[str, str]) -> None:
        self.netlist, self.instances = netlist, instances
        self.pins = {
            bit >> 1: (name, at) for name, bits in netlist.inputs.items() for at, bit in enumerate(bits)
        }


class _Flattening:
    """The gates of the whole, which grow from its outputs backwards."""

    def __init__(self, design: Mapping[str, _Module]) -> None:
        self.design, self.graph = design, Graph()
        self.inputs: dict[str, list[int]] = {}
        self.observed: list[tuple[str, _Instance, list[int]]] = []
        self.registers: list[tuple[int, _Instance, int]] = []

    def of(self, top: str) -> Netlist:
        _Instance(self, top, "", None)
        outputs = {name: list(map(instance.value, bits)) for name, instance, bits in self.observed}
        following, words = {}, {}
        for variable, instance, latch in self.registers:  # the list grows meanwhile
            own = instance.module.netlist
            if [instance.value(*own.inputs["clk"])] != self.inputs["clk"]:
                raise ToolError(f"{instance.path}clk is not the IP's clock")
            following[variable] = instance.value(own.following[latch])
            words[variable] = f"register {instance.path}{own.words[latch]}"
        return Netlist(self.inputs, outputs, following, words, self.graph.gates())


class _Instance:
    """`path` names it from the top, and ends in a dot."""

    def __init__(self, whole: _Flattening, kind: str, name: str, parent: "_Instance | None") -> None:
        self._whole, self._name, self._parent = whole, name, parent
        self.module = whole.design[kind]
        self.path: str = f"{parent.path}{name}." if parent else ""
        self._asked: set[tuple[str, int]] = set()
        self._values, self._gates = {0: FALSE}, self.module.netlist.gates
        self._children: dict[str, _Instance] = {
            name: _Instance(whole, kind, name, self) for name, kind in self.module.instances.items()
        }
        for port, bits in self.module.netlist.inputs.items():
            if self._is_outside(port):
                whole.inputs[self.path + port] = variables = [whole.graph.variable() for _ in bits]
                self._values.update(zip((bit >> 1 for bit in bits), variables, strict=True))
        for port, bits in self.module.netlist.outputs.items():
            if self._is_outside(port):
                whole.observed.append((self.path + port, self, bits))

    def _is_outside(self, port: str) -> bool:
        owner = port.rpartition(".")[0]
        return owner not in self._children if owner else self._parent is None

    def value(self, literal: int) -> int:
        """The whole's literal for one of this module's."""
        node = literal >> 1
        if (known := self._values.get(node)) is None:
            if gate := self._gates.get(node):
                known = self._whole.graph.both(self.value(gate[0]), self.value(gate[1]))
            elif pin := self.module.pins.get(node):
                known = self._driver(*pin)
            else:
                known = self._whole.graph.variable()
                self._whole.registers.append((known, self, 2 * node))
            self._values[node] = known
        return known ^ literal & 1

    def _driver(self, port: str, bit: int) -> int:
        if (port, bit) in self._asked:
            raise ToolError(f"{self.path}{port} is in a combinational loop")
        self._asked.add((port, bit))
        owner, _, pin = port.rpartition(".")
        other, name = (self._children[owner], pin) if owner else (self._parent, f"{self._name}.{pin}")
        assert other
        return other.value(other.module.netlist.outputs[name][bit])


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
        {latch: words.get(latch, str(latch)) for latch in following},
        {int(output) >> 1: (int(left), int(right)) for output, left, right in gates},
    )


def _split(symbol: str) -> tuple[str, int]:
    name, bracket, bit = symbol.rpartition("[")
    return (name, int(bit[:-1])) if bracket and symbol.endswith("]") else (symbol, 0)
