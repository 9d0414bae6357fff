"""The timing model against the RTL: its error in cycles, and how much faster it is."""

import argparse
import hashlib
import json
import math
import re
import resource
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import median

from output import report
from timing_cases import CALIBRATION, HELD_OUT, Case, first_experts

from tepin_fsim.timing import StepTiming, TimingModel, constants
from tepin_fsim.timing.constants import FITTED, Fitted
from tepin_spec.config import LINE_BYTES
from tepin_spec.files import cache_dir, write_atomically
from tepin_spec.program import Program
from tepin_verif.measure import run_to_end
from tepin_verif.native import RtlMachine
from tepin_verif.native.process import build_harness

TOLERANCE = 0.10
SPEED_TARGET = 100
LISTS = {"calibration": CALIBRATION, "held-out": HELD_OUT}

# The range within which each fitted constant keeps its meaning.
_RANGES = {
    "l1_share": (0.8, 1.2),
    "stream_share": (0.05, 0.5),
    "result_share": (0.05, 1.0),
    "miss_cycles": (0, 32),
    "fill_cost": (1.0, 1.2),
    "write_back_cost": (1.0, 2.0),
    "miss_stall": (0, 1),
    "evict_stall": (0, 2),
    "read_cycles": (1.0, 1.3),
    "bank_conflict": (0, 2),
    "crowding": (0, 4),
    "reads_ahead": (4, 64),
    "stream_lead": (4, 42),
    "port_cycles": (0, 60),
}
_STEPS = (1 / 4, 1 / 8, 1 / 8, 1 / 16, 1 / 16)  # of a range
_BYTES_WEIGHT = 0.05
_OUTLIER = 0.05  # an error beyond this pulls no harder


@dataclass(frozen=True)
class Measurement:
    """One step on the RTL, and its CPU time. The harness counts the HBM's bytes only on a lone chip."""

    cycles: int
    hbm_bytes: int | None
    seconds: float


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _run_rtl(case: Case, program: Program) -> Measurement:
    """A child's time counts only once it has ended, so a run with no step gives the time to take away."""
    assert program.model is not None
    seconds = []
    for steps in (False, True):
        with closing(RtlMachine(program.config, chips=program.chips, progress=report)) as rtl:
            program.load_into(rtl)
            program.model.write_request(rtl, case.rows())
            began = _cpu_seconds()
            cycles = run_to_end(rtl, program) if steps else None
            lines = rtl.harness.advance(0)[1]
        seconds.append(_cpu_seconds() - began)
    assert cycles is not None
    return Measurement(cycles, LINE_BYTES * lines if program.chips == 1 else None, seconds[1] - seconds[0])


@dataclass(frozen=True)
class Pair:
    case: Case
    program: Program
    rtl: Measurement

    @classmethod
    def measure(cls, case: Case, cache: Path) -> "Pair":
        """`cache` keeps each measurement while the RTL, the program and the request stay the same."""
        program = case.program()
        harness = build_harness(program.config, waves=False, edit=None, progress=report)
        digest = hashlib.sha256(f"{harness.name} {program.config} {case.rows()}".encode())
        for image in program.slices:
            for segment in image.segments:
                digest.update(segment.data)
        file = cache / f"{digest.hexdigest()}.json"
        if not file.exists():
            report(f"measuring {case}")
            cache.mkdir(parents=True, exist_ok=True)
            write_atomically(file, json.dumps(asdict(_run_rtl(case, program))))
        return cls(case, program, Measurement(**json.loads(file.read_text())))

    def estimate(self, fitted: Fitted = FITTED) -> StepTiming:
        return TimingModel(self.program, fitted=fitted).step(self.case.rows(), route=first_experts)

    def error(self, fitted: Fitted = FITTED) -> float:
        return self.estimate(fitted).cycles / self.rtl.cycles - 1

    def speed_ratio(self) -> float:
        model, rows, seconds = TimingModel(self.program), self.case.rows(), []
        for _ in range(3):
            began = time.process_time()
            model.step(rows, route=first_experts)
            seconds.append(time.process_time() - began)
        return self.rtl.seconds / median(seconds)


