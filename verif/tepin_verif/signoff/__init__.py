"""Regressions, and the evidence that an IP is signed off on: its plan, coverage, mutants and proofs."""
