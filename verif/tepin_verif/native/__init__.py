"""The whole chip's Verilog in a C++ harness, fast enough for whole models."""

from .machine import RtlMachine

__all__ = ["RtlMachine"]