def _loss(pairs: Sequence[Pair], fitted: Fitted) -> float:
    def penalty(ratio: float) -> float:
        return math.hypot(math.log(ratio), _OUTLIER)

    total = 0.0
    for pair in pairs:
        timing = pair.estimate(fitted)
        total += penalty(timing.cycles / pair.rtl.cycles)
        if pair.rtl.hbm_bytes:
            total += _BYTES_WEIGHT * penalty(timing.hbm_bytes / pair.rtl.hbm_bytes)
    return total


def fit(loss: Callable[[Fitted], float]) -> Fitted:
    """Moves one constant at a time from its present value, by ever smaller steps."""
    best, least = FITTED, loss(FITTED)
    for step in _STEPS:
        for name, (low, high) in _RANGES.items():
            for sign in (1, -1):
                value = round(min(max(getattr(best, name) + sign * step * (high - low), low), high), 2)
                trial = replace(best, **{name: value})
                if trial != best and (found := loss(trial)) < least:
                    best, least = trial, found
                    break
        report(f"loss {least:.4f}")
    return best


def save(fitted: Fitted) -> None:
    file = Path(constants.__file__)
    text = file.read_text()
    for name, value in asdict(fitted).items():
        text = re.sub(rf"^(    {name}: float = )\S+", rf"\g<1>{value:g}", text, flags=re.MULTILINE)
    write_atomically(file, text)
    report(f"wrote {file}")


def _row(pair: Pair, fitted: Fitted) -> dict:
    timing, rtl = pair.estimate(fitted), pair.rtl
    return {
        "case": str(pair.case),
        "rtl_cycles": rtl.cycles,
        "model_cycles": timing.cycles,
        "error": timing.cycles / rtl.cycles - 1,
        "bytes_error": timing.hbm_bytes / rtl.hbm_bytes - 1 if rtl.hbm_bytes else None,
        "speed_ratio": pair.speed_ratio(),
    }


def _print(title: str, rows: Sequence[dict]) -> None:
    print(f"{title:58}{'RTL':>10}{'model':>10}{'error':>8}{'in bytes':>10}{'faster':>8}")
    for row in rows:
        in_bytes = "" if row["bytes_error"] is None else f"{row['bytes_error']:+.1%}"
        line = "{case:58}{rtl_cycles:10,}{model_cycles:10,}{error:+8.1%}".format(**row)
        print(f"{line}{in_bytes:>10}{row['speed_ratio']:7,.0f}×")
    errors, ratios = [abs(row["error"]) for row in rows], [row["speed_ratio"] for row in rows]
    print(
        f"{sum(error <= TOLERANCE for error in errors)} of {len(rows)} within {TOLERANCE:.0%}: "
        f"median {median(errors):.1%}, worst {max(errors):.1%}. "
        f"At least {min(ratios):,.0f}× faster, against a target of {SPEED_TARGET}×.\n"
    )


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="bench timing", description=__doc__)
    parser.add_argument("--lists", nargs="+", choices=LISTS, default=list(LISTS))
    parser.add_argument("--chips", nargs="+", help="only the pairs on these, since each needs a build")
    parser.add_argument("--calibrate", action="store_true", help="first fit the constants, and save them")
    parser.add_argument("--cache", type=Path, default=cache_dir() / "timing")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args(argv)

    def pairs_of(cases: Sequence[Case]) -> list[Pair]:
        chosen = (case for case in cases if not options.chips or case.chip in options.chips)
        return [Pair.measure(case, options.cache) for case in chosen]

    fitted, pairs = FITTED, {name: pairs_of(LISTS[name]) for name in options.lists}
    if options.calibrate:
        calibration = pairs.get("calibration") or pairs_of(CALIBRATION)
        save(fitted := fit(lambda trial: _loss(calibration, trial)))
    results = {name: [_row(pair, fitted) for pair in own] for name, own in pairs.items() if own}
    if options.json:
        print(json.dumps(results))
        return
    for name, rows in results.items():
        _print(name, rows)
