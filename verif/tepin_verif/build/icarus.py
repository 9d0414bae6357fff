"""Compiles a bench's design for Icarus Verilog, which has four states and starts every register unknown."""

from collections.abc import Mapping
from pathlib import Path

from ..progress import Progress
from ..tools import require
from .cache import cached, digest
from .sources import inputs_of, run_tool, write_sources
from .splice import OWN_LIST

_DUMPER = 'module wave_dumper; initial begin $dumpfile("waves.fst"); $dumpvars(0, {top}); end endmodule\n'


def compile_for_icarus(
    files: Mapping[str, str], top: str, *, waves: bool, title: str, progress: Progress
) -> Path:
    """A program for `vvp`. A user's block may be SystemVerilog, as far as Icarus reads it."""
    icarus = require("icarus")
    files = {**files, "time.f": "+timescale+1ns/1ns\n"}
    flags = ["-g2012" if OWN_LIST in files else "-g2005", "-s", top, "-f", "time.f"]
    if waves:
        files["wave_dumper.v"] = _DUMPER.format(top=top)
        flags += ["-s", "wave_dumper"]

    def make(scratch: Path) -> Path:
        progress(f"compiling {title} with Icarus {icarus.version}")
        write_sources(files, scratch)
        run_tool([icarus.path, *flags, "-o", "simulator", *_arguments(files)], scratch, icarus.env)
        return scratch / "simulator"

    return cached("builds", f"{top}-{digest(files, flags, icarus.path, icarus.version)}", make, progress)


def _arguments(files: Mapping[str, str]) -> list[str]:
    """On its command line, Icarus spells the options of a file list its own way, and takes them first."""
    words = inputs_of(files, ".v")
    options = [word.replace("+incdir+", "-I").replace("+define+", "-D") for word in words if word[0] == "+"]
    return [*options, *(word for word in words if word[0] != "+")]
