"""Compares another simulator's dump with fsim, and maps the differences to slices, tensors and layers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tepin_fsim import Simulator, TileEvent
from tepin_spec.machine import RunResult
from tepin_spec.program import Program, Row, TensorInfo

from ...backends import open_backend
from ...dumps import dump_files, wrong_bytes
from ...host import Host, model_of
from ...progress import Progress, silent
from ...trace.instructions import Instruction, record_run
from ...trace.regions import covered, end_of
from ..finding import Finding
from .explain import at_instruction
from .outcome import Outcome, TensorDifference
from .pieces import Hit, hits, lasting_pieces, outputs_of, rows_of, tensor_name, token_of
from .rig import Run
from .values import element, quoted, size_in_bytes

SCRATCH, UNNAMED = "(scratch)", "(no tensor)"
_LOADED, _WRITTEN, _UNTOUCHED = range(3)


@dataclass(frozen=True)
class _Writer:
    instruction: Instruction
    step: int
    rows: Sequence[Row]


@dataclass(frozen=True)
class _Group:
    """Differing bytes with one last writer, in one tensor. `rank` puts the earliest first."""

    rank: tuple[int, ...]
    region: TensorDifference
    hit: Hit | None
    writer: _Writer | None


def compare_dump(
    program: Program, folder: Path, prompt: Sequence[int], new_tokens: int, *, progress: Progress = silent
) -> Outcome:
    """`folder` holds each slice's memory after the steps that `compile --images` wrote for this input."""
    model_of(program)
    files = dump_files(folder, program)
    with open_backend("fsim-rtl", program.config, program) as fsim:
        steps = len(Host(fsim, program, progress).follow(prompt, new_tokens).steps)
        wrong = [
            wrong_bytes(path, fsim, index, program.slices[index].extent) for index, path in enumerate(files)
        ]
        size = sum(image.extent for image in program.slices)
        outcome = Outcome(
            summary=f"{size:,} bytes of HBM after {steps} runs: the dump against fsim-rtl", steps=steps
        )
        if not any(len(addresses) for addresses, _ in wrong):
            return outcome
        progress("finding what wrote each byte that differs")
        groups = sorted(
            _groups(program, [addresses for addresses, _ in wrong], prompt, new_tokens),
            key=lambda group: group.rank,
        )
        first = groups[0]
        start, width = (
            (first.hit.address, size_in_bytes(first.hit.format)) if first.hit else (first.region.address, 1)
        )
        expected = fsim.read(first.region.slice, start, width)
    actual, (addresses, values) = np.frombuffer(expected, np.uint8).copy(), wrong[first.region.slice]
    inside = slice(*np.searchsorted(addresses, [start, start + width]))
    actual[addresses[inside] - start] = values[inside]
    regions = _merged(groups)
    finding = _finding(program, first, regions, start, actual.tobytes(), expected)
    return replace(outcome, first_divergence=finding, regions=regions)


class _LastWriters:
    """A `Machine` that notes, for some addresses of each slice, the last tile instruction to write each."""

    def __init__(self, fsim: Simulator, program: Program, addresses: Sequence[np.ndarray]) -> None:
        self.config, self.chips, self.read, self.close = fsim.config, fsim.chips, fsim.read, fsim.close
        self._fsim, self._program, self._addresses = fsim, program, addresses
        self._writes: list[tuple[int, int, bytes]] = []
        self._steps = 0
        self.writers: list[_Writer] = []
        self.owners = [np.full(len(each), -1, np.int32) for each in addresses]

    def write(self, slice_index: int, address: int, data: bytes | memoryview) -> None:
        self._writes.append((slice_index, address, bytes(data)))

    def run(self, entry: int, argument: int = 0) -> RunResult:
        run, self._writes = Run(tuple(self._writes), entry, argument), []
        rows = run.rows(self._program)

        def inspect(event: TileEvent, instruction: Instruction) -> None:
            addresses, is_writer = self._addresses[event.slice], False
            for region in event.writes:
                near = slice(*np.searchsorted(addresses, [region.address, end_of(region)]))
                inside = covered([region], addresses[near])
                self.owners[event.slice][near][inside] = len(self.writers)
                is_writer |= bool(inside.any())
            if is_writer:
                self.writers.append(_Writer(instruction, self._steps, rows))

        run.write_to(self._fsim)
        result, _ = record_run(self._fsim, self._program, entry, argument, inspect=inspect)
        self._steps += 1
        return result


