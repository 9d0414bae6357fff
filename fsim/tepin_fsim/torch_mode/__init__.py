"""Torch mode: tile instructions as ordinary PyTorch operators."""

from .units import TorchUnits

__all__ = ["TorchUnits"]
