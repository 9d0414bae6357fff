"""`sim`: one IP's pyuvm bench."""

from tepin_spec.config import load_config
from tepin_verif.benches import BenchResult, run_bench
from tepin_verif.build import check_replacements, design_of
from tepin_verif.progress import Progress, silent

from .arguments import DEFAULT_CONFIG, Config, PathLike, Replace, output_folder, own_blocks


def sim(
    bench: str,
    *,
    out: PathLike = "out/sim",
    config: Config = DEFAULT_CONFIG,
    test: str | None = None,
    seed: int = 1,
    waves: bool = False,
    simulator: str = "verilator",
    replace: Replace = None,
    progress: Progress = silent,
) -> BenchResult:
    """Runs one IP's pyuvm bench, or one of its tests, and writes JUnit XML and a log into `out`."""
    folder, chip, blocks = output_folder(out), load_config(config), own_blocks(replace)
    if blocks:
        check_replacements(blocks, chip)
        design_of(chip, bench, blocks, progress=progress).require_all(blocks)
    return run_bench(
        bench,
        chip,
        seed=seed,
        test=test,
        waves=waves,
        simulator=simulator,
        replace=blocks,
        out_dir=folder,
        progress=progress,
    )
