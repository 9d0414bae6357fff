"""The functional simulator: flat memory and program order."""

from .observer import Observer, Operand, Region, TileEvent
from .simulator import Simulator

__all__ = ["Observer", "Operand", "Region", "Simulator", "TileEvent"]
