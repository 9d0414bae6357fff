"""Finds the first place where a chip and its reference disagree. `docs/diverge.md` describes how."""
