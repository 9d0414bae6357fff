"""A user's Verilog in the place of one of the chip's blocks."""

from .file_list import read_replacements
from .replacement import Replacement, origins, replace_options

__all__ = ["Replacement", "origins", "read_replacements", "replace_options"]
