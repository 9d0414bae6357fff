"""`sdk`: the files with which stock RISC-V GCC builds a C program for `exec`."""

from dataclasses import dataclass
from pathlib import Path

from tepin_spec.files import write_atomically

from .arguments import PathLike, output_folder

_GCC = ("riscv64-unknown-elf-gcc", "-march=rv32im", "-mabi=ilp32", "-ffreestanding", "-nostdlib")


@dataclass(frozen=True)
class Sdk:
    """`command` builds a program, once its sources, `-lgcc` and `-o FILE` are added in that order."""

    files: tuple[Path, ...]
    command: tuple[str, ...]


def sdk(out: PathLike) -> Sdk:
    """Writes the header `tepin.h`, the start-up code `start.c` and the linker script `tepin.ld`."""
    from tepin_compiler.assembly.sdk import sdk_files

    folder, files = output_folder(out), sdk_files()
    for name, text in files.items():
        write_atomically(folder / name, text)
    # GCC would take a path that starts with - or @ for an option.
    place = folder.absolute() if str(folder).startswith(("-", "@")) else folder
    command = (*_GCC, "-I", str(place), "-T", str(place / "tepin.ld"), str(place / "start.c"))
    return Sdk(tuple(folder / name for name in files), command)
