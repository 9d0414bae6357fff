"""Reads whatever a user hands to `exec` or `disasm`: a saved program, an ELF file or assembly text."""

from pathlib import Path

from tepin_spec.config import ChipConfig
from tepin_spec.errors import InputError
from tepin_spec.files import decode_text, read_bytes
from tepin_spec.program import Program
from tepin_spec.program_file import MAGIC, is_program_file, read_program

from .assembler import MAX_DATA_BYTES, assemble
from .elf import ELF_MAGIC, read_elf

MAX_SOURCE_BYTES = 16 << 20


def load_executable(path: Path, config: ChipConfig, chips: int = 1) -> Program:
    """The program in a file. A saved one keeps its own configuration and chips: check that it fits."""
    if path.suffix == ".py":
        raise InputError(
            f"{path} is Python, not assembly. Run a kernel with `tl.run`, as docs/kernels.md shows."
        )
    if is_program_file(path):
        return read_program(path)
    content = read_bytes(path, limit=MAX_DATA_BYTES)  # only once, since it may be a pipe
    if content.startswith(MAGIC):
        raise InputError(f"a compiled program cannot come through a pipe. Save {path} as a file.")
    if content.startswith(ELF_MAGIC):
        return read_elf(content, config, chips=chips, name=path.name)
    if len(content) > MAX_SOURCE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_SOURCE_BYTES:,} bytes")
    return assemble(decode_text(content, path), config, chips=chips, name=path.name)
