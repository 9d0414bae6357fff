"""The job `prove`: formal proofs about the generated Verilog."""

import difflib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from tepin_spec.errors import InputError
from tepin_spec.files import write_atomically
from tepin_verif import tools
from tepin_verif.formal import CPU_SECONDS, PROOFS, Proof, ProofResult, run_proof
from tepin_verif.progress import Progress, silent

from .arguments import PathLike, output_folder, positive

REPORT = "proofs.json"
REPORT_VERSION = 1


@dataclass(frozen=True)
class Proofs:
    """What `proofs.json` holds. It has `passed` only if the status of every proof is `proved`."""

    version: int
    passed: bool
    yosys: str
    proofs: tuple[ProofResult, ...]


def prove(
    names: Sequence[str] = (),
    *,
    out: PathLike = "out/prove",
    cpu_seconds: int = CPU_SECONDS,
    progress: Progress = silent,
) -> Proofs:
    """Runs the named proofs, or all, and writes `proofs.json` and each counterexample's VCD in `out`.

    A proof that has no verdict within `cpu_seconds` is `unknown`, which is not a pass.
    """
    chosen = select(names)
    folder = output_folder(out)
    positive("cpu_seconds", cpu_seconds)
    yosys = tools.require("yosys").version
    results = []
    for number, proof in enumerate(chosen, 1):
        results.append(run_proof(proof, folder, cpu_seconds=cpu_seconds, progress=progress))
        progress(f"{number} of {len(chosen)}: {proof.name} {results[-1].status}")
    passed = all(result.status == "proved" for result in results)
    report = Proofs(REPORT_VERSION, passed, yosys, tuple(results))
    write_atomically(folder / REPORT, json.dumps(asdict(report), indent=2) + "\n")
    return report


def select(names: Sequence[str]) -> list[Proof]:
    """The named proofs, each once, or all of them."""
    names = [names] if isinstance(names, str) else names
    for name in names:
        if name not in PROOFS:
            nearest = difflib.get_close_matches(str(name)[:80], PROOFS, n=1, cutoff=0)[0]
            raise InputError(
                f"there is no proof {name!r:.80}; the nearest is {nearest!r}. See `tepin prove --list`."
            )
    return [PROOFS[name] for name in dict.fromkeys(names or PROOFS)]
