"""The Verilog of one chip or several in a C++ harness, fast enough for whole models."""

from .ethernet import Ethernet, FrameFault, Harm
from .machine import RtlMachine

__all__ = ["Ethernet", "FrameFault", "Harm", "RtlMachine"]
