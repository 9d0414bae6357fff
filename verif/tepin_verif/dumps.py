"""Each slice's HBM, up to the extent that its program fixes: saved to files, or compared between machines."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tepin_spec.errors import InputError
from tepin_spec.files import atomic_writer
from tepin_spec.machine import Machine
from tepin_spec.program import Program

from .memh import read_memh

_CHUNK_BYTES = 16 << 20
_DUMP_NAME = re.compile(r"slice(0|[1-9]\d*)\.bin")
_STAGE = ".slices.part"


@dataclass(frozen=True)
class Difference:
    """The first byte in which two memories differ, and how many do in all."""

    slice: int
    address: int
    actual: int
    expected: int
    count: int

    def __str__(self) -> str:
        return (
            f"{self.count:,} bytes differ; the first is at {self.address:#010x} of slice {self.slice}: "
            f"{self.actual:#04x}, expected {self.expected:#04x}"
        )


def chunks(extent: int) -> Iterator[tuple[int, int]]:
    return ((start, min(_CHUNK_BYTES, extent - start)) for start in range(0, extent, _CHUNK_BYTES))


def write_dump(machine: Machine, program: Program, folder: Path) -> None:
    """Writes `slice0.bin`, ... for every chip, in the place of the whole of an earlier dump.

    The folder never holds slices of two dumps, and it has `slice0.bin` only while its dump is complete.
    """
    names = [f"slice{index}.bin" for index in range(len(program.slices))]
    with _stage_in(folder) as stage:
        for index, image in enumerate(program.slices):
            with atomic_writer(stage / names[index]) as file:
                for start, size in chunks(image.extent):
                    file.write(machine.read(index, start, size))
        for earlier in sorted(path for path in folder.iterdir() if _DUMP_NAME.fullmatch(path.name)):
            earlier.unlink()
        for name in reversed(names):
            (stage / name).replace(folder / name)


@contextmanager
def _stage_in(folder: Path) -> Iterator[Path]:
    """A scratch folder for one writer at a time. It takes over what a killed writer left."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some file systems cannot lock a folder
            fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield folder / _STAGE
        finally:
            shutil.rmtree(folder / _STAGE, ignore_errors=True)
    finally:
        os.close(lock)


def copy_memory(source: Machine, empty: Machine, program: Program, slice_index: int) -> None:
    for start, size in chunks(program.slices[slice_index].extent):
        if np.frombuffer(data := source.read(slice_index, start, size), np.uint8).any():
            empty.write(slice_index, start, data)


def compare_memory(actual: Machine, expected: Machine, program: Program) -> Difference | None:
    first, count = None, 0
    for index, image in enumerate(program.slices):
        for start, size in chunks(image.extent):
            ours, theirs = (
                np.frombuffer(side.read(index, start, size), np.uint8) for side in (actual, expected)
            )
            wrong = ours != theirs
            count += int(wrong.sum())
            if first is None and count:
                at = int(wrong.argmax())
                first = index, start + at, int(ours[at]), int(theirs[at])
    return first and Difference(*first, count)


def dump_files(folder: Path, program: Program) -> list[Path]:
    """Each slice's `sliceN.bin` or, failing that, `sliceN.hex`."""
    files = []
    for index, image in enumerate(program.slices):
        names = (folder / f"slice{index}{suffix}" for suffix in (".bin", ".hex"))
        if (path := next((name for name in names if name.is_file()), None)) is None:
            raise InputError(
                f"{folder} has no slice{index}.bin or slice{index}.hex. "
                f"Dump each of the {len(program.slices)} slices, from address 0."
            )
        if path.suffix == ".bin" and (size := path.stat().st_size) < image.extent:
            raise InputError(
                f"{path} has {size:,} bytes, and the program uses {image.extent:,}. Dump that much, and give "
                "the model, options and input with which the images were made."
            )
        files.append(path)
    return files


def wrong_bytes(
    path: Path, expected: Machine, slice_index: int, extent: int
) -> tuple[np.ndarray, np.ndarray]:
    """The ascending addresses at which a dump differs from a machine, and the dump's values there."""
    try:
        if path.suffix == ".hex":
            dump, unknown = read_memh(path, extent)
        else:
            dump, unknown = np.memmap(path, np.uint8, "r", shape=extent), np.zeros(extent, np.uint8)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    addresses, values = [], []
    for start, size in chunks(extent):
        theirs = np.frombuffer(expected.read(slice_index, start, size), np.uint8)
        part = slice(start, start + size)
        # An unknown bit always counts as wrong.
        ours = dump[part] | unknown[part] & ~theirs
        wrong = np.flatnonzero(ours != theirs)
        addresses.append(start + wrong)
        values.append(ours[wrong])
    return np.concatenate(addresses), np.concatenate(values)
