"""What to suspect, given which comparisons failed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from .result import Comparison

Suspect = Literal["ip", "integration", "spec", "compiler", "torch-mode", "rtl-mode", "rtl"]


@dataclass(frozen=True)
class Verdict:
    """`suspects` starts with the likeliest, and is empty when nothing failed."""

    suspects: tuple[Suspect, ...]
    explanation: str


def verdict_of(comparisons: Sequence[Comparison]) -> Verdict:
    failed = {item.id for item in comparisons if item.status == "failed"}
    passed = {item.id for item in comparisons if item.status == "passed"}
    findings = [*_numerics(failed, passed), *_hardware(comparisons, failed, passed)]
    if not findings:
        return Verdict((), "Every comparison that ran passed.")
    suspects = dict.fromkeys(suspect for finding in findings for suspect in finding.suspects)
    return Verdict(tuple(suspects), " ".join(finding.explanation for finding in findings))


def _numerics(failed: set[str], passed: set[str]) -> list[Verdict]:
    """The suspects that the comparisons with Hugging Face point at."""
    if "fsim-torch" in failed and "fsim-rtl" in passed:
        return [
            Verdict(("torch-mode",), "Suspect torch mode: rtl mode runs the same program within tolerance.")
        ]
    if "fsim-torch" in failed:
        reason = "Suspect the compiler or the spec: the program is wrong even with PyTorch's own arithmetic."
        return [Verdict(("compiler", "spec"), reason)]
    if "fsim-rtl" not in failed:
        return []
    if "emulation" in failed:
        return [Verdict(("rtl-mode",), "Suspect rtl mode: it departs from both the golden and the RTL.")]
    others: tuple[Suspect, ...] = () if "fsim-torch" in passed else ("compiler",)
    hint = "" if "fsim-torch" in passed else " Run fsim-torch to clear the compiler."
    if "emulation" in passed:
        reason = "Suspect the spec: the RTL and rtl mode agree bit for bit, and both miss the golden."
        return [Verdict(("spec", *others), reason + hint)]
    reason = "Suspect rtl mode or the spec: run emulation to tell which."
    return [Verdict(("rtl-mode", "spec", *others), reason + hint)]


def _hardware(comparisons: Sequence[Comparison], failed: set[str], passed: set[str]) -> list[Verdict]:
    """The suspects that the bit-exact comparisons point at."""
    if "ip" in failed:
        benches = next(item for item in comparisons if item.id == "ip").details.get("benches", {})
        names = ", ".join(name for name, bench in benches.items() if bench["failed"])
        return [Verdict(("ip",), f"Suspect an IP ({names}): its Verilog departs from its reference model.")]
    if not failed & {"top", "emulation"} or {"fsim-rtl", "emulation"} <= failed:
        return []
    if "top" in failed:
        if "ip" in passed:
            reason = "Suspect integration, or rtl mode's reading of the spec: every IP passes alone."
            return [Verdict(("integration", "rtl-mode"), reason)]
        return [Verdict(("integration", "ip", "rtl-mode"), "Suspect integration; run ip to clear the IPs.")]
    return [Verdict(("rtl", "rtl-mode"), "Suspect the RTL, or else rtl mode: they differ on this model.")]
