"""Assembly text and ELF files, to and from programs. `docs/compiler.md` gives the syntax."""

from .assembler import assemble
from .disassembler import disassemble, listing
from .loader import load_executable

__all__ = ["assemble", "disassemble", "listing", "load_executable"]
