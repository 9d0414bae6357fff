"""Builds a bench, runs it in the simulator, and gives what became of each test."""

import shlex
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tepin_spec.config import PRESETS, ChipConfig, describe, load_config
from tepin_spec.errors import InputError
from tepin_spec.files import write_atomically
from tepin_spec.ports import channels

from ..build import Edit, build_bench, check_simulator, design_of
from ..chip_file import chip_toml
from ..own_ip import Replacement, origins, replace_options
from ..progress import Progress, say
from . import process, results
from .catalogue import find_tests
from .results import BenchResult
from .settings import Settings

MAX_SEED = 2**31 - 2


def check_seed(seed: int) -> None:
    if type(seed) is not int or not 0 <= seed <= MAX_SEED:
        raise InputError(f"the seed must be a whole number from 0 to {MAX_SEED}, not {seed!r}")


def run_bench(
    name: str,
    config: ChipConfig | str | Path,
    *,
    seed: int,
    test: str | Sequence[str] | None = None,
    simulator: str = "verilator",
    replace: Sequence[Replacement] = (),
    waves: bool = False,
    toggles: bool = False,
    out_dir: Path,
    module: str | None = None,
    options: Mapping[str, Any] | None = None,
    edit: Edit | None = None,
    corrupt: str | None = None,
    executable: Path | None = None,
    plusargs: Sequence[str] = (),
    fail_fast: bool = False,
    progress: Progress = say,
) -> BenchResult:
    """Runs a bench's tests, or those named, in the bench's order.

    A test's stimulus depends only on its name, the chip and `seed`. `module` names a Python module whose
    tests run in place of the bench's own, and `options` (JSON-like) reaches them as `context.options`.
    Of `replace`, only the blocks that this IP holds are used.
    Two arguments plant a fault: `edit` changes the Verilog, and `corrupt` names an output pin whose lowest
    bit the bench misreads, which needs no new build. `executable` is a simulator that is built already. With
    `fail_fast` the result ends at the first failure.
    """
    config = load_config(config)
    tests = _chosen_tests(name, test, module)
    check_seed(seed)
    check_simulator(simulator, toggles=toggles)
    outputs = (channel for channel in channels(name, config).values() if channel.output)
    if corrupt not in (None, *(channel.prefix + field for channel in outputs for field, _ in channel.fields)):
        raise InputError(f"{name} has no output field {corrupt!r}")

    other = None if simulator == "verilator" else simulator
    stem = "-".join(part for part in (name, test, other) if isinstance(part, str))
    junit = Path(out_dir).absolute() / f"{stem}-seed{seed}.xml"
    log = junit.with_suffix(".log")
    with _scratch(junit.parent) as folder:
        scratch = Path(folder)
        blocks = design_of(config, name, replace, progress=progress).blocks if replace else ()
        executable = executable or build_bench(
            config,
            name,
            simulator=simulator,
            waves=waves,
            toggles=toggles,
            replace=blocks,
            edit=edit,
            progress=progress,
        )
        if simulator == "icarus":
            command = process.icarus_command(executable, waves=waves)
        else:
            command = process.verilator_command(executable, seed, waves=waves, toggles=toggles)
        settings = Settings(name, config, seed, str(scratch / "tally"), corrupt, dict(options or {}))
        launch = process.Launch(simulator, [*command, *plusargs], settings, tests, fail_fast)
        process.simulate(launch, scratch, progress)
        _keep(scratch / process.LOG, log)
        fst = _keep(scratch / process.WAVES, junit.with_suffix(".fst"))
        counts = _keep(scratch / process.TOGGLES, junit.with_suffix(".dat"))
        report = results.read_report(scratch / process.REPORT, list(tests), log)
        if fail_fast:
            results.drop_after_first_failure(report)
        again = ["tepin", "sim", name, "--config", _config_argument(config, junit.with_suffix(".toml"))]
        again += [*replace_options(blocks), *(["--simulator", other] if other else [])]
        results.note_replaced(report, origins(blocks))
        outcomes, coverage = results.judge(
            report, scratch / "tally", lambda test: shlex.join([*again, "--test", test, "--seed", str(seed)])
        )
    write_atomically(junit, ElementTree.tostring(report, encoding="utf-8", xml_declaration=True))
    return BenchResult(name, seed, outcomes, junit, log, fst, coverage, counts, origins(blocks))


def _chosen_tests(name: str, chosen: str | Sequence[str] | None, module: str | None) -> dict[str, str]:
    """The module of each test to run."""
    tests = find_tests(name, module)
    if not tests:
        raise InputError(f"{module} holds no test")
    names = list(tests) if chosen is None else [chosen] if isinstance(chosen, str) else chosen
    if not names:
        raise InputError("the list of tests is empty")
    for test in names:
        if test not in tests:
            raise InputError(f"the {name} bench has no test {test!r}. It has {', '.join(tests)}.")
    return {test: home for test, (home, _) in tests.items() if test in names}


def _keep(made: Path, destination: Path) -> Path | None:
    return made.replace(destination) if made.exists() else None


def _scratch(out_dir: Path) -> tempfile.TemporaryDirectory[str]:
    try:
        out_dir.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=".running-", dir=out_dir)
    except OSError as error:
        raise InputError(f"cannot write in {out_dir}: {error.strerror}. Choose another folder.") from error


def _config_argument(config: ChipConfig, toml: Path) -> str:
    """What `--config` takes to give this chip: a preset's name, or a file written for the purpose."""
    if (name := describe(config)) in PRESETS:
        return name
    write_atomically(toml, chip_toml(config))
    return str(toml)
