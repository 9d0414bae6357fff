"""Shows that a mutant cannot change an IP's outputs after a reset, whatever the inputs.

At first the mutant shares every register with the original, and the two must agree on each next value. A
signal on which they do not gets registers of its own, which moves the comparison a stage towards the outputs.
"""

import re
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from tepin_spec.config import ChipConfig
from tepin_spec.errors import ToolError
from tepin_spec.ports import channels

from ..formal.session import OutOfTime, Session
from .assumptions import legal_values
from .miter import Miter, Original
from .netlist import netlist_of

_METHOD_SECONDS = 16
_ENGINE_SECONDS = 4
_NEARBY_CYCLES = 2
_ENGINES = ("pdr -t", "scleanup; &get; &scorr; &put; print_miter; pdr")
# PDR gives no verdict on an output that is already the constant 0, which `print_miter` counts under U.
_PROVED = re.compile(r"Property proved|^UNSATISFIABLE|^Miter: .* \? = +0 +U = +1 +S = +0 ", re.MULTILINE)
_REFUTED = re.compile(r"Output +(\d+) (?:of miter \S+ )?was asserted in frame +(\d+)")


@dataclass(frozen=True)
class Finding:
    """The `proof` of equivalence, the `pin` that some inputs can change, the prover's `error`, or none."""

    proof: str = ""
    pin: str = ""
    error: str = ""

    def __str__(self) -> str:
        if self.error:
            return f"the prover failed: {self.error}"
        return (
            f"some inputs, which may be illegal, change {self.pin}"
            if self.pin
            else "the prover has no verdict"
        )


class Prover:
    """Its proofs are named `structure`, `registers` and `sequential`. Effort is limited in CPU time."""

    def __init__(self, verilog: Mapping[str, str], config: ChipConfig, ip: str, folder: Path) -> None:
        self._verilog, self._config, self._ip, self._folder = verilog, config, ip, folder
        self._deadline, self._broken = 0.0, ""

    @cached_property
    def _original(self) -> Original:
        ports = channels(self._ip, self._config)
        return Original(netlist_of(self._verilog, self._ip), ports.values(), legal_values(self._ip, ports))

    def prove(self, number: int) -> Finding:
        try:
            return Finding(error=self._broken) if self._broken else self._prove(number)
        except (OutOfTime, ToolError) as error:  # the tools fail whatever the mutant, so once is enough
            self._broken = str(error) or "Yosys ran out of time"
            return Finding(error=self._broken)

    def _prove(self, number: int) -> Finding:
        miter = self._original.exact(number, ())
        if not miter.points:
            return Finding("structure")
        self._deadline = time.process_time() + _ENGINE_SECONDS
        if not self._simulate(miter):
            self._write(miter, merged=True, depth=0)
            self._deadline = time.process_time() + _ENGINE_SECONDS
            if _PROVED.search(self._abc("scleanup; ifraig; iprove")):
                return Finding("registers")
        if (finding := self._search(partial(self._original.tainted, number))).proof:
            return finding
        return self._search(partial(self._original.exact, number))

    def _search(self, miter_with: Callable[[Collection[str]], Miter]) -> Finding:
        self._deadline = time.process_time() + _METHOD_SECONDS
        apart: set[str] = set()
        while time.process_time() < self._deadline:
            miter = miter_with(apart)
            if not miter.points or (differing := self._differing(miter)) is None:
                return Finding("sequential")
            if pins := differing & miter.visible.keys():
                return Finding(pin=min(pins))
            # With no verdict here, a later stage may still hide the difference.
            if not (more := differing or miter.inner.keys()):
                break
            apart |= more
        return Finding()

    def _differing(self, miter: Miter) -> set[str] | None:
        """Some points at which a difference can be reached, or None if it is proved that none can."""
        if seen := self._simulate(miter):
            return seen
        # Most reasons lie near the fault or in the control logic, and other registers can be left free.
        control = {at: each for at, each in miter.registers.items() if at not in self._original.datapath}
        for kept, depth in ((control, _NEARBY_CYCLES), (control, None), (miter.registers, _NEARBY_CYCLES)):
            self._write(replace(miter, registers=kept), merged=True, depth=depth)
            if _PROVED.search(self._abc(_ENGINES[0])):
                return None
        self._write(miter, merged=False)
        for engine in _ENGINES:
            output = self._abc(f"orpos; {engine}")
            if _PROVED.search(output):
                return None
            if refuted := _REFUTED.search(output):
                frame = int(refuted[2])
                # ABC crashes if it has -a without -x.
                return _points(miter, self._abc(f"bmc3 -a -x -S {frame} -F {frame + 1} -C 10000"))
        return set()

    def _simulate(self, miter: Miter) -> set[str]:
        self._write(miter, merged=False)
        return _points(miter, self._abc("sim3 -a -F 50 -W 1 -R 2"))

    def _write(self, miter: Miter, *, merged: bool, depth: int | None = None) -> None:
        graph, outputs = self._original.graph, list(miter.points.values())
        problem = graph.aiger([graph.any(outputs)] if merged else outputs, miter.registers, depth)
        (self._folder / "miter.aig").write_bytes(problem)

    def _abc(self, commands: str) -> str:
        """What ABC printed. An engine that runs out of time or crashes has shown nothing."""
        session = Session(self._folder, min(_ENGINE_SECONDS, self._deadline - time.process_time()))
        try:
            return session.abc("read_aiger miter.aig", commands)
        except (OutOfTime, ToolError) as error:
            if isinstance(error, ToolError) and not session.spent:  # it never ran
                raise
            return ""
        finally:
            self._deadline -= session.spent


def _points(miter: Miter, output: str) -> set[str]:
    names = list(miter.points)
    return {names[int(index)] for index, _ in _REFUTED.findall(output)}
