"""The command `prove`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tepin
from tepin_verif.formal import CPU_SECONDS, Proof

from ..api.proofs import REPORT, select
from . import options
from .output import conclude, print_json, print_table, progress, say


def prove(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help="The proofs to run; all by default.")
    ] = None,
    list_: Annotated[bool, Option("--list", help="List the proofs, and run none.")] = False,
    out: options.OutFolder = Path("out/prove"),
    cpu_seconds: Annotated[
        int, Option(metavar="N", help="The CPU time after which a proof is unknown.")
    ] = CPU_SECONDS,
    json: options.Json = False,
) -> None:
    """Prove properties of the Verilog with Yosys, and write proofs.json."""
    if list_:
        _list(select(names or ()), json)
        return
    result = tepin.prove(names or (), out=out, cpu_seconds=cpu_seconds, progress=progress)
    conclude(result, out, _summarise, json=json)


def _list(proofs: list[Proof], json: bool) -> None:
    if json:
        fields = ("name", "claim", "rules", "depth")
        print_json({"proofs": [{field: getattr(proof, field) for field in fields} for proof in proofs]})
    else:
        rows = ((proof.name, " ".join(proof.rules), _reach(proof.depth), proof.claim) for proof in proofs)
        print_table(("proof", "rules", "depth", "claim"), rows)


def _summarise(result: tepin.Proofs, out: Path) -> None:
    rows = (
        (proof.name, proof.status, _reach(proof.depth), proof.assertions, proof.covers, proof.cpu_seconds)
        for proof in result.proofs
    )
    print_table(("proof", "result", "depth", "assertions", "covers", "CPU seconds"), rows)
    for proof in result.proofs:
        if proof.detail:
            say(
                f"\n{proof.name}: {proof.detail}."
                + (f" The trace is {out / proof.trace}" if proof.trace else "")
            )
    proved = sum(proof.status == "proved" for proof in result.proofs)
    say(f"\n{proved} of {len(result.proofs)} proved. The report is {out / REPORT}")


def _reach(depth: int | None) -> str:
    return f"{depth} cycles" if depth else "unbounded"
