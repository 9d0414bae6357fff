"""Compares two backends instruction by instruction, or a dump with fsim. `docs/lockstep.md` is the manual."""

from .dump import compare_dump
from .engine import compare_backends, compare_program
from .layers import parse_layers
from .outcome import Outcome, TensorDifference

__all__ = [
    "Outcome",
    "TensorDifference",
    "compare_backends",
    "compare_dump",
    "compare_program",
    "parse_layers",
]
