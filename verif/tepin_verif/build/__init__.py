"""Turns a configuration into a simulator, cached by content.

This is the only part of `tepin_verif` that imports `tepin_hw`.
"""

from .capacity import check_capacity
from .splice import check_replacements
from .targets import SIMULATORS, Edit, build_bench, build_bench_from, build_native, check_simulator, design_of
from .verilog import emitted_verilog

__all__ = [
    "SIMULATORS",
    "Edit",
    "build_bench",
    "build_bench_from",
    "build_native",
    "check_capacity",
    "check_replacements",
    "check_simulator",
    "design_of",
    "emitted_verilog",
]
