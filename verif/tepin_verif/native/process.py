"""Builds the C++ harness and talks to one running copy of it."""

import os
import struct
import subprocess
import tempfile
from contextlib import suppress
from enum import IntEnum
from importlib import resources
from pathlib import Path
from typing import NoReturn

from jinja2 import Template

from tepin_spec.config import ChipConfig
from tepin_spec.errors import ChipError, ToolError

from ..build import Edit, build_native
from ..progress import Progress

_REQUEST = struct.Struct("<4Q")
_REPLY = struct.Struct("<2Q")
_QUOTED_BYTES = 2000
_EXIT_SECONDS = 10


class Outcome(IntEnum):
    RUNNING = 0
    DONE = 1
    TRAPPED = 2


class _Command(IntEnum):
    WRITE_MEMORY = 0
    READ_MEMORY = 1
    WRITE_REGISTER = 2
    READ_REGISTER = 3
    ADVANCE = 4
    RECORD_WAVES = 5


def build_harness(config: ChipConfig, *, waves: bool, edit: Edit | None, progress: Progress) -> Path:
    folder = resources.files(__package__)
    sources = {name: (folder / name).read_text() for name in ("harness.cpp", "hbm.h")}
    pins = Template((folder / "pins.h.j2").read_text())
    sources["pins.h"] = pins.render(slices=config.slices, ports=config.hbm_ports)
    return build_native(config, sources, waves, edit=edit, progress=progress)


class Harness:
    """A simulated chip, fresh from reset. `cycle` counts its clock since then."""

    def __init__(self, executable: Path, config: ChipConfig, *, seed: int) -> None:
        self.cycle = 0
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as the process)
        settings = (config.hbm_bytes, config.hbm_bytes_per_cycle, config.hbm_latency, 1 + seed % 2**30)
        # In a process group of its own, Ctrl-C leaves it to finish its waveform when its input closes.
        self._process = subprocess.Popen(
            [executable, *map(str, settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            process_group=0,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout

    def write_memory(self, slice_index: int, address: int, data: memoryview) -> None:
        self._call(_Command.WRITE_MEMORY, slice_index, address, data.nbytes, data=data)

    def read_memory(self, slice_index: int, address: int, size: int) -> bytes:
        self._call(_Command.READ_MEMORY, slice_index, address, size)
        return self._receive(size)

    def write_register(self, address: int, value: int) -> None:
        self._register(_Command.WRITE_REGISTER, address, value)

    def read_register(self, address: int) -> int:
        return self._register(_Command.READ_REGISTER, address)

    def advance(self, cycles: int) -> tuple[Outcome, int]:
        """Runs until done, a trap or for `cycles`. Also gives the lines that HBM has moved since reset."""
        lines, outcome = divmod(self._call(_Command.ADVANCE, cycles), 4)
        return Outcome(outcome), lines

    def record_waves(self, path: Path | None) -> None:
        """Writes an FST of the cycles from now until the next call."""
        name = os.fsencode(path) if path else b""
        self._call(_Command.RECORD_WAVES, len(name), data=name)

    def close(self) -> None:
        with suppress(OSError):
            self._requests.close()
        self._replies.close()
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._log.close()

    def _register(self, command: _Command, address: int, value: int = 0) -> int:
        response, data = divmod(self._call(command, address, value), 1 << 32)
        if response:
            raise ChipError(f"the host port answered {address:#x} with AXI response {response} (HOST-1)")
        return data

    def _call(
        self,
        command: _Command,
        first: int,
        second: int = 0,
        third: int = 0,
        *,
        data: bytes | memoryview = b"",
    ) -> int:
        try:
            self._requests.write(_REQUEST.pack(command, first, second, third))
            self._requests.write(data)
            self._requests.flush()
        except BrokenPipeError:
            self._report_exit()
        value, self.cycle = _REPLY.unpack(self._receive(_REPLY.size))
        return value

    def _receive(self, size: int) -> bytes:
        data = self._replies.read(size)
        if len(data) < size:
            self._report_exit()
        return data

    def _report_exit(self) -> NoReturn:
        status = self._process.wait()
        self._log.seek(0)
        output = self._log.read(_QUOTED_BYTES).decode(errors="replace").strip()
        if status == 1:
            raise ChipError(f"the RTL broke a rule after cycle {self.cycle:,}:\n{output}")
        raise ToolError(f"the simulator ended with status {status} after cycle {self.cycle:,}. {output}")
