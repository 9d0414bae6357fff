"""Hugging Face checkpoints: where their files are, what their settings mean, and their tensors."""

from .settings import Settings, read_settings
from .source import Source
from .tensors import Tensors

__all__ = ["Settings", "Source", "Tensors", "read_settings"]
