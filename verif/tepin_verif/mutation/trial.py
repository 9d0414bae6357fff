"""Tries a batch of one IP's mutants: on its bench, and then on the prover."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path
from typing import Any

from tepin_spec.config import ChipConfig
from tepin_spec.errors import ToolError

from ..build.mutants import mutated_verilog
from ..progress import say
from .equivalence import Finding, Prover
from .recording import Recording, build_simulator
from .results import EQUIVALENT, KILLED, SURVIVED, UNDECIDED

Verdict = dict[str, str]
_QUOTED = 300


def try_batch(
    *, chip: dict[str, Any], ip: str, seed: int, bench_seeds: list[int], names: list[str], batch: list[str]
) -> dict[str, Verdict]:
    """The verdict on each mutant of `batch`. All batches of an IP share one build, which holds `names`."""
    config = ChipConfig(**chip)
    verilog = mutated_verilog(config, ip, seed, names, say)
    simulator = build_simulator(verilog, config, ip)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:

        @cache
        def recording(bench_seed: int) -> Recording:
            return stack.enter_context(closing(Recording(simulator, config, ip, bench_seed, Path(folder))))

        prover = Prover(verilog, config, ip, Path(folder))
        return {name: judge(names.index(name) + 1, bench_seeds, recording, prover.prove) for name in batch}


def judge(
    number: int,
    seeds: list[int],
    recording: Callable[[int], Recording],
    prove: Callable[[int], Finding],
) -> Verdict:
    """A mutant that is equivalent needs no more seeds, and one whose outputs differ needs no proof."""
    differs, finding = "", Finding()
    for seed in seeds:
        clean = recording(seed)  # a failure here is not the mutant's, and voids the campaign
        try:
            if first := clean.first_difference(number):
                differs = differs or f"its outputs differ in {first}, seed {seed}, and no check fails"
                if test := clean.first_failure(number, first):
                    said = f"{test.kind}: {test.message}".splitlines()[0][:_QUOTED]
                    return {"status": KILLED, "by": f"{test.name}, seed {seed}", "detail": said}
        except ToolError as error:
            return {"status": UNDECIDED, "detail": str(error)[:_QUOTED]}
        if seed == seeds[0] and not differs and (finding := prove(number)).proof:
            return {"status": EQUIVALENT, "by": finding.proof}
    return {"status": SURVIVED, "detail": differs or f"its outputs never differ in the bench; {finding}"}
