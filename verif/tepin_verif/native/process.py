"""Builds the C++ harness and talks to one running copy of it."""

import io
import os
import struct
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import IntEnum
from importlib import resources
from pathlib import Path
from typing import NoReturn

import numpy as np
from jinja2 import Template

from tepin_spec.config import ChipConfig
from tepin_spec.errors import ChipError, InputError, ToolError

from ..build import Edit, build_native
from ..own_ip import Replacement
from ..progress import Progress
from .ethernet import DEFAULT_ETHERNET, Ethernet, FrameFault
from .taps import Tap, taps_of, visible_pins

_SOURCES = ("harness.cpp", "system.h", "hbm.h", "ethernet.h", "taps.h")
_REQUEST = struct.Struct("<4Q")
_REPLY = struct.Struct("<2Q")
_QUOTED_BYTES = 2000
_EXIT_SECONDS = 10
_SIZE = struct.Struct("<Q")
EVERY_CYCLE = range(1 << 62)

Records = list[dict[str, np.ndarray]]
"""For each slice of the system, the new records of each watched channel (see `Tap.record`)."""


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
    ADD_TAP = 6
    DRAIN_TAPS = 7
    PLANT_FAULT = 8
    CAPTURE_FRAMES = 9


def build_harness(
    config: ChipConfig,
    *,
    waves: bool,
    replace: Sequence[Replacement] = (),
    edit: Edit | None,
    progress: Progress,
) -> Path:
    folder = resources.files(__package__)
    sources = {name: (folder / name).read_text() for name in _SOURCES}
    pins = Template((folder / "pins.h.j2").read_text())
    sources["pins.h"] = pins.render(slices=config.slices, ports=config.hbm_ports)
    sources["taps.vlt"] = visible_pins(config)
    return build_native(config, sources, waves, replace=replace, edit=edit, progress=progress)


class Harness:
    """A simulated system, fresh from reset. `cycle` counts its one clock since then."""

    def __init__(
        self,
        executable: Path,
        config: ChipConfig,
        *,
        seed: int,
        chips: int = 1,
        ethernet: Ethernet = DEFAULT_ETHERNET,
        plusargs: Sequence[str] = (),
    ) -> None:
        if wrong := [text for text in plusargs if not text.startswith("+")]:
            raise InputError(f"a plusarg must start with +, not {wrong[0]!r}")
        self.cycle = 0
        self._config, self._slices = config, range(chips * config.slices)
        self._taps: list[tuple[int, str, Tap]] = []
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as the process)
        hbm = (config.hbm_bytes, config.hbm_bytes_per_cycle, config.hbm_latency)
        link = (ethernet.min_delay, ethernet.max_delay, ethernet.stall_percent)
        settings = (*hbm, 1 + seed % 2**30, chips, *link)
        # In a process group of its own, Ctrl-C leaves it to finish its waveform when its input closes.
        self._process = subprocess.Popen(
            [executable, *map(str, settings), *plusargs],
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

    def write_register(self, address: int, value: int, *, chip: int = 0) -> None:
        self._register(_Command.WRITE_REGISTER, chip, address, value)

    def read_register(self, address: int, *, chip: int = 0) -> int:
        return self._register(_Command.READ_REGISTER, chip, address)

    def advance(self, cycles: int) -> tuple[Outcome, int]:
        """Runs until all are done, one traps or for `cycles`. Also counts lines and frames since reset."""
        transfers, outcome = divmod(self._call(_Command.ADVANCE, cycles), 4)
        return Outcome(outcome), transfers

    def plant(self, fault: FrameFault) -> None:
        self._call(_Command.PLANT_FAULT, fault.frame, fault.harm, fault.place)

    def capture_frames(self) -> list[bytes]:
        """The frames sent since the last call, in the order of `FrameFault`. The first call starts this."""
        data, frames = io.BytesIO(self._receive(self._call(_Command.CAPTURE_FRAMES, 0))), []
        while size := data.read(1):
            frames.append(data.read(size[0]))
        return frames

    def record_waves(self, path: Path | None, cycles: range = EVERY_CYCLE) -> None:
        """Writes an FST of those of `cycles` that pass from now until the next call."""
        name = os.fsencode(path) if path else b""
        self._call(_Command.RECORD_WAVES, cycles.start, cycles.stop, len(name), data=name)

    def watch(self, names: Iterable[str]) -> None:
        """Starts to record these channels in every slice. The records pile up until `drain` takes them."""
        taps = taps_of(self._config)
        for name in names:
            tap = taps[name]
            pins = " ".join(tap.pins).encode()
            for index in self._slices:
                self._call(_Command.ADD_TAP, index, len(tap.gates), len(pins), data=pins)
                self._taps.append((index, name, tap))

    def drain(self) -> Records:
        data, start = self._receive(self._call(_Command.DRAIN_TAPS, 0)), 0
        records: Records = [{} for _ in self._slices]
        for index, name, tap in self._taps:
            (size,) = _SIZE.unpack_from(data, start)
            start += _SIZE.size
            records[index][name] = np.frombuffer(data, tap.record, size // tap.record.itemsize, start)
            start += size
        return records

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

    def _register(self, command: _Command, chip: int, address: int, value: int = 0) -> int:
        response, data = divmod(self._call(command, chip, address, value), 1 << 32)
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