def _groups(
    program: Program, wrong: Sequence[np.ndarray], prompt: Sequence[int], new_tokens: int
) -> Iterator[_Group]:
    with open_backend("fsim-rtl", program.config, program) as fsim:
        assert isinstance(fsim, Simulator)
        machine = _LastWriters(fsim, program, wrong)
        Host(machine, program).follow(prompt, new_tokens)
    for index, (addresses, owners) in enumerate(zip(wrong, machine.owners, strict=True)):
        lasting, order = lasting_pieces(program, index), np.argsort(owners, kind="stable")
        numbers, starts = np.unique(owners[order], return_index=True)
        for number, part in zip(numbers, np.split(addresses[order], starts)[1:], strict=True):
            writer = machine.writers[number] if number >= 0 else None
            pieces = outputs_of(program, writer.instruction) if writer else lasting
            for hit, own in _by_piece(pieces, part):
                if hit or writer:
                    yield _group(program, index, own, hit, writer)
                else:
                    yield from _outside_tensors(program, index, own)


def _by_piece(pieces: Sequence[TensorInfo], addresses: np.ndarray) -> Iterator[tuple[Hit | None, np.ndarray]]:
    for piece in pieces:
        # The elements and the scales are taken in turn, since each hit indexes the addresses that are left.
        while hit := next(hits(piece, addresses), None):
            yield hit, addresses[hit.places]
            addresses = np.delete(addresses, hit.places)
    if len(addresses):
        yield None, addresses


def _group(
    program: Program, index: int, addresses: np.ndarray, hit: Hit | None, writer: _Writer | None
) -> _Group:
    layer = writer.instruction.layer if writer else hit.piece.layer if hit else None
    rank: tuple[int, ...]
    if writer:
        rank = (_WRITTEN, writer.step, *writer.instruction.order)
    else:
        rank = (_UNTOUCHED if hit and hit.piece.kind == "cache" else _LOADED, layer or 0, index)
    region = TensorDifference(
        slice=index,
        tensor=tensor_name(hit, layer) if hit else SCRATCH,
        layer=layer,
        op=writer.instruction.operation_name(program) if writer else None,
        token=token_of(hit, rows_of(program, writer.instruction, writer.rows) if writer else ()),
        step=writer.step if writer else None,
        address=int(addresses[0]),
        bytes=len(addresses),
    )
    return _Group(rank, region, hit, writer)


def _outside_tensors(program: Program, index: int, addresses: np.ndarray) -> Iterator[_Group]:
    """Code and padding that the host loaded, and then what only the host or a scalar store writes."""

    def group(kind: int, name: str, own: np.ndarray) -> _Group:
        plain = _group(program, index, own, None, None)
        return replace(plain, rank=(kind, 0, index), region=replace(plain.region, tensor=name))

    for segment in program.slices[index].segments:
        inside = (segment.address <= addresses) & (addresses < segment.end)
        if inside.any():
            yield group(_LOADED, f"({segment.section})", addresses[inside])
            addresses = addresses[~inside]
    if len(addresses):
        yield group(_UNTOUCHED, UNNAMED, addresses)


def _merged(groups: Sequence[_Group]) -> tuple[TensorDifference, ...]:
    """One entry for each slice, tensor and operation, at the place of its earliest difference."""
    regions: dict[tuple[int, str, int | None, str | None], TensorDifference] = {}
    for region in (group.region for group in groups):
        key = region.slice, region.tensor, region.layer, region.op
        earlier = regions.get(key)
        regions[key] = replace(earlier, bytes=earlier.bytes + region.bytes) if earlier else region
    return tuple(regions.values())


def _finding(
    program: Program,
    first: _Group,
    regions: Sequence[TensorDifference],
    address: int,
    actual: bytes,
    expected: bytes,
) -> Finding:
    region, hit = first.region, first.hit
    name = hit.format if hit else "byte"
    value = element(actual, expected, name, region.slice, address, hit.index if hit else ())
    message = (
        f"{sum(each.bytes for each in regions):,} bytes of the dump differ, the earliest in "
        f"{region.tensor} of slice {region.slice}: {quoted(value, name, 'in the dump', 'on fsim')}"
    )
    if first.writer:
        finding = at_instruction(program, first.writer.instruction, "dump", message, first.writer.step)
    else:
        # A weight's module is the operation that it spoils.
        module = region.tensor.rpartition(".")[0] if hit and hit.piece.kind == "weight" else None
        message += ". No tile instruction writes there" + ": check how the image was loaded" * (
            first.rank[0] == _LOADED
        )
        finding = Finding(cause="dump", message=message, layer=region.layer, op=module, slice=region.slice)
    return replace(finding, token=region.token, tensor=region.tensor, elements=(value,))
