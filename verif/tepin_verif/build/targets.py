"""The two kinds of executable: an IP under cocotb, and the whole chip in a C++ harness."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tepin_spec.config import ChipConfig, describe
from tepin_spec.errors import InputError

from ..own_ip import Replacement
from ..own_ip.parser import pins_of
from ..progress import Progress, say
from .capacity import block_built_apart, check_capacity
from .hierarchy import block_module, modules_of
from .icarus import compile_for_icarus
from .splice import Spliced, splice
from .toggles import TOGGLE_FLAGS, toggle_files
from .verilator import Job, verilate
from .verilog import emitted_verilog

Edit = Callable[[dict[str, str]], Mapping[str, str]]
"""Takes the Verilog, as text by file name, and returns what to build in its place."""


SIMULATORS = ("verilator", "icarus")
# For make: -O1 in the library, where most of a run goes, and -Og in the rest, which is most of the code.
_LARGE_CHIP_OPTIMISATION = "$(if $(filter Vtepin_top,$(VM_PREFIX)),-Og,-O1)"


def check_simulator(simulator: str, *, toggles: bool = False) -> None:
    if simulator not in SIMULATORS:
        raise InputError(f"the simulator must be one of {', '.join(SIMULATORS)}, not {simulator!r}")
    if toggles and simulator != "verilator":
        raise InputError(f"{simulator} counts no toggles. Choose the simulator verilator.")


def design_of(
    config: ChipConfig, ip: str, replace: Sequence[Replacement] = (), *, progress: Progress = say
) -> Spliced:
    """An IP's Verilog, with each of `replace` that has a place in it, for a simulator that fits."""
    check_capacity(config, ip, flat=bool(replace))
    return splice(emitted_verilog(config, ip, progress=progress), ip, config, replace)


def build_bench(
    config: ChipConfig,
    ip: str,
    *,
    simulator: str = "verilator",
    waves: bool = False,
    toggles: bool = False,
    replace: Sequence[Replacement] = (),
    edit: Edit | None = None,
    progress: Progress = say,
) -> Path:
    """A cocotb simulator of `tepin_<ip>`, or for Icarus a program that `vvp` runs."""
    check_simulator(simulator, toggles=toggles)
    check_capacity(config, ip, flat=True)
    design = design_of(config, ip, replace, progress=progress)
    files = _edited(design.files, edit)
    if simulator == "icarus":
        title = f"the {ip} bench for {describe(config)}"
        return compile_for_icarus(files, design.top, waves=waves, title=title, progress=progress)
    return build_bench_from(files, design.top, config, ip, waves=waves, toggles=toggles, progress=progress)


def build_bench_from(
    files: Mapping[str, str],
    top: str,
    config: ChipConfig,
    ip: str,
    *,
    waves: bool = False,
    toggles: bool = False,
    cocotb_main: str = "cocotb_main.cpp",
    progress: Progress = say,
) -> Path:
    """A cocotb simulator of the module `top`, which has the pins of `ip`. `files` is text by file name.

    Python sets a bench's speed, so it is compiled for a short build. `cocotb_main` names the file of
    cocotb's main program. As a header, it is left for a `.cpp` among `files` to include.
    """
    from cocotb_tools import config as cocotb

    visible = (f'public_flat_rw -module "{top}" -var "{pin.name}"' for pin in pins_of(ip, config))
    files = {
        **files,
        **(toggle_files(files, ip, top) if toggles else {}),
        "bench.vlt": "\n".join(("`verilator_config", *visible, "")),
        cocotb_main: (cocotb.share_dir / "lib" / "verilator" / "verilator.cpp").read_text(),
    }
    link = f"-Wl,-rpath,{cocotb.libs_dir} -L{cocotb.libs_dir} -lcocotbvpi_verilator"
    flags = ("--vpi", "--prefix", "Vtop", "-LDFLAGS", link, *(TOGGLE_FLAGS if toggles else ()))
    job = Job(top, files, flags, ("OPT_FAST=-Og", "OPT_GLOBAL=-O1", "VM_PARALLEL_BUILDS=0"), waves)
    return verilate(job, f"the {ip} bench for {describe(config)}", progress)


def build_native(
    config: ChipConfig,
    sources: Mapping[str, str],
    waves: bool = False,
    *,
    replace: Sequence[Replacement] = (),
    edit: Edit | None = None,
    progress: Progress = say,
) -> Path:
    """An executable of `tepin_top` (class `Vtepin_top`) and the C++ `sources`, compiled for a fast run.

    `sources` is text by file name: `.cpp` files, one of them with `main`, and the headers they include.
    `VM_TRACE` is 1 in them if `waves` is set. A large chip is compiled in two parts and with less
    optimisation, since its runs are short beside its build.
    """
    flat = waves or bool(replace)
    check_capacity(config, flat=flat)
    design = design_of(config, "top", replace, progress=progress)
    design.require_all(replace)
    files = {**_edited(design.files, edit), **sources}
    flags, block = ["-O3", "--x-assign", "fast"], block_built_apart(config)
    if block and not flat:
        module = block_module(modules_of(files), block)
        files["library.vlt"] = f'`verilator_config\nhier_block -module "{module}"\n'
        flags.append("--hierarchical")
    optimise = _LARGE_CHIP_OPTIMISATION if block else "-O2"
    job = Job("tepin_top", files, flags, (f"OPT_FAST={optimise}", "OPT_GLOBAL=-O1"), waves)
    return verilate(job, f"the {describe(config)} chip", progress)


def _edited(files: dict[str, str], edit: Edit | None) -> dict[str, str]:
    if edit is None:
        return files
    verilog = {name: files.pop(name) for name in list(files) if name.endswith(".v")}
    if (edited := dict(edit(dict(verilog)))) == verilog:
        raise InputError("the edit left the Verilog as it was, so it planted no fault")
    return files | edited
