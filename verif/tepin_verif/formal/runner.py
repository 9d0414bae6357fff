"""Runs a proof: its assertions first, and then its covers."""

import tempfile
from pathlib import Path

from tepin_spec.files import write_atomically

from ..progress import Progress, silent
from . import engines
from .model import Model, build, write_waveform
from .proof import Case, Proof, ProofResult, Status
from .session import OutOfTime, Session

CPU_SECONDS = 600


def run_proof(
    proof: Proof, out: Path, *, cpu_seconds: float = CPU_SECONDS, progress: Progress = silent
) -> ProofResult:
    """Stops at the first case that is not proved. A counterexample is written to `out` as `<name>.vcd`."""
    trace = out / f"{proof.name}.vcd"
    models: list[Model] = []
    status: Status = "proved"
    detail, waveform = "", None
    with tempfile.TemporaryDirectory(prefix="tepin-proof-") as scratch:
        session = Session(Path(scratch), cpu_seconds)
        for case in proof.cases:
            progress(f"proving {proof.name} on {case.title}")
            try:
                models.append(build(case, session))
                status, detail, waveform = _judge(case, models[-1], session)
            except OutOfTime:
                status, detail = "unknown", f"no verdict in {cpu_seconds:g} seconds of CPU time"
            if status != "proved":
                detail = f"{case.title}: {detail}"
                break
        if waveform:
            write_atomically(trace, waveform.read_bytes())
        else:
            trace.unlink(missing_ok=True)
    return ProofResult(
        name=proof.name,
        claim=proof.claim,
        rules=proof.rules,
        cases=tuple(case.title for case in proof.cases),
        status=status,
        depth=proof.depth,
        assertions=sum(len(model.assertions) for model in models),
        covers=sum(len(model.covers) for model in models),
        cpu_seconds=round(session.spent, 1),
        detail=detail,
        trace=trace.name if waveform else None,
    )


def _judge(case: Case, model: Model, session: Session) -> tuple[Status, str, Path | None]:
    if model.paths:
        return "failed", model.paths[0], None
    if not model.assertions or not model.covers:
        return "vacuous", "a harness needs an assertion and a cover", None
    if found := engines.refute(case, model, session):
        # Yosys needs no more time to replay a trace than it has had to build the model.
        waveform = write_waveform(Session(session.folder, CPU_SECONDS))
        return "failed", f"{found.assertion} fails in cycle {found.cycle} after reset", waveform
    if missed := engines.unreached(case, model, session):
        return "vacuous", f"not reached in {case.cover_depth} cycles: {', '.join(missed)}", None
    return "proved", "", None
