"""Turns a configuration into a Verilated executable, cached by content.

This is the only part of `tepin_verif` that imports `tepin_hw`.
"""

from .targets import Edit, build_bench, build_bench_from, build_native
from .verilog import emitted_verilog

__all__ = ["Edit", "build_bench", "build_bench_from", "build_native", "emitted_verilog"]
