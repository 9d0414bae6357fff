"""An IP's Verilog, from the generator or from the cache."""

from collections.abc import Mapping

from tepin_spec.config import ChipConfig, describe
from tepin_spec.errors import InputError, ToolError
from tepin_spec.files import cache_dir
from tepin_spec.ports import IPS

from ..progress import Progress, say, sparing
from .cache import prune
from .generator import generated
from .hierarchy import missing_modules, modules_of

CONVERTED = "converted"
"""The shelf on which the generator keeps each module. The generator never prunes it."""


def check_whole(files: Mapping[str, str], top: str) -> None:
    """Refuses a design that the generator put together from a cached module that was cut short."""
    if missing := missing_modules(modules_of(files), top):
        raise ToolError(
            f"the generated Verilog lacks the module {min(missing)}. "
            f"The cache may be damaged: delete {cache_dir() / CONVERTED}, and try again."
        )


def emitted_verilog(config: ChipConfig, ip: str = "top", *, progress: Progress = say) -> dict[str, str]:
    """An IP's Verilog and its Verilator control file, as text by file name."""
    if ip not in IPS:
        raise InputError(f"the IP must be one of {', '.join(IPS)}, not {ip!r}")

    def emit() -> dict[str, str]:
        from tepin_hw import generate  # a cached build needs no Amaranth

        progress(f"generating the Verilog of {ip} for {describe(config)}")
        design = generate.emit(config, ip, progress=sparing(progress))
        check_whole(design.files, design.top)
        prune(CONVERTED)
        return {**design.files, design.vlt_name: design.vlt}

    return generated("verilog", config, ip, emit, progress)
