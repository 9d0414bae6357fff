"""`ip` and `top`: the pyuvm benches."""

from collections.abc import Sequence
from pathlib import Path

from tepin_spec.config import ChipConfig
from tepin_spec.ports import IPS

from ..benches import BenchResult, run_bench
from ..benches.settings import MissedGate
from ..own_ip import Replacement
from ..progress import Progress
from .result import Comparison, judged


def compare_ips(
    config: ChipConfig, seed: int, out_dir: Path, progress: Progress, blocks: Sequence[Replacement] = ()
) -> Comparison:
    names = [ip for ip in IPS if ip != "top"]
    return judge_ips(
        [
            run_bench(name, config, seed=seed, out_dir=out_dir, replace=blocks, progress=progress)
            for name in names
        ]
    )


def compare_top(
    config: ChipConfig, seed: int, out_dir: Path, progress: Progress, blocks: Sequence[Replacement] = ()
) -> Comparison:
    return judge_top(run_bench("top", config, seed=seed, out_dir=out_dir, replace=blocks, progress=progress))


def judge_ips(results: Sequence[BenchResult]) -> Comparison:
    return _judge("ip", results, f"on {len(results)} IPs")


def judge_top(result: BenchResult) -> Comparison:
    return _judge("top", [result], "of scenario programs and a small model")


def _judge(name: str, results: Sequence[BenchResult], subject: str) -> Comparison:
    problems = [
        f"{result.bench}: {test.message}\nTo repeat it: {test.repeat}"
        for result in results
        for test in result.failures
    ]
    tests, compared = sum(len(result.tests) for result in results), sum(result.compared for result in results)
    benches = {
        result.bench: {
            "tests": len(result.tests),
            "failed": len(result.failures),
            "missed_gate": sum(test.kind == MissedGate.__name__ for test in result.failures),
            "compared": result.compared,
        }
        for result in results
    }
    summary = f"{tests} tests {subject}; {compared:,} items compared"
    return judged(name, len(problems), 0, summary, problems, benches=benches)
