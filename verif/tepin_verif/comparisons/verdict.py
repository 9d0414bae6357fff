"""What to suspect, given which comparisons failed. `docs/verification.md` has these rules as a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from .result import Comparison

Suspect = Literal[
    "ip", "refmodel", "integration", "spec", "compiler", "fsim", "torch-mode", "rtl-mode", "rtl"
]

_LOCKSTEP = "`tepin diverge --backend rtl --against fsim-rtl` finds the first instruction that differs."


@dataclass(frozen=True)
class Verdict:
    """`suspects` starts with the likeliest, and is empty when nothing failed."""

    suspects: tuple[Suspect, ...]
    explanation: str


class _Evidence:
    """The comparisons' results. One that is in neither `passed` nor `failed` did not run."""

    def __init__(self, comparisons: Sequence[Comparison]) -> None:
        self.passed = {item.id for item in comparisons if item.status == "passed"}
        self._failures = {item.id: item for item in comparisons if item.status == "failed"}
        self.failed = set(self._failures)
        top = self._benches("top").get("top", {})
        if top.get("missed_gate", 0) == top.get("failed"):
            self.failed.remove("top")
        self.top_missed_gate = bool(top.get("missed_gate"))
        self.failed_ips = [name for name, bench in self._benches("ip").items() if bench["failed"]]
        # With no value, `emulation` met a trap or a hang, which may be the program's own.
        self.rtl_differs = "emulation" in self.failed and self._failures["emulation"].value is not None

    def first_divergence(self, name: str) -> dict[str, Any]:
        """What the replay of a failed comparison found, or nothing."""
        return self._details(name).get("replay", {}).get("first_divergence") or {}

    def _benches(self, name: str) -> dict[str, dict[str, int]]:
        return self._details(name).get("benches", {})

    def _details(self, name: str) -> dict[str, Any]:
        return self._failures[name].details if name in self._failures else {}


def verdict_of(comparisons: Sequence[Comparison]) -> Verdict:
    evidence = _Evidence(comparisons)
    numerics = _numerics(evidence)
    if numerics:
        numerics = Verdict(numerics.suspects, numerics.explanation + _first_operations(evidence))
    # A wrong fsim explains why the RTL differs from it.
    fsim_is_wrong = numerics is not None and numerics.suspects[0] in ("fsim", "rtl-mode")
    hardware = _ips(evidence) or (None if fsim_is_wrong else _whole_chip(evidence))
    findings = [finding for finding in (numerics, hardware) if finding]
    if not findings:
        return Verdict((), "Every comparison that ran passed.")
    suspects = dict.fromkeys(suspect for finding in findings for suspect in finding.suspects)
    return Verdict(tuple(suspects), " ".join(finding.explanation for finding in findings))


def _first_operations(evidence: _Evidence) -> str:
    found = {mode: evidence.first_divergence(f"fsim-{mode}").get("op") for mode in ("torch", "rtl")}
    if len(operations := set(filter(None, found.values()))) > 1:
        places = " and ".join(f"{op} in {mode} mode" for mode, op in found.items())
        return f" The first operation out of bounds is {places}, so there may be two faults."
    return "".join(f" The first operation out of bounds is {op}." for op in operations)


def _numerics(evidence: _Evidence) -> Verdict | None:
    """The suspects that the comparisons with Hugging Face point at."""
    causes = {evidence.first_divergence(name).get("cause") for name in ("fsim-torch", "fsim-rtl")}
    if "weight" in causes:
        return Verdict(("compiler",), "Suspect the compiler: its weights are not the checkpoint's.")
    if "fsim-torch" in evidence.failed:
        return _torch_mode_failed(evidence)
    if "fsim-rtl" in evidence.failed:
        return _rtl_mode_failed(evidence)
    if evidence.top_missed_gate:
        return Verdict(
            ("compiler", "spec", "rtl-mode"),
            "Suspect the compiler, the spec or rtl mode: the top bench's model missed the gate on fsim, "
            "before the RTL ran it. That cannot tell them apart.",
        )
    return None


