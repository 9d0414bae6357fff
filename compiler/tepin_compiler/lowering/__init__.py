"""Lowering: from a placed graph to one slice's code, memory map and tables."""

from .slice_program import SliceProgram, lower
from .state import Target

__all__ = ["SliceProgram", "Target", "lower"]
