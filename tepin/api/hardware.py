"""`generate`, `sim` and `doctor`: the jobs that need no model."""

from dataclasses import dataclass
from pathlib import Path

from tepin_spec.config import load_config
from tepin_verif.benches import BenchResult, run_bench
from tepin_verif.progress import Progress, silent
from tepin_verif.tools import ToolStatus, survey

from .arguments import DEFAULT_CONFIG, Config, PathLike, output_folder


@dataclass(frozen=True)
class Generated:
    """The top module's name, the file list `files.f`, and the Verilog files that it lists."""

    top: str
    file_list: Path
    files: tuple[Path, ...]


def generate(
    out: PathLike,
    *,
    config: Config = DEFAULT_CONFIG,
    ip: str = "top",
    prefix: str = "tepin_",
    assertions: bool = True,
) -> Generated:
    """Writes the chip, or one IP, as Verilog-2005 with a file for each module."""
    from tepin_hw.generate import FILE_LIST, emit, write_design

    folder = output_folder(out)
    design = emit(load_config(config), ip, prefix=prefix, assertions=assertions)
    write_design(design, folder)
    return Generated(design.top, folder / FILE_LIST, tuple(folder / name for name in design.files))


def sim(
    bench: str,
    *,
    out: PathLike = "out/sim",
    config: Config = DEFAULT_CONFIG,
    test: str | None = None,
    seed: int = 1,
    waves: bool = False,
    progress: Progress = silent,
) -> BenchResult:
    """Runs one IP's pyuvm bench, or one of its tests, and writes JUnit XML and a log into `out`."""
    folder = output_folder(out)
    return run_bench(bench, config, seed=seed, test=test, waves=waves, out_dir=folder, progress=progress)


def doctor() -> tuple[ToolStatus, ...]:
    """The outside tools that Tepin would use. Installs nothing."""
    return tuple(survey())