def _torch_mode_failed(evidence: _Evidence) -> Verdict:
    if "fsim-rtl" in evidence.passed:
        return Verdict(("torch-mode",), "Suspect torch mode: rtl mode runs the same program within bounds.")
    if "fsim-rtl" not in evidence.failed:
        return Verdict(
            ("compiler", "spec", "torch-mode", "fsim"),
            "Suspect the compiler, the spec or fsim: torch mode alone cannot tell which. Run fsim-rtl and "
            "emulation.",
        )
    if evidence.rtl_differs and "ip" not in evidence.failed:
        return Verdict(
            ("fsim", "compiler"),
            "Suspect what fsim's two modes share: both miss the golden, and the RTL differs from rtl mode. "
            "Otherwise the compiler and the RTL each have a fault.",
        )
    reason = (
        "Suspect the compiler, or else the spec: the program is wrong even with PyTorch's own arithmetic. "
        "The comparisons cannot tell a wrong program from a wrong rule that torch mode also follows."
    )
    if "emulation" in evidence.passed:
        return Verdict(("compiler", "spec"), reason)
    return Verdict(("compiler", "spec", "fsim"), f"{reason} Only a pass of emulation would clear fsim.")


def _rtl_mode_failed(evidence: _Evidence) -> Verdict:
    verdict = _rtl_mode_or_spec(evidence)
    if "fsim-torch" in evidence.passed:
        return verdict
    hint = " Run fsim-torch to clear the compiler."
    return Verdict((*verdict.suspects, "compiler"), verdict.explanation + hint)


def _rtl_mode_or_spec(evidence: _Evidence) -> Verdict:
    if evidence.failed & {"top", "emulation"}:
        return Verdict(("rtl-mode",), "Suspect rtl mode: it departs from both the golden and the RTL.")
    if "emulation" not in evidence.passed:
        return Verdict(("rtl-mode", "spec"), "Suspect rtl mode or the spec: run emulation to tell which.")
    if evidence.first_divergence("fsim-rtl"):
        reason = "Suspect the spec: the RTL and rtl mode agree bit for bit, and both miss the golden."
        return Verdict(("spec",), reason)
    return Verdict(
        ("spec", "rtl-mode"),
        "Suspect the spec, or else rtl mode: it agrees with the RTL on this input, but fails on the gate's "
        "text, which the RTL did not run. So the comparisons cannot tell which.",
    )


def _ips(evidence: _Evidence) -> Verdict | None:
    if "ip" not in evidence.failed:
        return None
    # A slice holds the other IPs, so its bench fails with theirs.
    names = ", ".join(name for name in evidence.failed_ips if name != "slice")
    if evidence.failed_ips == ["slice"]:
        reason = "Suspect integration inside the slice: its bench fails, and each of its IPs passes alone."
        verdict = Verdict(("integration", "ip"), reason)
    else:
        verdict = Verdict(("ip",), f"Suspect an IP ({names}): its Verilog departs from its reference model.")
    if evidence.failed & {"top", "emulation"}:
        return verdict
    doubt = (
        " No comparison with fsim confirms that, so they cannot tell it from a fault in the reference model."
    )
    return Verdict((*verdict.suspects, "refmodel"), verdict.explanation + doubt)


def _whole_chip(evidence: _Evidence) -> Verdict | None:
    """The RTL and rtl mode differ, and nothing else says which is right."""
    if "top" in evidence.failed and "ip" in evidence.passed:
        return Verdict(
            ("integration", "rtl-mode"),
            "Suspect integration, or else rtl mode: they differ, and every IP passes alone. The comparisons "
            f"cannot tell which, since a small fault in rtl mode stays within bounds. {_LOCKSTEP}",
        )
    if "top" in evidence.failed:
        reason = "Suspect integration, an IP or rtl mode: top alone cannot tell which. Run ip."
        return Verdict(("integration", "ip", "rtl-mode"), reason)
    if "emulation" in evidence.failed:
        return Verdict(
            ("rtl", "rtl-mode"),
            "Suspect the RTL, or else rtl mode: they differ on this model, and no bench shows why. The "
            f"comparisons cannot tell which. {_LOCKSTEP}",
        )
    return None
