"""Files that let another simulator or an emulator run a model. `docs/lockstep.md` defines their format."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tepin_spec.config import LINE_BYTES
from tepin_spec.files import atomic_writer, write_atomically
from tepin_spec.host import CHIP_ID, Control, Register, Status
from tepin_spec.machine import Machine, RunResult
from tepin_spec.program import Program, SliceImage

from .backends import open_backend, require_one_chip
from .dumps import chunks, write_dump
from .host import Host, Output, model_of
from .progress import Progress, silent

SEQUENCE_VERSION = 1
SEQUENCE, EXPECTED = "host.txt", "expected"
_IMAGE_NAME = re.compile(r"image(0|[1-9]\d*)\.hex")
_ALL_BITS = 0xFFFF_FFFF
_SHAPE_BITS = 0xFFFF  # PROG-3: the count of tensor units changes no result


def check_one_chip(chips: int) -> None:
    """The host's sequence names no chip."""
    require_one_chip(chips, "--images", "Leave out --images or --chips.")


def write_images(
    program: Program, folder: Path, prompt: Sequence[int], new_tokens: int, progress: Progress = silent
) -> Output:
    """Writes the images, the host's sequence for `Host.follow` and the dump that it must leave."""
    check_one_chip(program.chips)
    with open_backend("fsim-rtl", program.config, program) as fsim:
        recorder = _Recorder(fsim, program)
        output = Host(recorder, program, progress).follow(prompt, new_tokens)
        # Without the sequence, a folder that an interruption left half new cannot be used by mistake.
        if (folder / SEQUENCE).is_file():
            (folder / SEQUENCE).unlink()
        write_dump(fsim, program, folder / EXPECTED)
    for index, image in enumerate(program.slices):
        progress(f"writing the image of slice {index}")
        with atomic_writer(folder / f"image{index}.hex") as file:
            file.writelines(text.encode() for text in _hex_lines(image))
    for path in folder.iterdir():
        if (name := _IMAGE_NAME.fullmatch(path.name)) and int(name[1]) >= len(program.slices):
            path.unlink()
    write_atomically(folder / SEQUENCE, recorder.text())
    return output


def _hex_lines(image: SliceImage) -> Iterator[str]:
    """A word for each line of HBM that a segment touches. Its lowest byte is the line's first (MEM-9)."""
    for start, size in chunks(image.extent):
        data = np.zeros(size + -size % LINE_BYTES, np.uint8)
        used = np.zeros(len(data) // LINE_BYTES, bool)
        for segment in image.segments:
            first, end = max(segment.address, start), min(segment.end, start + size)
            if first < end:
                source = np.frombuffer(segment.data, np.uint8)
                data[first - start : end - start] = source[first - segment.address : end - segment.address]
                used[(first - start) // LINE_BYTES : -((start - end) // LINE_BYTES)] = True
        lines = data.reshape(-1, LINE_BYTES)[:, ::-1]
        for first, end in np.flatnonzero(np.diff(used, prepend=False, append=False)).reshape(-1, 2):
            words = lines[first:end].tobytes().hex("\n", LINE_BYTES)
            yield f"@{start // LINE_BYTES + first:x}\n{words}\n"


class _Recorder:
    """A `Machine` that notes what a host does to the chip."""

    def __init__(self, machine: Machine, program: Program) -> None:
        self.config, self.chips, self.close = machine.config, machine.chips, machine.close
        self._machine, self._argmax_address = machine, model_of(program).argmax_address
        shape = self.config.slices_per_group << 8 | self.config.groups
        self._commands: list[tuple[str, int, int, int]] = [
            ("version", SEQUENCE_VERSION, 0, 0),
            *(("extent", index, image.extent, 0) for index, image in enumerate(program.slices)),
            ("expect", Register.ID, _ALL_BITS, CHIP_ID),
            ("expect", Register.SHAPE, _SHAPE_BITS, shape),
        ]

    def write(self, slice_index: int, address: int, data: bytes | memoryview) -> None:
        self._machine.write(slice_index, address, data)
        for offset, word in enumerate(np.frombuffer(data, "<u4").tolist()):
            self._commands.append(("poke", slice_index, address + 4 * offset, word))

    def read(self, slice_index: int, address: int, size: int) -> bytes:
        data = self._machine.read(slice_index, address, size)
        if (slice_index, address) == (0, self._argmax_address):
            self._commands.append(("peek", 0, address, int.from_bytes(data[:4], "little")))
        return data

    def run(self, entry: int, argument: int = 0) -> RunResult:
        """HOST-2, HOST-3."""
        self._commands += [
            ("write", Register.ENTRY, _ALL_BITS, entry),
            ("write", Register.ARGUMENT, _ALL_BITS, argument),
            ("write", Register.CONTROL, _ALL_BITS, Control.START),
            ("wait", Register.STATUS, Status.BUSY, 0),
            ("expect", Register.STATUS, Status.DONE | Status.TRAP, Status.DONE),
        ]
        return self._machine.run(entry, argument)

    def text(self) -> str:
        commands = [*self._commands, ("end", 0, 0, 0)]
        return "".join(f"{name:7} {int(a):08x} {int(b):08x} {int(c):08x}\n" for name, a, b, c in commands)
