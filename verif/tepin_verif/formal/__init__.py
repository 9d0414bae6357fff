"""Formal proofs about the generated Verilog, with Yosys and ABC. `docs/formal.md` describes each."""

from .catalogue import PROOFS
from .proof import Proof, ProofResult
from .runner import CPU_SECONDS, run_proof

__all__ = ["CPU_SECONDS", "PROOFS", "Proof", "ProofResult", "run_proof"]
