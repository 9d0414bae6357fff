"""When each tile instruction ran on the RTL: a Perfetto trace, and where each operation's cycles went."""

from .machine import TracedMachine, open_traced
from .profile import OperationProfile, StepProfile

__all__ = ["OperationProfile", "StepProfile", "TracedMachine", "open_traced"]
