"""Plants faults in each IP, and measures how many of them its bench catches (docs/mutation.md)."""

from .campaign import MAX_COUNT, run_campaign
from .results import Mutant, Mutation, read_survivors

__all__ = ["MAX_COUNT", "Mutant", "Mutation", "read_survivors", "run_campaign"]
