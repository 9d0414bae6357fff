"""Reads whatever a user hands to `exec` or `disasm`: a saved program, an ELF file or assembly text."""

import io
import itertools
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from tepin_spec.config import ChipConfig
from tepin_spec.errors import InputError
from tepin_spec.files import read_text
from tepin_spec.program import Program, Segment
from tepin_spec.program_file import is_program_file, read_program

from .assembler import MAX_DATA_BYTES, assemble
from .image import bare_program

MAX_SOURCE_BYTES = 16 << 20
_ELF_MAGIC = b"\x7fELF"
_COMPRESSED_OR_FLOAT_ABI = 0x7


def _symbols(elf: ELFFile) -> dict[str, int]:
    tables = (section for section in elf.iter_sections() if isinstance(section, SymbolTableSection))
    return {
        symbol.name: symbol["st_value"]
        for table in tables
        for symbol in table.iter_symbols()
        if symbol.name[:1] not in ("", "$") and symbol["st_info"]["type"] not in ("STT_FILE", "STT_SECTION")
    }


def _cut(start: int, data: bytes, code: list[range]) -> list[Segment]:
    """Parts a loadable segment into its code and the headers and constants around it."""
    end = start + len(data)
    edges = sorted(
        {start, end, *(edge for span in code for edge in (span.start, span.stop) if start < edge < end)}
    )
    return [
        Segment(
            "code" if any(low in span for span in code) else "constants",
            low,
            memoryview(data)[low - start : high - start],
        )
        for low, high in itertools.pairwise(edges)
    ]


def _read_elf(content: bytes, config: ChipConfig, name: str, chips: int) -> Program:
    elf = ELFFile(io.BytesIO(content))
    remedy = "Build it with -march=rv32im -mabi=ilp32."
    if elf.elfclass != 32 or not elf.little_endian or elf["e_machine"] != "EM_RISCV":
        raise InputError(f"{name} is not for 32-bit little-endian RISC-V. {remedy}")
    if elf["e_flags"] & _COMPRESSED_OR_FLOAT_ABI:
        raise InputError(f"{name} uses compressed or floating-point instructions (ISA-1). {remedy}")
    loadable = list(elf.iter_segments("PT_LOAD"))
    if elf["e_type"] != "ET_EXEC" or not loadable:
        raise InputError(f"{name} is not a linked executable. Link it statically.")
    code = [
        range(section["sh_addr"], section["sh_addr"] + section["sh_size"])
        for section in elf.iter_sections()
        if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR
    ] or [
        range(part["p_vaddr"], part["p_vaddr"] + part["p_filesz"])
        for part in loadable
        if part["p_flags"] & P_FLAGS.PF_X
    ]
    if any(part["p_offset"] + part["p_filesz"] > len(content) for part in loadable):
        raise InputError(f"{name} is truncated. Build it again.")
    if sum(part["p_filesz"] for part in loadable) > MAX_DATA_BYTES:
        raise InputError(f"{name} loads more than the limit of {MAX_DATA_BYTES:,} bytes")
    segments = [segment for part in loadable for segment in _cut(part["p_paddr"], part.data(), code)]
    size = {part: max(part["p_memsz"], part["p_filesz"]) for part in loadable}
    end = max(max(part["p_paddr"], part["p_vaddr"]) + size[part] for part in loadable)
    return bare_program(config, segments, elf["e_entry"], end, _symbols(elf), (), name, chips)


def load_executable(path: Path, config: ChipConfig, chips: int = 1) -> Program:
    """The program in a file. A saved one keeps its own configuration and chips: check that it fits."""
    if is_program_file(path):
        return read_program(path)
    try:
        with path.open("rb") as file:
            content = file.read(len(_ELF_MAGIC))
            if content == _ELF_MAGIC:
                content += file.read(MAX_DATA_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if not content.startswith(_ELF_MAGIC):
        return assemble(read_text(path, limit=MAX_SOURCE_BYTES), config, chips=chips, name=path.name)
    if len(content) > MAX_DATA_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_DATA_BYTES:,} bytes")
    try:
        return _read_elf(content, config, path.name, chips)
    except (ELFError, ConstructError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is a truncated or damaged ELF file ({error}). Build it again.") from error
