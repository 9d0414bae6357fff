"""The command `sdk`."""

import shlex
from dataclasses import asdict
from pathlib import Path

import tepin

from . import options
from .output import print_json, say


def sdk(out: options.OutFolder = Path("out/sdk"), json: options.Json = False) -> None:
    """Write the header, start-up code and linker script for C programs."""
    result = tepin.sdk(out)
    if json:
        print_json(asdict(result))
    else:
        say(f"Wrote {', '.join(file.name for file in result.files)} in {out}. Build a program with:")
        say(shlex.join([*result.command, "-O2", "program.c", "-lgcc", "-o", "program.elf"]))
